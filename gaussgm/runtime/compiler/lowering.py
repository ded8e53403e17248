"""Compiling kernels and their primitives, through Numba's internals. `plain` stands in when one has moved."""

from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, overload

from gaussgm.runtime import primitives
from gaussgm.runtime.compiler import lane_lowering
from gaussgm.runtime.compiler.pipeline import KernelCompiler

# Without reference counts (_nrt), taking a view costs nothing; the price is that kernels cannot allocate.
# Full fastmath would assume away the NaNs that kernels must report.
OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}
HELPER_OPTIONS = OPTIONS | {"no_cpython_wrapper": True, "forceinline": False}

# Cached code can call a named symbol, but not a ctypes pointer.
for _name in primitives.ROUTINES:
    binding.add_symbol(f"gaussgm_{_name}", primitives.routine_address(_name))


_registered: set[Any] = set()


def _register(function: Any) -> None:
    """As `register_jitable`, which would compile it again for the options of each caller."""
    compiled = numba.njit(**(HELPER_OPTIONS | function.compiler_options))(function)
    template = templates.make_overload_template(function, lambda *arguments: function, {}, False, "never")
    template._get_jit_decorator = lambda self: lambda: lambda function: compiled
    templates.infer(template)
    templates.infer_global(function, types.Function(template))


def register(functions: Iterable[Any]) -> None:
    """Make known to Numba those that are marked as helpers."""
    for function in set(functions) - _registered:
        if hasattr(function, "compiler_options"):
            _register(function)
            _registered.add(function)


def dispatcher(function: Callable[..., Any], *, cache: bool) -> Any:
    return numba.njit(cache=cache, nogil=True, **OPTIONS)(function)


def _size_of(size: Any) -> Any:
    return (lambda size: len(size)) if isinstance(size, types.BaseTuple) else (lambda size: size)


def _matrix_at(typing_context: Any, storage: Any, start: Any, rows: Any, columns: Any) -> Any:
    assert storage.layout == "C"
    matrix_type = types.Array(types.float64, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(storage)(context, builder, values[0])
        matrix = context.make_array(matrix_type)(context, builder)
        item = context.get_constant(types.intp, 8)
        data, strides = builder.gep(source.data, [values[1]]), [builder.mul(values[3], item), item]
        context.populate_array(matrix, data=data, shape=values[2:], strides=strides, itemsize=item, meminfo=None)
        return matrix._getvalue()

    return matrix_type(storage, types.intp, types.intp, types.intp), generate


def _interpreted(typing_context: Any) -> Any:
    return types.boolean(), lambda context, builder, signature, values: cgutils.false_bit


def _fortran(typing_context: Any, name: Any, arguments: Any) -> Any:
    if not isinstance(name, types.StringLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cells = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1])):
            if isinstance(kind, types.Array):
                cells.append(context.make_array(kind)(context, builder, value).data)
            else:
                stored = types.float64 if isinstance(kind, types.Float) else types.int64
                cells.append(cgutils.alloca_once_value(builder, context.cast(builder, value, kind, stored)))
        routine_type = ir.FunctionType(ir.VoidType(), [cell.type for cell in cells])
        builder.call(
            cgutils.get_or_insert_function(builder.module, routine_type, f"gaussgm_{name.literal_value}"), cells
        )
        return builder.load(builder.bitcast(cells[-1], ir.IntType(32).as_pointer()))

    return types.intc(name, arguments), generate


def _lower_as(primitive: Callable[..., Any], definition: Callable[..., Any]) -> None:
    """Have Numba treat a plain function as the intrinsic that `definition` generates."""
    compiled = intrinsic(prefer_literal=True)(definition)
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    numba.core.typing.templates.infer_global(primitive, context.resolve_value_type(compiled))


overload(primitives.size_of, jit_options=HELPER_OPTIONS | {"forceinline": True}, strict=False)(_size_of)
_lower_as(primitives.matrix_at, _matrix_at)
_lower_as(primitives.interpreted, _interpreted)
_lower_as(primitives.fortran, _fortran)
lane_lowering.define_all()

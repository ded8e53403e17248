"""Short LLVM code for what kernels are mostly made of: calls of helpers, loops over ranges, and indexing.

Numba's general forms are several times as long. They optimise to the same, but writing and reading them was half of
the time that a kernel took to compile.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

_INTP = llvm.IntType(64)
RANGE, RANGE_ITERATOR = types.range_state64_type, types.range_iter64_type


def _field(builder: Any, context: Any, kind: Any, value: Any, name: str, *within: int) -> Any:
    return builder.extract_value(value, [context.data_model_manager[kind].get_field_position(name), *within])


def _struct(builder: Any, context: Any, kind: Any, **fields: Any) -> Any:
    value = context.get_value_type(kind)(None)
    for name, field in fields.items():
        value = builder.insert_value(value, field, context.data_model_manager[kind].get_field_position(name))
    return value


def declare_helper(context: Any, module: Any, description: Any) -> Any:
    """It takes each argument whole, where Numba would take every array and tuple apart into numbers."""
    leading = context.call_conv.get_function_type(description.restype, ())
    kind = llvm.FunctionType(leading.return_type, [*leading.args, *map(context.get_value_type, description.argtypes)])
    function = cgutils.get_or_insert_function(module, kind, description.mangled_name)
    if description.inline:
        function.attributes.add("alwaysinline")
    return function


def helper_call(description: Any, library: Any) -> Callable[..., Any]:
    """Helpers raise nothing, so their status is not read."""

    def call(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        function = declare_helper(context, builder.module, description)
        result = cgutils.alloca_once(builder, context.data_model_manager[description.restype].get_return_type())
        error = cgutils.alloca_once(builder, function.args[1].type.pointee)
        builder.call(function, [result, error, *arguments])
        return context.get_returned_value(builder, description.restype, builder.load(result))

    vars(call).update(signature=description.argtypes, libs=(library,))
    return call


def iterator_of(builder: Any, context: Any, value: Any) -> Any:
    start, stop, step = (_field(builder, context, RANGE, value, name) for name in ("start", "stop", "step"))
    following = cgutils.alloca_once(builder, _INTP)
    builder.store(start, following)
    return _struct(builder, context, RANGE_ITERATOR, iter=following, stop=stop, step=step)


def next_of(builder: Any, context: Any, iterator: Any, pair: Any) -> Any:
    following, stop, step = (
        _field(builder, context, RANGE_ITERATOR, iterator, name) for name in ("iter", "stop", "step")
    )
    index, rising = builder.load(following), builder.icmp_signed(">", step, _INTP(0))
    builder.store(builder.add(index, step, flags=["nsw"]), following)
    valid = builder.select(rising, builder.icmp_signed("<", index, stop), builder.icmp_signed(">", index, stop))
    return _struct(builder, context, pair, first=index, second=valid)


def is_plain_index(array: Any, index: Any) -> int:
    """How many whole numbers index a contiguous array of numbers, or 0 if either is something else."""
    parts = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    plain = isinstance(array, types.Array) and array.layout == "C" and isinstance(array.dtype, types.Number)
    return len(parts) if plain and array.aligned and all(isinstance(part, types.Integer) for part in parts) else 0


def address(builder: Any, context: Any, kind: Any, array: Any, index_kind: Any, index: Any) -> Any:
    """Of the first entry that the index selects."""
    parts = [(index_kind, index)]
    if isinstance(index_kind, types.BaseTuple):
        parts = [(part, builder.extract_value(index, k)) for k, part in enumerate(index_kind)]
    numbers = [context.cast(builder, value, part, types.intp) for part, value in parts]
    offset = numbers[0]
    for axis in range(1, kind.ndim):
        offset = builder.mul(offset, _field(builder, context, kind, array, "shape", axis))
        offset = builder.add(offset, numbers[axis]) if axis < len(numbers) else offset
    return builder.gep(_field(builder, context, kind, array, "data"), [offset])


def row_of(builder: Any, context: Any, kind: Any, array: Any, data: Any, row: Any) -> Any:
    """The one-dimensional view that starts at `data`. It holds no reference."""
    size, item = _field(builder, context, kind, array, "shape", kind.ndim - 1), _INTP(kind.dtype.bitwidth // 8)
    shape, strides = (cgutils.pack_array(builder, [value]) for value in (size, item))
    return _struct(builder, context, row, nitems=size, itemsize=item, data=data, shape=shape, strides=strides)

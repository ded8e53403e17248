"""The compiled forms of `lanes`, as LLVM vectors. LLVM splits them to suit a processor with narrower registers."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from gaussgm.runtime import lanes
from gaussgm.runtime.lanes import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)
_LANE_NUMBERS = ir.VectorType(ir.IntType(64), LANES)(list(range(LANES)))
_ALIGNMENT = _INT32(8)


class LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = LanesType("gaussgm.Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(function: Any, generate: Callable[..., Any], result: Any, *kinds: Any) -> None:
    """Compile `function`, for arguments of these classes, as `generate`. Integers reach it as 64 bits."""

    def typer(*arguments: Any) -> Any:
        return result if all(map(isinstance, arguments, kinds)) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = []
        for kind, value in zip(signature.args, values):
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value)
            elif isinstance(kind, types.Integer):
                value = context.cast(builder, value, kind, types.int64)
            arguments.append(value)
        generated = generate(builder, *arguments)
        return context.get_dummy_value() if result is types.none else generated

    typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)
    lower_builtin(function, *kinds)(lower)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, LANES)(None))


def _place(builder: Any, matrix: Any, i: Any, j: Any) -> tuple[Any, Any]:
    """The address of entry (i, j), and which lanes from there on are inside the row."""
    row = builder.mul(i, builder.extract_value(matrix.strides, 0))
    address = builder.gep(
        builder.bitcast(matrix.data, cgutils.voidptr_t), [builder.add(row, builder.shl(j, j.type(3)))]
    )
    remaining = builder.sub(builder.extract_value(matrix.shape, 1), j)
    inside = builder.icmp_signed("<", _LANE_NUMBERS, _splat(builder, remaining))
    return builder.bitcast(address, _VECTOR.as_pointer()), inside


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _load_at(builder: Any, address: Any, inside: Any) -> Any:
    return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _VECTOR, address, _ALIGNMENT, inside, _VECTOR(None))


def _store_at(builder: Any, address: Any, inside: Any, value: Any) -> None:
    _call(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), value, address, _ALIGNMENT, inside)


def _load(builder: Any, matrix: Any, i: Any, j: Any) -> Any:
    return _load_at(builder, *_place(builder, matrix, i, j))


def _store(builder: Any, matrix: Any, i: Any, j: Any, value: Any) -> None:
    _store_at(builder, *_place(builder, matrix, i, j), value)


def _transpose_tile(builder: Any, out: Any, matrix: Any, i: Any, j: Any) -> None:
    def row(array: Any, first: Any, k: int, column: Any) -> tuple[Any, Any]:
        """One past the end stands for the last. That is stored after it, and so replaces it."""
        index, last = builder.add(first, first.type(k)), builder.sub(builder.extract_value(array.shape, 0), i.type(1))
        return _place(builder, array, builder.select(builder.icmp_signed("<", index, last), index, last), column)

    rows = [_load_at(builder, *row(matrix, i, k, j)) for k in range(LANES)]
    half = LANES // 2
    weaves = [
        ir.VectorType(_INT32, LANES)([first + k // 2 + k % 2 * LANES for k in range(LANES)]) for first in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[k], rows[k + half], weave) for k in range(half) for weave in weaves]
    for k in reversed(range(LANES)):
        _store_at(builder, *row(out, j, k, i), rows[k])


def _copy_entries(builder: Any, out: Any, matrix: Any) -> None:
    cgutils.raw_memmove(builder, out.data, matrix.data, out.nitems, out.itemsize)


def _magnitudes(builder: Any, value: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f64", _VECTOR, value)


def _sum_of(builder: Any, value: Any) -> Any:
    while value.type.count > 1:
        half = value.type.count // 2
        places = (ir.VectorType(_INT32, half)(list(range(first, first + half))) for first in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, place) for place in places))
    return builder.extract_element(value, _INT32(0))


def _largest(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _zero_within(builder: Any, value: Any, bounds: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", _magnitudes(builder, value), bounds), _VECTOR(None), value)


def _load_whole(builder: Any, matrix: Any, i: Any, j: Any) -> Any:
    return builder.load(_place(builder, matrix, i, j)[0], align=8)


def _store_whole(builder: Any, matrix: Any, i: Any, j: Any, value: Any) -> None:
    builder.store(value, _place(builder, matrix, i, j)[0], align=8)


def _prefetch(builder: Any, storage: Any, start: Any) -> None:
    address = builder.bitcast(builder.gep(storage.data, [start]), cgutils.voidptr_t)
    for_reading, all_caches, as_data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, all_caches, as_data)


def _exact_product(builder: Any, x: Any, y: Any) -> Any:
    name, y = (f"llvm.fma.v{LANES}f64", _splat(builder, y)) if x.type == _VECTOR else ("llvm.fma.f64", y)
    product = _call(builder, name, x.type, x, y, x.type(None))  # a plain product could be fused into a later sum
    return cgutils.pack_array(builder, [product, _call(builder, name, x.type, x, y, builder.fneg(product))])


def _unless_below(builder: Any, vector: Any, sizes: Any, bounds: Any) -> Any:
    sizes, bounds = _magnitudes(builder, sizes), _magnitudes(builder, bounds)
    return builder.select(builder.fcmp_ordered("<=", sizes, bounds), _VECTOR(None), vector)


def _with_lane(builder: Any, vector: Any, k: Any, value: Any) -> Any:
    return builder.select(builder.icmp_signed("==", _LANE_NUMBERS, _splat(builder, k)), _splat(builder, value), vector)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    def generate(builder: Any, left: Any, right: Any) -> Any:
        right = right if right.type == _VECTOR else _splat(builder, right)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    return generate


def define_all() -> None:
    _define(lanes.splat, _splat, _lanes, types.Float)
    _define(lanes.load, _load, _lanes, types.Array, types.Integer, types.Integer)
    _define(lanes.store, _store, types.none, types.Array, types.Integer, types.Integer, LanesType)
    _define(lanes.transpose_tile, _transpose_tile, types.none, types.Array, types.Array, types.Integer, types.Integer)
    _define(lanes.with_lane, _with_lane, _lanes, LanesType, types.Integer, types.Float)
    _define(lanes.copy_entries, _copy_entries, types.none, types.Array, types.Array)
    _define(lanes.magnitudes, _magnitudes, _lanes, LanesType)
    _define(lanes.sum_of, _sum_of, types.float64, LanesType)
    _define(lanes.largest, _largest, _lanes, LanesType, LanesType)
    _define(lanes.zero_within, _zero_within, _lanes, LanesType, LanesType)
    _define(lanes.load_whole, _load_whole, _lanes, types.Array, types.Integer, types.Integer)
    _define(lanes.store_whole, _store_whole, types.none, types.Array, types.Integer, types.Integer, LanesType)
    _define(lanes.prefetch, _prefetch, types.none, types.Array, types.Integer)
    _define(lanes.exact_product, _exact_product, types.UniTuple(_lanes, 2), LanesType, types.Float)
    _define(lanes.exact_product, _exact_product, types.UniTuple(types.float64, 2), types.Float, types.Float)
    _define(lanes.unless_below, _unless_below, _lanes, LanesType, LanesType, LanesType)
    for function, instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
        _define(function, _arithmetic(instruction), _lanes, LanesType, LanesType)
    _define(operator.mul, _arithmetic("fmul"), _lanes, LanesType, types.Float)
    _define(operator.truediv, _arithmetic("fdiv"), _lanes, LanesType, types.Float)

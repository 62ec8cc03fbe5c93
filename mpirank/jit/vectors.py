"""A matrix row as a value inside kernels, so that it lives in vector registers.

Rows are padded to whole groups of 16 numbers. A kernel takes `lanes_of(matrix)`, a tuple whose *length* is
the number of groups; that puts the width in its signature, and numba compiles it once for each width.
LLVM maps a group to whatever the CPU has: one AVX-512 register, two of AVX2, four of NEON.
In a kernel, vectors take `+` and `-`, and `*` with a number on the left.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

GROUP = 16
_CACHE_LINE = 64
_FUSED = ("contract",)  # lets a product and a sum become one instruction
_INT32 = ir.IntType(32)

Lanes = tuple[int, ...]


def padded_width(columns: int) -> int:
    return -(-columns // GROUP) * GROUP


def padded_zeros(rows: int, columns: int, dtype: Any = np.float32) -> np.ndarray:
    """A matrix whose rows are whole groups and begin on cache lines."""
    width = padded_width(columns)
    size = rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(rows, width)


def padded(rows: np.ndarray, columns: int) -> np.ndarray:
    """The rows as `padded_zeros` lays out so many columns; not a copy, if they are so already."""
    width = padded_width(columns)
    if rows.shape[1] == width and rows.flags.c_contiguous and rows.ctypes.data % _CACHE_LINE == 0:
        return rows
    copy = padded_zeros(len(rows), columns, rows.dtype)
    copy[:, : rows.shape[1]] = rows
    return copy


def lanes_of(matrix: np.ndarray) -> Lanes:
    return (0,) * (matrix.shape[1] // GROUP)


class Vector(types.Type):
    def __init__(self, dtype: Any, groups: int) -> None:
        self.dtype, self.groups = dtype, groups
        super().__init__(f"Vector({dtype}, {groups})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        group = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), GROUP)
        super().__init__(manager, vector, ir.ArrayType(group, vector.groups))


def groups_of(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_value(vector, group) for group in range(vector.type.count)]


def _places(context: Any, builder: Any, signature: Any, arguments: Any, groups: int) -> list[Any]:
    """Pointers to the groups of a row, where the first two arguments are the matrix and the row."""
    matrix, index = signature.args[:2]
    assert matrix.layout == "C"
    data = context.make_array(matrix)(context, builder, arguments[0]).data
    group = ir.VectorType(context.get_value_type(matrix.dtype), GROUP)
    row = context.cast(builder, arguments[1], index, types.int64)
    first = builder.gep(builder.bitcast(data, group.as_pointer()), [builder.mul(row, row.type(groups))])
    return [builder.gep(first, [row.type(offset)]) for offset in range(groups)]


def shuffle(builder: Any, group: Any, picks: Any) -> Any:
    return builder.shuffle_vector(group, group, ir.Constant(ir.VectorType(_INT32, len(picks)), list(picks)))


def _prefetch(builder: Any, pointer: Any, size: int) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), [byte_pointer, *[_INT32] * 3]), "llvm.prefetch.p0"
    )
    for offset in range(0, size, _CACHE_LINE):
        line = builder.gep(builder.bitcast(pointer, byte_pointer), [_INT32(offset)])
        builder.call(function, [line, _INT32(0), _INT32(3), _INT32(1)])  # to read, into every cache, data


@intrinsic
def load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(context, builder, signature, arguments, len(lanes))
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    return Vector(matrix.dtype, len(lanes))(matrix, row, lanes), build


@intrinsic
def zeros(_: Any, matrix: Any, lanes: Any) -> Any:
    """A vector like a row of the matrix."""
    vector = Vector(matrix.dtype, len(lanes))
    return vector(matrix, lanes), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = _places(context, builder, signature, arguments, vector.groups)
        for place, group in zip(places, groups_of(builder, arguments[2]), strict=True):
            builder.store(group, place, align=4)

    return types.void(matrix, row, vector), build


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = _places(context, builder, signature, arguments, len(lanes))[0]
        _prefetch(builder, first, len(lanes) * GROUP * matrix.dtype.bitwidth // 8)

    return types.void(matrix, row, lanes), build


@intrinsic
def prefetch_entry(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        _prefetch(builder, builder.gep(data, [context.cast(builder, arguments[1], index, types.int64)]), 1)

    return types.void(array, index), build


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums: list[Any] = []
        for index, pair in enumerate(zip(*(groups_of(builder, side) for side in arguments), strict=True)):
            product = builder.fmul(*pair, flags=_FUSED)
            if index % 4:  # short chains, so that a long row does not wait on one register
                product = builder.fadd(sums.pop(), product, flags=_FUSED)
            sums.append(product)
        total = sums[0]
        for part in sums[1:]:
            total = builder.fadd(total, part)
        for half in (8, 4, 2, 1):
            total = builder.fadd(*(shuffle(builder, total, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(total, _INT32(0))

    return left.dtype(left, right), build


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Any:
    """A bit for each of up to 64 numbers, set where the number is at least `floor`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floors = spread(builder, context.cast(builder, arguments[1], floor, vector.dtype))
        bits = ir.IntType(64)(0)
        for index, group in enumerate(groups_of(builder, arguments[0])):
            passed = builder.bitcast(builder.fcmp_ordered(">=", group, floors), ir.IntType(GROUP))
            bits = builder.or_(bits, builder.shl(builder.zext(passed, bits.type), bits.type(index * GROUP)))
        return bits

    return types.int64(vector, floor), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return bits(bits), build


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between numbers that stays free of branches, for conditions that are a coin toss."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        # llvmlite does not print a select's metadata by itself.
        describe = chosen.descr
        chosen.descr = lambda text: (describe(text), text.append(chosen._stringify_metadata(True)))
        return chosen

    kind = types.unliteral(if_true)
    return kind(types.boolean, kind, kind), build


def spread(builder: Any, number: Any) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, GROUP), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, number, _INT32(0)), [0] * GROUP)


def _define(sign: Callable[[Any, Any], Any], instruction: str, left_kind: type) -> None:
    @type_callable(sign)
    def _(_: Any) -> Any:
        return lambda left, right: right if isinstance(left, left_kind) and type(right) is Vector else None

    @lower_builtin(sign, left_kind, Vector)
    def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        if left_kind is Vector:
            lefts = groups_of(builder, arguments[0])
        else:
            lefts = [spread(builder, context.cast(builder, arguments[0], left, right.dtype))] * right.groups
        pairs = zip(lefts, groups_of(builder, arguments[1]), strict=True)
        results = [getattr(builder, instruction)(*pair, flags=_FUSED) for pair in pairs]
        return cgutils.pack_array(builder, results)


_define(operator.add, "fadd", Vector)
_define(operator.sub, "fsub", Vector)
_define(operator.mul, "fmul", types.Float)

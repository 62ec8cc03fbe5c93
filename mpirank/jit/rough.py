"""Rough scores in 8-bit arithmetic, of which a CPU does up to four times as much as of float32.

A *word* is an int32 that holds four rounded numbers of a vector. Sums of their products are exact, so they do not
depend on the instructions that a CPU has for them. A score carries a *label* in its lowest bits, so that the
largest of some scores also says whose it is.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpirank.jit.vectors import GROUP, Vector, groups_of, shuffle, spread

WORD = 4  # numbers
LEVELS = 63  # on each side of 0; with more, two products would not fit in 16 bits
LABELS = 2**15
LOWEST = np.finfo(np.float32).min  # its label is the last

_INT8, _INT16, _INT32, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
_WORDS, _FLOATS = ir.VectorType(_INT32, GROUP), ir.VectorType(_FLOAT, GROUP)
_ROUNDER = 1.5 * 2**23  # added to a small float32, it leaves the nearest whole number in the lowest bits


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def _place(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """A pointer to a `kind`, where the first two arguments are an array and a flat index."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _products_by_avx2(builder: Any, unsigned: Any, signed: Any) -> Any:
    shorts, halves = ir.VectorType(_INT16, GROUP), []
    for half in range(8), range(8, 16):
        sides = (
            builder.bitcast(shuffle(builder, side, half), ir.VectorType(_INT8, 32))
            for side in (unsigned, signed)
        )
        twos = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *sides)
        halves.append(_call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(_INT32, 8), twos, shorts(1)))
    return builder.shuffle_vector(*halves, _WORDS(list(range(GROUP))))


def _products_anywhere(builder: Any, unsigned: Any, signed: Any) -> Any:
    def halves(numbers: Any, kind: Any) -> tuple[Any, Any]:
        numbers, half = builder.bitcast(numbers, kind), kind(kind.element.width // 2)
        return builder.ashr(builder.shl(numbers, half), half), builder.ashr(numbers, half)

    shorts = ir.VectorType(_INT16, 2 * GROUP)
    twos = builder.add(*map(builder.mul, halves(unsigned, shorts), halves(signed, shorts)))
    return builder.add(*halves(twos, _WORDS))


@intrinsic
def add_products(_: Any, sums: Any, word: Any, words: Any) -> Any:
    """To each sum, add the four products of one word, whose numbers are not negative, with the word in its lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        features, one = context.codegen().magic_tuple()[2].split(","), spread(builder, arguments[1])

        def add(total: Any, group: Any) -> Any:
            if "+avx512vnni" in features:
                return _call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, total, one, group)
            products = _products_by_avx2 if "+avx2" in features else _products_anywhere
            return builder.add(total, products(builder, one, group))

        totals = map(add, groups_of(builder, arguments[0]), groups_of(builder, arguments[2]))
        return cgutils.pack_array(builder, list(totals))

    return sums(sums, types.int32, words), build


@intrinsic
def store_rounded(_: Any, words: Any, index: Any, vector: Any, zero: Any) -> Any:
    """Write a vector from a flat index on, as whole numbers within LEVELS of `zero`.

    Gives what a step of 1 stands for, and the sum of the steps.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        groups, largest = groups_of(builder, arguments[2]), _FLOATS(2.0**-100)
        for group in groups:
            largest = _larger(builder, _call(builder, "llvm.fabs.v16f32", _FLOATS, group), largest)
        for half in (8, 4, 2, 1):
            swapped = shuffle(builder, largest, [lane ^ half for lane in range(GROUP)])
            largest = _larger(builder, swapped, largest)
        largest = builder.extract_element(largest, _INT32(0))
        scale, total = spread(builder, builder.fdiv(_FLOAT(LEVELS), largest)), _WORDS(0)
        first = _place(context, builder, signature, arguments, narrow := ir.VectorType(_INT8, GROUP))
        for offset, group in enumerate(groups):
            shifted = builder.fadd(builder.fmul(group, scale), rounder := _FLOATS(_ROUNDER))
            steps = builder.sub(builder.bitcast(shifted, _WORDS), builder.bitcast(rounder, _WORDS))
            total = builder.add(total, steps)
            numbers = builder.trunc(builder.add(steps, spread(builder, arguments[3])), narrow)
            builder.store(numbers, builder.gep(first, [_INT32(offset)]), align=4)
        total = _call(builder, "llvm.vector.reduce.add.v16i32", _INT32, total)
        unit = builder.fmul(largest, _FLOAT(1 / LEVELS))
        return context.make_tuple(builder, signature.return_type, [unit, total])

    return types.Tuple([types.float32, types.int32])(words, index, vector, types.int32), build


@intrinsic
def store_scores(_: Any, scores: Any, index: Any, sums: Any, units: Any, label: Any) -> Any:
    """Write each sum times its unit from a flat index on, with labels that count up from `label`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = _place(context, builder, signature, arguments, _WORDS)
        pairs = zip(groups_of(builder, arguments[2]), groups_of(builder, arguments[3]), strict=True)
        for offset, (total, unit) in enumerate(pairs):
            bits = builder.bitcast(builder.fmul(builder.sitofp(total, _FLOATS), unit), _WORDS)
            lanes = _WORDS([offset * GROUP + lane for lane in range(GROUP)])
            labels = builder.add(spread(builder, arguments[4]), lanes)
            labelled = builder.or_(builder.and_(bits, _WORDS(-LABELS)), labels)
            builder.store(labelled, builder.gep(first, [_INT32(offset)]), align=4)

    return types.void(scores, index, sums, units, types.int32), build


@intrinsic
def lowest_scores(_: Any) -> Any:
    """A group of scores that any other beats."""
    return Vector(types.float32, 1)(), lambda _, builder, *__: cgutils.pack_array(
        builder, [_FLOATS(float(LOWEST))]
    )


@intrinsic
def keep_higher(_: Any, scores: Any, index: Any, best: Any) -> Any:
    """Lane by lane, the higher of `best` and the group of scores at a flat index. NaN never wins."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        group = builder.load(_place(context, builder, signature, arguments, _FLOATS), align=4)
        return cgutils.pack_array(builder, [_larger(builder, group, *groups_of(builder, arguments[2]))])

    return best(scores, index, best), build


@intrinsic
def store_labels(_: Any, labels: Any, index: Any, scores: Any) -> Any:
    """Write the labels of a group of scores, as 32-bit numbers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits = builder.bitcast(*groups_of(builder, arguments[2]), _WORDS)
        place = _place(context, builder, signature, arguments, _WORDS)
        builder.store(builder.and_(bits, _WORDS(LABELS - 1)), place, align=4)

    return types.void(labels, index, scores), build

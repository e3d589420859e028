"""Short vectors as values in Numba kernels, which LLVM keeps in the processor's registers.

Numba's own loops widen every integer to 64 bits, which costs most of the lanes, and keep no vector in a register across
a loop. Vectors have `+`, `-`, `*` and `np.rint`; a number beside one counts for every lane. Integers wrap round.
An index counts the elements of a contiguous array as if it were flat, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

FLOATS = 16 if "+avx512bw" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 8  # in one register
_INDEX = ir.IntType(32)


class Vector(types.Type):
    """Numba's type of `count` numbers of one `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{count} x {dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.count))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """`array.flat[index : index + count]`, for a constant `count`."""
    vector = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_pointer(context, builder, array, given, context.get_value_type(vector)), align=1)

    return vector(array, types.intp, count), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _pointer(context, builder, array, given, given[2].type), align=1)

    return (types.none(array, types.intp, vector), generate) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Begin to bring `array.flat[index]` into the second cache, without waiting. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address = _pointer(context, builder, array, given, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_INDEX] * 3])
        for_reading, second_cache, of_data = map(_INDEX, (0, 2, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, second_cache, of_data])

    return types.none(array, types.intp), generate


@intrinsic
def gather(typing: Any, array: Any, first: Any, places: Any) -> Any:
    """The real and the imaginary parts of `array.flat[first + places]`, for a complex64 array."""
    count, pair = places.count, ir.IntType(64)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        start, pairs = _pointer(context, builder, array, given, pair), ir.VectorType(pair, count)(None)
        for lane in map(_INDEX, range(count)):
            place = builder.zext(builder.extract_element(given[2], lane), pair)
            pairs = builder.insert_element(pairs, builder.load(builder.gep(start, [place]), align=4), lane)
        floats = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * count))
        lanes = (ir.VectorType(_INDEX, count)(list(range(part, 2 * count, 2))) for part in range(2))
        parts = [builder.shuffle_vector(floats, floats, each) for each in lanes]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(types.float32, count), 2)(array, types.intp, places), generate


@intrinsic(prefer_literal=True)
def zeros(typing: Any, dtype: Any, count: Any) -> Any:
    vector = Vector(dtype.dtype, count.literal_value)
    return vector(dtype, count), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def converted(typing: Any, vector: Any, dtype: Any) -> Any:
    """As floats of another size, as integers (rounded towards zero), or as wider unsigned integers."""
    result = Vector(dtype.dtype, vector.count)
    if isinstance(vector.dtype, types.Integer):
        name = "zext"
    elif isinstance(result.dtype, types.Integer):
        name = "fptosi"
    else:
        name = "bitcast" if result == vector else "fptrunc"

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return getattr(builder, name)(given[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def where_above(typing: Any, one: Any, other: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where(one > other, chosen, otherwise)`, for floats."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *given[:2]), *given[2:])

    return chosen(one, other, chosen, otherwise), generate


@intrinsic
def at_least(typing: Any, vector: Any, least: Any) -> Any:
    """A bit for each lane of integers: whether it reaches `least`."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
        passed = compare(">=", given[0], _in_every_lane(builder, given[1], vector.count))
        return builder.zext(builder.bitcast(passed, ir.IntType(vector.count)), ir.IntType(64))

    return types.uint64(vector, vector.dtype), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.uint64), lambda context, builder, _, given: builder.cttz(given[0], ir.IntType(1)(0))


@intrinsic
def saturated_sum(typing: Any, one: Any, other: Any) -> Any:
    """Of signed integers. It stops at their limits."""
    return one(one, other), lambda context, builder, _, given: _call(builder, "sadd.sat", one, given)


@intrinsic
def _rint(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, given: _call(builder, "rint", vector, given)


@overload(np.rint)
def _rint_of_vector(vector: Any) -> Any:
    def rounded(vector: Any) -> Any:
        return _rint(vector)

    return rounded if isinstance(vector, Vector) else None


def _define(operations: tuple[Callable, ...], on_floats: str | None, on_integers: str) -> None:
    """Give vectors an operator, from the names of LLVM's instructions."""

    @intrinsic
    def apply(typing: Any, one: Any, other: Any) -> Any:
        vector = one if isinstance(one, Vector) else other
        kinds = [vector if isinstance(each, Vector) else vector.dtype for each in (one, other)]

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            pair = [_in_every_lane(builder, each, vector.count) for each in given]
            if on_floats and isinstance(vector.dtype, types.Float):
                return getattr(builder, on_floats)(*pair, flags=["contract"])
            return getattr(builder, on_integers)(*pair)

        return vector(*kinds), generate

    def choose(one: Any, other: Any) -> Any:
        def applied(one: Any, other: Any) -> Any:
            return apply(one, other)

        return applied if isinstance(one, Vector) or isinstance(other, Vector) else None

    for operation in operations:
        overload(operation)(choose)


def _pointer(context: Any, builder: Any, kind: Any, given: Any, to: Any) -> Any:
    """To the element at index `given[1]` of the array `given[0]`."""
    assert kind.layout == "C"
    start = context.make_array(kind)(context, builder, given[0]).data
    return builder.bitcast(builder.gep(start, [given[1]]), to.as_pointer())


def _in_every_lane(builder: Any, value: Any, count: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, count)(None))


def _call(builder: Any, name: str, vector: Vector, given: Any) -> Any:
    suffix = f"v{vector.count}{vector.dtype.name[0]}{vector.dtype.bitwidth}"
    kind = ir.FunctionType(given[0].type, [each.type for each in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), given)


_define((operator.add, operator.iadd), "fadd", "add")
_define((operator.sub, operator.isub), "fsub", "sub")
_define((operator.mul,), "fmul", "mul")
_define((operator.rshift,), None, "ashr")

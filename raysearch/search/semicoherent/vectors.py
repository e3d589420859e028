"""Vector operations for Numba kernels, stated to LLVM directly, which fits them to the processor's own vectors.

Numba widens every integer to 64 bits, which costs most of the lanes, and keeps no vector in a register across a loop.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from raysearch.search.semicoherent.tree import LANES

_BYTES = ir.VectorType(ir.IntType(8), LANES)
PRODUCT_ROWS, PRODUCT_COLUMNS = 4, 16  # eight AVX2 registers, which keep both multipliers busy
_FLOATS = ir.VectorType(ir.FloatType(), PRODUCT_COLUMNS)


@intrinsic
def store_half_sum(typing: Any, address: Any, starts: Any) -> Any:
    """At `address + starts[0]`, store half the sum, rounded down, of the bytes at `address` plus the other `starts`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, *terms = _pointers(builder, arguments[0], arguments[1], starts.count)
        builder.store(builder.ashr(_sum(builder, terms), _BYTES([1] * LANES)), target, align=1)

    return types.none(types.uint64, types.UniTuple(types.uint64, starts.count)), generate


@intrinsic
def sums_at_least(typing: Any, address: Any, starts: Any, cut: Any) -> Any:
    """A bit for each of the 64 sums of the bytes at `address` plus `starts`: whether it reaches `cut`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = _sum(builder, _pointers(builder, arguments[0], arguments[1], starts.count))
        cuts = _repeated(builder, arguments[2], _BYTES)
        return builder.bitcast(builder.icmp_signed(">=", total, cuts), ir.IntType(LANES))

    return types.uint64(types.uint64, types.UniTuple(types.uint64, starts.count), types.int8), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.int64(types.uint64), lambda context, builder, _, given: builder.cttz(given[0], ir.IntType(1)(0))


@intrinsic
def store_product(typing: Any, factors: Any, terms: Any, out: Any, count: Any, stride: Any) -> Any:
    """`out[:4, :16] = factors[:count, :4].T @ terms[:count, :16]`, for float32 arrays given by their addresses.

    The rows of `terms` and `out` lie `stride` bytes apart. BLAS takes four times as long for such thin matrices.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factors, terms, out, count, stride = arguments

        def pointer(address: Any, row: Any, step: Any, kind: Any) -> Any:
            return builder.inttoptr(builder.add(address, builder.mul(row, step)), kind.as_pointer())

        before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        row, sums = builder.phi(count.type), [builder.phi(_FLOATS) for _ in range(PRODUCT_ROWS)]
        values, totals = builder.load(pointer(terms, row, stride, _FLOATS), align=4), []
        for index, total in enumerate(sums):
            first = builder.add(factors, count.type(4 * index))
            factor = builder.load(pointer(first, row, count.type(4 * PRODUCT_ROWS), ir.FloatType()))
            product = builder.fmul(_repeated(builder, factor, _FLOATS), values, flags=["contract"])
            totals.append(builder.fadd(total, product, flags=["contract"]))
        following = builder.add(row, count.type(1))
        for value, later in zip([row, *sums], [following, *totals], strict=True):
            value.add_incoming(value.type(None), before)
            value.add_incoming(later, loop)
        builder.cbranch(builder.icmp_unsigned("<", following, count), loop, after)
        builder.position_at_end(after)
        for index, total in enumerate(totals):
            builder.store(total, pointer(out, count.type(index), stride, _FLOATS), align=4)

    return types.none(*[types.uint64] * 5), generate


def _repeated(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


def _pointers(builder: Any, address: Any, starts: Any, count: int) -> list[Any]:
    places = [builder.add(address, builder.extract_value(starts, index)) for index in range(count)]
    return [builder.inttoptr(place, _BYTES.as_pointer()) for place in places]


def _sum(builder: Any, pointers: Sequence[Any]) -> Any:
    """Sums stop at -128 and 127."""
    add = builder.module.declare_intrinsic(f"llvm.sadd.sat.v{LANES}i8", (), ir.FunctionType(_BYTES, [_BYTES] * 2))
    terms = [builder.load(pointer, align=1) for pointer in pointers]
    while len(terms) > 1:
        terms = [*terms[2:], builder.call(add, terms[:2])]
    return terms[0]

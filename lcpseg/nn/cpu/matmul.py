"""Small matrix products that accumulate in registers, inlined into the kernel that calls them."""

from itertools import chain, product
from typing import Any

from numba import types
from numba.core import cgutils

from lcpseg.geometry.jit import intrinsic
from lcpseg.geometry.simd import LANES, emit_load, emit_shuffle, emit_splat, emit_store


def _get_tile_shapes(context: Any) -> list[tuple[int, int]]:
    """(rows, vectors) of the accumulators, widest first: AVX-512 holds 32 vectors, AVX2 and NEON only 8."""
    _, _, features = context.codegen().magic_tuple()
    return [(8, 2), (8, 1)] if "+avx512f" in features else [(4, 1)]


@intrinsic
def multiply(typing: Any, out: Any, left: Any, right: Any, shape: Any, start: Any, minimum: Any) -> Any:
    """out = max(start + left @ right, minimum), where `start` and `minimum` may be None.

    `out`, `right` and `start` are (pointer, row stride); a stride of 0 repeats a bias. `start` may be `out`.
    `left` is (pointer, row stride, column stride), so it can be read transposed.
    `shape` is (rows > 0, depth, columns); columns are a multiple of 16.
    """
    dtype = out[0].dtype

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element, index = context.get_value_type(dtype), context.get_value_type(types.intp)
        out_matrix, (a, a_row, a_column), b_matrix, (rows, depth, columns) = (
            cgutils.unpack_tuple(builder, value) for value in values[:4]
        )
        zero = emit_splat(builder, element(0))

        def get_address(matrix: Any, row: Any, column: Any) -> Any:
            return builder.gep(matrix[0], [builder.add(builder.mul(row, matrix[1]), column)])

        def emit_tile(tile_rows: list[Any], tile_columns: list[Any]) -> None:
            sums = [[cgutils.alloca_once(builder, zero.type) for _ in tile_columns] for _ in tile_rows]
            cells = list(zip(product(tile_rows, tile_columns), chain(*sums), strict=True))
            for (row, column), total in cells:
                if start == types.none:
                    builder.store(zero, total)
                else:
                    source = get_address(cgutils.unpack_tuple(builder, values[4]), row, column)
                    builder.store(emit_load(builder, source, element), total)
            with cgutils.for_range(builder, depth) as loop:
                sources = (get_address(b_matrix, loop.index, column) for column in tile_columns)
                b = [emit_load(builder, source, element) for source in sources]
                for row, totals in zip(tile_rows, sums, strict=True):
                    factor = builder.load(get_address((a, a_row), row, builder.mul(loop.index, a_column)))
                    broadcast = emit_splat(builder, factor)
                    for vector, total in zip(b, totals, strict=True):
                        term = builder.fmul(broadcast, vector, flags=["contract"])
                        builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for (row, column), total in cells:
                value = builder.load(total)
                if minimum != types.none:
                    bound = emit_splat(builder, context.cast(builder, values[5], minimum, dtype))
                    value = builder.select(builder.fcmp_ordered(">", bound, value), bound, value)
                emit_store(builder, get_address(out_matrix, row, column), value)

        first_column, last_row = index(0), builder.sub(rows, index(1))
        for height, vectors in _get_tile_shapes(context):
            width = index(vectors * LANES)
            end = builder.sub(columns, builder.urem(columns, width))
            with (
                cgutils.for_range_slice(builder, first_column, end, width) as (column, _),
                cgutils.for_range_slice(builder, index(0), rows, index(height)) as (row, _),
            ):
                # A tile that overhangs the last row computes and stores that row again, to the same value.
                row_indices = [builder.add(row, index(i)) for i in range(height)]
                emit_tile(
                    [builder.select(builder.icmp_signed("<", i, last_row), i, last_row) for i in row_indices],
                    [builder.add(column, index(j * LANES)) for j in range(vectors)],
                )
            first_column = end

    return types.none(out, left, right, shape, start, minimum), generate


@intrinsic
def transpose(typing: Any, out: Any, source: Any, stride: Any) -> Any:
    """Transpose the 16 x 16 tile at `source`, whose rows are `stride` apart, densely into `out`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element, index = context.get_value_type(out.dtype), context.get_value_type(types.intp)
        rows = [
            emit_load(builder, builder.gep(values[1], [builder.mul(values[2], index(i))]), element)
            for i in range(LANES)
        ]
        half = LANES // 2
        interleavings = [[first + i // 2 + i % 2 * LANES for i in range(LANES)] for first in (0, half)]
        for _ in range(4):  # four perfect shuffles swap the bits of the row and column numbers
            pairs = product(range(half), interleavings)
            rows = [emit_shuffle(builder, rows[i], rows[i + half], indices) for i, indices in pairs]
        for i, row in enumerate(rows):
            emit_store(builder, builder.gep(values[0], [index(i * LANES)]), row)

    return types.none(out, source, types.intp), generate

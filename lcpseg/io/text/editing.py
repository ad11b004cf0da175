"""Write new values into the rows of text, and preserve every other byte."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lcpseg.chunks import Bytes
from lcpseg.io.output import OutputField
from lcpseg.io.text.blocks import Offsets, TextBlock, skip_bytes
from lcpseg.io.text.dialect import NEWLINE, QUOTE, SEPARATOR, SPACE, Dialect
from lcpseg.io.writer import ColumnCursor

_CODE_STRINGS = np.arange(256).astype("S3")
_MAX_FLOAT32_LENGTH = 20  # characters, as numpy formats it


def write_rows(
    output: BinaryIO,
    blocks: Iterable[TextBlock],
    width: int,
    separator: bytes,
    fields: Sequence[OutputField],
    cursor: ColumnCursor,
) -> Iterator[int]:
    """Copy `blocks`, whose rows are validated to have `width` columns. `separator` precedes new values."""
    fields = sorted(fields, key=lambda field: width if field.column is None else field.column)
    replaced_columns = [field.column for field in fields if field.column is not None]
    for block in blocks:
        if not len(block):
            output.write(block.raw)
            continue
        values = cursor.read_batch(len(block))
        texts = [
            _format_values(
                values[field.name], field, separator if field.column is None else b"", block.dialect
            )
            for field in fields
        ]
        appended_spans = [(block.stops, block.stops)] * (len(fields) - len(replaced_columns))
        spans = [*_find_spans(block, width, replaced_columns), *appended_spans]
        starts, stops = (np.column_stack(boundaries).ravel() for boundaries in zip(*spans, strict=True))
        data = np.frombuffer(block.raw, np.uint8)
        if replaced_columns:
            data, starts = _delete_spans(data, starts, stops)
        sizes = np.column_stack([np.strings.str_len(text) for text in texts]).ravel()
        padded = np.hstack([text.view(np.uint8).reshape(len(block), -1) for text in texts])
        output.write(np.insert(data, np.repeat(starts, sizes), padded[padded != 0]).data)
        yield len(block)


def _format_values(
    values: np.ndarray, field: OutputField, prefix: bytes, dialect: Dialect
) -> NDArray[np.bytes_]:
    if field.role == "extra":
        return _format_floats(values, prefix, dialect)
    if field.role != "colour":
        return np.strings.add(prefix, _CODE_STRINGS)[values]
    levels = field.encode(np.arange(256, dtype=np.uint8))
    if field.dtype.kind == "f":
        return _format_floats(levels, prefix, dialect)[values]
    return np.strings.add(prefix, levels.astype("S5"))[values]


def _format_floats(values: NDArray[np.float32], prefix: bytes, dialect: Dialect) -> NDArray[np.bytes_]:
    """Format `values` with the fewest digits that round-trip, and the decimal mark of `dialect`."""
    text = values.astype(f"S{_MAX_FLOAT32_LENGTH}")
    if dialect.decimal_comma:
        codes = text.view(np.uint8)
        codes[codes == ord(".")] = ord(",")
        if dialect.delimiter == b",":
            return np.strings.add(np.strings.add(prefix + b'"', text), b'"')
    return np.strings.add(prefix, text)


def _find_spans(block: TextBlock, width: int, columns: Sequence[int]) -> Iterator[tuple[Offsets, Offsets]]:
    """Yield the start and stop offsets of each of `columns` in every row of `block`."""
    if not columns:
        return
    codes = np.frombuffer(block.text, np.uint8)
    if block.dialect.delimiter is None:
        in_field = (codes != SPACE) & (codes != NEWLINE) & (codes != QUOTE)  # as the parser splits
        boundaries = np.flatnonzero(np.diff(in_field, prepend=False))  # a start, then a stop, for each field
        first_indices = np.searchsorted(boundaries[::2], block.starts)
        for column in columns:
            yield boundaries[2 * (first_indices + column)], boundaries[2 * (first_indices + column) + 1]
        return
    separators = np.flatnonzero(codes == SEPARATOR)
    first_indices = np.searchsorted(separators, block.starts)
    for column in columns:
        starts = separators[first_indices + column - 1] + 1 if column else block.starts
        stops = separators[first_indices + column] if column < width - 1 else block.stops
        yield np.minimum(skip_bytes(codes, starts, 1, bytes([SPACE])), stops), stops  # the padding stays


def _delete_spans(data: Bytes, starts: Offsets, stops: Offsets) -> tuple[Bytes, Offsets]:
    """Return `data` without the spans from `starts` to `stops`, and each span's offset in the result."""
    sizes = stops - starts
    result_offsets = starts - (np.cumsum(sizes) - sizes)
    return np.delete(data, np.repeat(result_offsets, sizes) + np.arange(sizes.sum())), result_offsets

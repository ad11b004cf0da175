"""Convert a scan to a binary PLY file in which CloudCompare shows every field."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from lcpseg.io.convert.converter import (
    BLOCK_ROWS,
    ConversionError,
    Converter,
    deduplicate_names,
    get_name_key,
)
from lcpseg.io.convert.statistics import ConversionStatistics
from lcpseg.io.output import OutputPlan
from lcpseg.io.ply.header import (
    LABEL_NAME,
    MAX_HEADER_BYTES,
    SCALAR_PREFIX,
    format_property,
    format_provenance,
)
from lcpseg.io.reader import Reader
from lcpseg.io.writer import ColumnCursor

_STANDARD_PROPERTIES = ("nx", "ny", "nz", "alpha")
_COLOUR_WORD = re.compile(r"r(?=ed)|g(?=reen)|b(?=lue)", re.IGNORECASE)


class PlyConverter(Converter):
    def __init__(self, scan: Reader, statistics: ConversionStatistics, suffix: str, plan: OutputPlan) -> None:
        super().__init__(scan, statistics, plan)
        colours, other_fields, white_level = self.colours, self.others, self.white_level
        # Viewers accept only 8-bit colour, so 16-bit values go in additional properties.
        if white_level > 255 and not all(colour.statistics.is_scaled_8bit for colour in colours):
            other_fields = [
                *(replace(colour, name=f"{colour.name}_16bit") for colour in colours),
                *other_fields,
            ]
        leading_fields = [*self.axes, *(colour.rescale(0, white_level, np.uint8) for colour in colours)]
        self._fields = [*leading_fields, *other_fields]
        other_names = [_make_property_name(field.name, bool(colours)) for field in other_fields]
        self._names = deduplicate_names([*(field.name for field in leading_fields), *other_names])
        dtypes = [np.dtype(np.float64)] * 3 + [field.statistics.storage_dtype for field in self._fields[3:]]
        self._dtype = np.dtype(list(zip(self._names, dtypes, strict=True))).newbyteorder("<")

        lines = [b"ply", b"format binary_little_endian 1.0", *format_provenance(plan)]
        if all(statistics.unit_names) and set(statistics.unit_names) != {"m"}:
            lines.append(f"comment units {' '.join(statistics.unit_names)}".encode())
        lines += [b"element vertex %d" % statistics.point_count, *map(format_property, self._names, dtypes)]
        self._header = b"\n".join([*lines, b"end_header\n"])
        if len(self._header) > MAX_HEADER_BYTES:
            raise ConversionError("its header would be over 1 MB; export the scan with fewer fields")

    def write(self, output: BinaryIO, cursor: ColumnCursor) -> Iterator[int]:
        output.write(self._header)
        buffer = np.empty(BLOCK_ROWS, self._dtype)
        for count, batch in self.read_batches(cursor):
            columns = [field.read(batch) for field in self._fields]
            for start in range(0, count, BLOCK_ROWS):
                records = buffer[: count - start]
                for name, column in zip(self._names, columns, strict=True):
                    records[name] = column[start : start + BLOCK_ROWS]
                output.write(records.view(np.uint8).data)
            yield count


def _make_property_name(name: str, has_colour: bool) -> str:
    if get_name_key(name) == "classification":
        return LABEL_NAME
    if name in _STANDARD_PROPERTIES:
        return name
    letters = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    name = re.sub(r"[^!-~]", "_", letters.removeprefix(SCALAR_PREFIX))
    # In a cloud without colour, CloudCompare reads `scalar_pred` as the red channel.
    return SCALAR_PREFIX + (name if has_colour else _COLOUR_WORD.sub(r"\g<0>_", name))

"""The header of a PLY file, kept as lines so that a copy can repeat them byte for byte.

plyfile's header parser is private, and rejects non-ASCII comments and the 64-bit integers that
conversions can write.
"""

from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from lcpseg.io.fields import AXES, find_columns, validate_column_count
from lcpseg.io.output import CLASS_NAME, OutputField, OutputPlan
from lcpseg.io.source import Source

MAX_HEADER_BYTES = 1 << 20
SCALAR_PREFIX = "scalar_"  # CloudCompare shows properties with this prefix as scalar fields
LABEL_NAME = SCALAR_PREFIX + CLASS_NAME

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CLASSIC_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES = {"float": "f4", "double": "f8", **_CLASSIC_TYPES}
_TYPES |= {np.dtype(code).name: code for code in (*_TYPES.values(), "i8", "u8")}
_TYPE_NAMES = {code: name for name, code in reversed(_TYPES.items())}  # the classic name, if there is one
_PROVENANCE_START, _PROVENANCE_CONTINUATION = b"comment lcpseg ", b"comment lcpseg+ "
_PROVENANCE_LINE_BYTES = 1000  # many readers have a line buffer of 1,024 bytes


class PropertySpec(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # for a list
    line_index: int  # in `PlyHeader.lines`


@dataclass(frozen=True)
class ElementSpec:
    name: str
    count: int
    properties: list[PropertySpec] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        return any(item.length_dtype is not None for item in self.properties)


class PlyHeader:
    """`lines` include their endings. Raises ScanError unless `elements` include vertices with x, y and z."""

    def __init__(
        self, source: Source, lines: list[bytes], byte_order: str, elements: list[ElementSpec]
    ) -> None:
        self.lines, self.byte_order, self.elements = lines, byte_order, elements
        self.is_ascii = byte_order == _BYTE_ORDERS["ascii"]
        self.size = sum(map(len, lines))
        self._validate_counts(source)
        for index, element in enumerate(elements):
            self.scalars = [item for item in element.properties if item.length_dtype is None]
            names = [item.name.lower() for item in self.scalars]
            self.columns = find_columns(names)  # indices into `scalars`, by PointChunk attribute
            if element.name.lower() == "vertex" and set(AXES) <= set(self.columns):
                source.validate_point_count(element.count)
                self.before, self.vertices, self.after = elements[:index], element, elements[index + 1 :]
                self.label_column = names.index(LABEL_NAME.lower()) if LABEL_NAME.lower() in names else None
                return
        raise source.make_error(
            "has no vertex element with x, y and z", "export it as a point cloud or a mesh"
        )

    @property
    def provenance(self) -> bytes:
        return b"".join(line.split(b" ", 2)[2].rstrip(b"\r\n") for line in filter(_is_provenance, self.lines))

    def build_copy(self, plan: OutputPlan, fields: list[OutputField]) -> bytes:
        """Return the header with the vertex properties `fields` and the provenance of `plan`."""
        lines, last_index = list(self.lines), self.vertices.properties[-1].line_index
        line_ending = b"\r\n" if lines[last_index].endswith(b"\r\n") else b"\n"
        appended_lines = b""
        for item in fields:
            line = format_property(item.header_name, item.dtype) + line_ending
            if item.column is None:
                appended_lines += line
            elif item.dtype != self.scalars[item.column].dtype:
                lines[self.scalars[item.column].line_index] = line
        lines[last_index] += appended_lines
        if comments := format_provenance(plan):
            lines = [line for line in lines if not _is_provenance(line)]
            # Some readers accept comments only before the first element.
            first_element_index = next(
                index for index, line in enumerate(lines) if line.split()[:1] == [b"element"]
            )
            lines[first_element_index:first_element_index] = [line + line_ending for line in comments]
        return b"".join(lines)

    def _validate_counts(self, source: Source) -> None:
        """Reject counts that exceed the size of `source`, even with empty lists and one-digit numbers."""
        remaining_bytes = source.size - self.size + self.is_ascii  # the last line needs no ending
        for element in self.elements:
            validate_column_count(source, len(element.properties))
            dtypes = (
                item.dtype if item.length_dtype is None else item.length_dtype for item in element.properties
            )
            remaining_bytes -= element.count * sum(2 if self.is_ascii else dtype.itemsize for dtype in dtypes)
            if remaining_bytes < 0:
                raise make_truncation_error(source, element)


def read_header(source: Source, stream: BinaryIO) -> PlyHeader:
    lines = [stream.readline(16)]
    if lines[0].strip().lower() != b"ply":
        raise source.make_error("is not a PLY file", "check that the suffix matches the contents")
    byte_order, elements = "", list[ElementSpec]()
    while (line := stream.readline(MAX_HEADER_BYTES)) and stream.tell() <= MAX_HEADER_BYTES:
        match line.decode("ascii", errors="replace").split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS and not byte_order:
                byte_order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdigit() and len(count) < 20:
                elements.append(ElementSpec(name, int(count)))
            case ["property", kind, name] if byte_order and elements and kind in _TYPES:
                dtype = np.dtype(byte_order + _TYPES[kind])
                elements[-1].properties.append(PropertySpec(name, dtype, None, len(lines)))
            case ["property", "list", length, kind, name] if (
                byte_order and elements and _is_list(length, kind)
            ):
                dtypes = np.dtype(byte_order + _TYPES[kind]), np.dtype(byte_order + _TYPES[length])
                elements[-1].properties.append(PropertySpec(name, *dtypes, len(lines)))
            case ["end_header"] if byte_order:
                return PlyHeader(source, [*lines, line], byte_order, elements)
            case _:
                cause = f"line {len(lines) + 1} of its header is invalid: {line.strip()[:80]!r}"
                raise source.make_data_error(cause)
        lines.append(line)
    raise source.make_data_error(f"has no end_header within {MAX_HEADER_BYTES >> 20} MB")


def make_truncation_error(source: Source, element: ElementSpec) -> Exception:
    return source.make_data_error(f"is truncated: its header says {element.count:,} of {element.name!r}")


def format_property(name: str, dtype: np.dtype) -> bytes:
    return f"property {_TYPE_NAMES.get(dtype.str[1:], dtype.name)} {name}".encode()


def format_provenance(plan: OutputPlan) -> list[bytes]:
    """Return the provenance of `plan` as comment lines, without line endings."""
    data = plan.encode_provenance()
    return [
        (_PROVENANCE_CONTINUATION if start else _PROVENANCE_START)
        + data[start : start + _PROVENANCE_LINE_BYTES]
        for start in range(0, len(data), _PROVENANCE_LINE_BYTES)
    ]


def _is_provenance(line: bytes) -> bool:
    return line.startswith((_PROVENANCE_START + b"{", _PROVENANCE_CONTINUATION))


def _is_list(length_type: str, item_type: str) -> bool:
    return item_type in _TYPES and length_type in _TYPES and np.dtype(_TYPES[length_type]).kind != "f"

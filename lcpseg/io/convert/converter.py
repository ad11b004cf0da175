"""What all converters share: the output's fields, which are the scan's own and those of the plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from lcpseg.io.convert.statistics import ConversionStatistics, FieldStatistics
from lcpseg.io.fields import AXES, COLOURS, find_field, get_bare_name, normalise_name
from lcpseg.io.output import OutputField, OutputPlan, make_name_collision_error
from lcpseg.io.reader import Reader
from lcpseg.io.writer import ColumnCursor

BLOCK_ROWS = 1 << 13  # a block stays in the CPU cache while its columns are filled

BatchValues = Mapping[int | str, np.ndarray]  # the scan's fields by index, and the plan's by name

_BYTE_STATISTICS = FieldStatistics(np.dtype(np.uint8), 0, 255)
_EXTRA_STATISTICS = FieldStatistics(np.dtype(np.float32), -np.inf, np.inf, decimals=6, is_finite=False)


class ConversionError(Exception):
    """A cause and a remedy, to which `create_converter` adds the path."""


@dataclass(frozen=True)
class ConvertedField:
    name: str
    statistics: FieldStatistics
    read: Callable[[BatchValues], np.ndarray]
    is_added: bool = False  # by the plan, so the user chose its name

    def rescale(self, low: float, high: float, dtype: type[np.integer]) -> "ConvertedField":
        """Return the field with `low` to `high` mapped to the full range of `dtype`. NaN becomes 0."""
        maximum = np.iinfo(dtype).max
        gain = maximum / (high - low or 1)

        def read(batch: BatchValues) -> np.ndarray:
            values = self.read(batch)
            if maximum == 255 and high > maximum and self.statistics.is_scaled_8bit:
                return (values >> 8).astype(dtype)
            levels = np.subtract(values, low, dtype=np.float64) * gain + 0.5
            if not self.statistics.is_finite:
                levels = np.nan_to_num(levels).clip(0, maximum)
            return levels.astype(dtype)

        return replace(self, statistics=FieldStatistics(np.dtype(dtype), 0, maximum), read=read)


class Converter:
    """Divides the fields into `axes`, `colours` (all three or none) and `others`. Subclasses add `write`."""

    def __init__(self, scan: Reader, statistics: ConversionStatistics, plan: OutputPlan) -> None:
        self._scan = scan
        scan_fields = {
            name: ConvertedField(name.removeprefix("scalar_") or "field", item, itemgetter(index))
            for index, (name, item) in enumerate(statistics.fields.items())
        }
        self.axes = [
            replace(scan_fields.pop(name), name=axis)
            for axis, name in zip(AXES, statistics.axes, strict=True)
        ]
        added_fields = [_convert_added_field(field) for field in plan.fields if field.role != "colour"]
        replaced_names = {get_name_key(field.name): field.name for field in added_fields}
        for key in replaced_names.keys() & {*COLOURS, *map(get_name_key, statistics.axes)}:
            raise make_name_collision_error(scan.path, replaced_names[key])
        other_fields = [
            field for field in scan_fields.values() if get_name_key(field.name) not in replaced_names
        ]

        matches = (find_converted_field(name, other_fields) for name in COLOURS)
        colours = [field for field in matches if field and field.statistics.is_within(0, 65_535)]
        if len(colours) < len(COLOURS):
            colours = []
        self.others = [*(field for field in other_fields if field not in colours), *added_fields]
        if plan.palette is not None:
            colours = [_convert_added_field(field) for field in plan.fields if field.role == "colour"]
        self.colours = [replace(field, name=name) for field, name in zip(colours, COLOURS, strict=False)]

    @property
    def white_level(self) -> int:
        """Vendors scale colour to 1, 255 or 65,535, regardless of its type."""
        maximum = max((colour.statistics.high for colour in self.colours), default=0)
        are_floats = all(colour.statistics.dtype.kind == "f" for colour in self.colours)
        return 1 if maximum <= 1 and are_floats else 255 if maximum <= 255 else 65_535

    def read_batches(self, cursor: ColumnCursor) -> Iterator[tuple[int, BatchValues]]:
        """Yield the point count of each chunk of the scan, with its values and those from `cursor`."""
        for chunk in self._scan.read_chunks(self._scan.field_names):
            yield (
                len(chunk),
                dict([*enumerate(chunk.fields.values()), *cursor.read_batch(len(chunk)).items()]),
            )


def find_converted_field(name: str, fields: list[ConvertedField]) -> ConvertedField | None:
    """Return the one of `fields` that a reader would select for the standard field `name`."""
    index = find_field(name, [normalise_name(field.name) for field in fields])
    return None if index is None else fields[index]


def get_name_key(name: str) -> str:
    """Return a key that is equal for names that the readers cannot distinguish."""
    return get_bare_name(name) if name.isascii() else name.lower()


def deduplicate_names(names: Iterable[str], get_key: Callable[[str], str] = str.lower) -> list[str]:
    """Return `names`, with a numeric suffix on each one whose key repeats an earlier key."""
    unique_names: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while get_key(candidate) in unique_names:
            candidate = f"{name}_{(number := number + 1)}"
        unique_names[get_key(candidate)] = candidate
    return list(unique_names.values())


def _convert_added_field(field: OutputField) -> ConvertedField:
    statistics = _EXTRA_STATISTICS if field.role == "extra" else _BYTE_STATISTICS
    return ConvertedField(field.name, statistics, itemgetter(field.name), is_added=True)

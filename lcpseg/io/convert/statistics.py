"""Compute the statistics of each field in one pass, since a header is written before its points."""

import math
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lcpseg.io.convert.digits import count_decimals
from lcpseg.io.fields import AXES
from lcpseg.io.reader import Reader
from lcpseg.read_options import METRES_PER_UNIT

_UNITS = {**METRES_PER_UNIT, "km": 1000.0}


@dataclass
class FieldStatistics:
    """The type of one field, and the range and decimal count of its finite values."""

    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    low: float = math.inf
    high: float = -math.inf
    decimals: int | None = 0  # None if no fixed count is enough
    is_finite: bool = True
    is_scaled_8bit: bool = True  # each value is 256 or 257 times a byte, as 8-bit colour is in LAS

    def add_values(self, values: np.ndarray, is_axis: bool) -> None:
        self.dtype = values.dtype
        self.is_scaled_8bit = self.is_scaled_8bit and _is_scaled_8bit(values)
        if values.dtype.kind == "f":
            if not (is_finite := np.isfinite(values)).all():
                self.is_finite, values = False, values[is_finite]
            if self.decimals is not None:
                self.decimals = count_decimals(values, self.decimals, is_axis)
        if len(values):
            self.low, self.high = min(self.low, values.min().item()), max(self.high, values.max().item())

    def is_within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    @property
    def is_integral(self) -> bool:
        return self.is_finite and self.decimals == 0

    @property
    def storage_dtype(self) -> np.dtype:
        """The type to write. Text is read as doubles, and few programs read 64-bit integers."""
        if self.dtype.itemsize == 8 and self.is_integral:
            for code in ("u1", "i1", "u2", "i2", "u4", "i4"):
                if self.is_within(np.iinfo(code).min, np.iinfo(code).max):
                    return np.dtype(code)
        fits_double = self.dtype.itemsize == 8 and self.is_within(-(2**53), 2**53)
        return np.dtype(np.float64) if fits_double else self.dtype


@dataclass(frozen=True)
class ConversionStatistics:
    point_count: int
    fields: dict[str, FieldStatistics]  # by field name
    axes: list[str]  # the source fields of x, y and z
    metres_per_unit: list[float | None]  # by axis; None where the field is not a length

    @property
    def unit_names(self) -> list[str]:
        """By axis, as the text reader spells them; empty for a unit without a name."""
        names: dict[float | None, str] = {size: name for name, size in _UNITS.items()}
        return [names.get(size, "") for size in self.metres_per_unit]


_cache: WeakKeyDictionary[Reader, ConversionStatistics] = WeakKeyDictionary()


def compute_statistics(scan: Reader) -> ConversionStatistics:
    """Return the statistics of `scan`, cached so that validating and writing share one pass."""
    if scan not in _cache:
        axes = [scan.field_names[scan.check_field(axis)] for axis in AXES]
        fields = {name: FieldStatistics() for name in scan.field_names}
        units: dict[str, float | None] = {}
        point_count = 0
        for chunk in scan.read_chunks(scan.field_names):
            point_count += len(chunk)
            for name, values in chunk.fields.items():
                fields[name].add_values(values, name in axes)
            for name, metres in zip(axes, (chunk.x, chunk.y, chunk.z), strict=True):
                if name not in units and (is_usable := np.isfinite(metres) & (chunk.fields[name] != 0)).any():
                    units[name] = _infer_unit(chunk.fields[name][is_usable], metres[is_usable])
        horizontal_unit = units.get(axes[0], units.get(axes[1], 1.0))
        _cache[scan] = ConversionStatistics(
            point_count,
            fields,
            axes,
            [horizontal_unit, horizontal_unit, units.get(axes[2], horizontal_unit or 1.0)],
        )
    return _cache[scan]


def _infer_unit(stored: np.ndarray, metres: NDArray[np.float64]) -> float | None:
    """Return the factor that converts `stored` to `metres`, or None if they are not proportional."""
    max_index = np.abs(stored).argmax()
    factor = float(metres[max_index] / stored[max_index])
    if not 0 < factor <= 2000 or not np.allclose(stored.astype(np.float64) * factor, metres, 1e-9, 1e-6):
        return None
    return next((size for size in _UNITS.values() if math.isclose(size, factor, rel_tol=1e-7)), factor)


def _is_scaled_8bit(values: np.ndarray) -> bool:
    if values.dtype != np.uint16:
        return False
    low_bytes = values & 255
    return bool(((low_bytes == 0) | (low_bytes == values >> 8)).all())

"""Vectorised decimal formatting of whole columns, 12 times as fast as `numpy.savetxt`."""

import numpy as np
from numpy.typing import NDArray

from lcpseg.chunks import Bytes

_MAX_DECIMALS = 15
_BLOCK_VALUES = 1 << 15  # values; the temporaries stay in cache
_AXIS_TOLERANCE = 1e-9  # in the file's unit: about the spacing of doubles at a UTM northing
_FLOAT32_AXIS_TOLERANCE = 5e-5  # how far a float32 coordinate may move to become the decimal it was made from
_MAX_SCALED_VALUE = 1e13  # below this, a tiny error comes from rounding in `integer * scale + offset`

# Four characters for each number below 10,000. Zero bytes are padding.
_ZERO_PADDED_DIGITS = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)
_UNPADDED_DIGITS = np.array([(b"%d" % number).rjust(4, b"\0") for number in range(10_000)]).view(np.uint32)
_LEADING_DIGITS = np.where(np.arange(10_000) == 0, np.uint32(0), _UNPADDED_DIGITS)


def count_decimals(values: np.ndarray, minimum: int, is_axis: bool) -> int | None:
    """Return the fewest decimals, from `minimum`, that reproduce the finite `values`, or None."""
    decimals = minimum
    for start in range(0, len(values), _BLOCK_VALUES):
        while not _round_trips(decimals, values[start : start + _BLOCK_VALUES], is_axis):
            if (decimals := decimals + 1) > _MAX_DECIMALS:
                return None
    return decimals


def _round_trips(decimals: int, values: np.ndarray, is_axis: bool) -> bool:
    float64_values, power = values.astype(np.float64, copy=False), 10.0**decimals
    integer_part = np.trunc(float64_values)
    rounded = integer_part + np.rint((float64_values - integer_part) * power) / power
    error = np.abs(rounded - float64_values)
    matches = error <= (_AXIS_TOLERANCE if is_axis else 0)
    if matches.all():
        return True
    if values.dtype == np.float32:
        tolerance = _FLOAT32_AXIS_TOLERANCE if is_axis else 1
        matches |= (rounded.astype(np.float32) == values) & (error <= tolerance)
    elif decimals:
        magnitude = np.abs(float64_values)
        matches |= (error <= magnitude * 1e-15) & (magnitude < _MAX_SCALED_VALUE / power)
    return bool(matches.all())


def format_numbers(values: np.ndarray, decimals: int | None) -> list[Bytes]:
    """Return (rows, width) bytes that spell `values` once stacked horizontally without their zero bytes."""
    magnitude = np.abs(values, dtype=np.float64)
    is_finite = np.isfinite(magnitude)
    all_finite = is_finite.all()
    if not all_finite:
        magnitude[~is_finite] = 0
    if decimals is None or magnitude.max() >= 2**53:
        return [_view_bytes(values.astype("S32"))]
    integer_part = magnitude.astype(np.int64)
    segments = []
    if values.dtype.kind == "f":
        fraction = np.rint((magnitude - integer_part) * 10.0**decimals).astype(np.int64)
        carry = fraction == 10**decimals
        integer_part += carry
        if decimals:
            fraction[carry] = 0
            segments = [
                np.full((len(values), 1), ord("."), np.uint8),
                _format_digits(fraction, decimals, padded=True),
            ]
    segments.insert(0, _format_digits(integer_part, len(str(integer_part.max())), padded=False))
    if (is_negative := values < 0).any():
        segments.insert(0, _view_bytes(is_negative * np.uint8(ord("-"))))
    if not all_finite:
        non_finite_text = np.zeros(len(values), "S4")
        non_finite_text[~is_finite] = values[~is_finite].astype("S4")
        segments = [*(segment * is_finite[:, None] for segment in segments), _view_bytes(non_finite_text)]
    return segments


def _format_digits(numbers: NDArray[np.int64], width: int, padded: bool) -> Bytes:
    groups = np.empty((len(numbers), -(-width // 4)), np.uint32)
    digit_table = _ZERO_PADDED_DIGITS if padded else _UNPADDED_DIGITS
    for index in range(groups.shape[1] - 1, 0, -1):
        quotient = numbers // 10_000
        group = numbers - quotient * 10_000
        groups[:, index] = (
            _ZERO_PADDED_DIGITS[group]
            if padded
            else np.where(quotient, _ZERO_PADDED_DIGITS[group], digit_table[group])
        )
        numbers, digit_table = quotient, _ZERO_PADDED_DIGITS if padded else _LEADING_DIGITS
    groups[:, 0] = digit_table[numbers]
    return groups.view(np.uint8)[:, -width:]


def _view_bytes(values: np.ndarray) -> Bytes:
    return values.view(np.uint8).reshape(len(values), -1)

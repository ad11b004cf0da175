"""The class table: the code, name and colour of each point class. It imports only the standard library."""

import colorsys
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

# Name and colour by code. Codes from 64 up are user-defined in LAS, so ASPRS does not name them.
CLASS_TABLE: dict[int, tuple[str, str | None]] = {
    0: ("never classified", "#b4b4b4"),
    1: ("other", "#5f7d9c"),
    2: ("ground", "#d9c7a0"),
    3: ("low vegetation", "#b5d37a"),
    4: ("medium vegetation", "#82b95a"),
    5: ("vegetation", "#47934a"),
    6: ("building", "#d4593f"),
    7: ("low noise", "#e040a0"),
    8: ("key point", None),
    9: ("water", "#4ba3e0"),
    10: ("rail", "#7a5c48"),
    11: ("road", "#77777d"),
    12: ("overlap", None),
    13: ("guard wire", "#c79be8"),
    14: ("wire", "#8338c9"),
    15: ("tower", "#33307a"),
    16: ("insulator", None),
    17: ("bridge deck", "#f0a830"),
    18: ("high noise", "#ff7ac8"),
    64: ("vehicle", "#1fb5b0"),
    65: ("pole", "#f2d024"),
}
ASPRS_NAMES = {code: name for code, (name, _) in CLASS_TABLE.items() if code < 64}
NEVER_CLASSIFIED, UNCLASSIFIED, GROUND_CODE, VEGETATION_CODE = 0, 1, 2, 5
LOWER_VEGETATION_CODES = (3, 4)
NOISE_CODES = (7, 18)
# A producer assigns these from evidence that the points lack, so they stay even if the model has that class.
PROTECTED_CLASSES = {code: ASPRS_NAMES[code] for code in (7, 9, 18)}
SHIPPED_CODES = (1, 2, 3, 4, 5, 6, 7, 9, 14, 15, 17, 18, 64, 65)  # every shipped model uses a subset


class HeightBand(NamedTuple):
    """Points of the class `parent` that lie less than `below` metres above the ground get `code`."""

    code: int
    name: str
    parent: int
    below: float


class PartClass(NamedTuple):
    """One output of a parts model."""

    category: str
    code: int  # as stored in files; categories may share codes


def find_ground_indices(classes: dict[int, str]) -> list[int]:
    """Return the indices of the ground classes in `classes`, matched by name, or else by LAS code."""
    pattern = re.compile(r"\b(ground|terrain|floor)\b", re.IGNORECASE)
    matches = [index for index, name in enumerate(classes.values()) if pattern.search(name)]
    return matches or [index for index, code in enumerate(classes) if code == GROUND_CODE]


def name_codes(codes: Collection[int], names: Mapping[int, str]) -> dict[int, str]:
    """Look up sorted `codes` in `names`. "vegetation" becomes "high vegetation" if 3 or 4 is present."""
    named = {code: names.get(code, f"class {code}") for code in sorted(codes)}
    if named.get(VEGETATION_CODE) == "vegetation" and any(code in named for code in LOWER_VEGETATION_CODES):
        named[VEGETATION_CODE] = "high vegetation"
    return named


def get_class_colour(code: int) -> tuple[float, float, float]:
    """Return RGB from 0 to 1. A `code` with no colour in the table gets a hue by golden-ratio steps."""
    if code in CLASS_TABLE and (colour := CLASS_TABLE[code][1]):
        red, green, blue = bytes.fromhex(colour[1:])
        return red / 255, green / 255, blue / 255
    return colorsys.hsv_to_rgb(code * 0.618034 % 1, 0.45 + 0.15 * (code % 3), 0.9 - 0.2 * (code % 2))

"""Options that supply or override a scan's units, CRS and column names."""

from dataclasses import dataclass

from lcpseg.errors import SettingsError

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "usft": 1200 / 3937}
DEGREES = "degrees"
SKIPPED_COLUMN = "-"


@dataclass(frozen=True)
class ReadOptions:
    """These change how a scan is read, and never the metadata of its labelled copy."""

    units: str | None = None  # one unit, or HORIZONTAL,VERTICAL; overrides `crs` and the file
    crs: str | None = None  # any input that pyproj accepts; overrides the file
    columns: str | None = None  # of text, such as x,y,z,intensity,-,classification
    keep_bytes: int = 500_000_000  # limit of the cache that saves decoding LAZ again when writing

    def __post_init__(self) -> None:
        units = self.unit_names
        if len(units) > 2 or not all(
            unit in METRES_PER_UNIT or (unit, axis) == (DEGREES, 0) for axis, unit in enumerate(units)
        ):
            raise SettingsError(
                f"--units {self.units} is not understood; give one of {', '.join(METRES_PER_UNIT)} or "
                f"{DEGREES}, or a horizontal and a vertical unit, as in {DEGREES},ft"
            )
        if self.crs is not None:
            _validate_crs(self.crs)
        if self.columns is not None:
            _validate_columns(self.columns, [name.lower() for name in self.column_names])
        if self.keep_bytes < 0:
            raise SettingsError(f"keep_bytes is {self.keep_bytes}; give 0 or more")

    @property
    def unit_names(self) -> list[str]:
        return [unit.lower() for unit in _split_items(self.units)]

    @property
    def column_names(self) -> list[str]:
        return _split_items(self.columns)


def _split_items(text: str | None) -> list[str]:
    return [] if text is None else [item.strip() for item in text.split(",")]


def _validate_crs(crs: str) -> None:
    import pyproj

    try:
        pyproj.CRS(crs)
    except pyproj.exceptions.CRSError as error:
        excerpt = " ".join(crs.split())[:80]
        raise SettingsError(f"--crs {excerpt} is not a known CRS; give a code such as EPSG:2154") from error


def _validate_columns(columns: str, names: list[str]) -> None:
    named = [name for name in names if name != SKIPPED_COLUMN]
    if not {"x", "y", "z"} <= set(named) or "" in named or len(set(named)) < len(named):
        raise SettingsError(
            f"--columns {columns} must name x, y and z, and no column twice; "
            f"write {SKIPPED_COLUMN} for a column to skip, as in {SKIPPED_COLUMN},x,y,z,intensity"
        )

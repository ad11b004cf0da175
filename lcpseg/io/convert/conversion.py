"""Select the converter for an output suffix."""

from lcpseg.errors import OutputError
from lcpseg.io.convert.converter import ConversionError
from lcpseg.io.convert.las import LasConverter
from lcpseg.io.convert.ply import PlyConverter
from lcpseg.io.convert.statistics import compute_statistics
from lcpseg.io.convert.text import TextConverter
from lcpseg.io.output import LAS_SUFFIXES, PLY_SUFFIXES, OutputPlan
from lcpseg.io.reader import Reader
from lcpseg.io.writer import ScanWriter


def create_converter(scan: Reader, suffix: str, plan: OutputPlan) -> ScanWriter:
    """Return the writer of `scan` in the format of `suffix`. The first call for a scan reads its points."""
    converter_class = (
        LasConverter if suffix in LAS_SUFFIXES else PlyConverter if suffix in PLY_SUFFIXES else TextConverter
    )
    try:
        if len(set(scan.field_names)) < len(scan.field_names):
            raise ConversionError("two of its fields have the same name; rename one of them")
        return converter_class(scan, compute_statistics(scan), suffix, plan).write
    except ConversionError as error:
        raise OutputError(f"{scan.path}: cannot be converted to {suffix!r}: {error}") from None

"""Stream the points of a scan, and write the same file again with labels."""

from lcpseg.io.formats import SCAN_SUFFIXES, open_scan
from lcpseg.io.output import OUTPUT_SUFFIXES, OutputPlan
from lcpseg.io.scan import Scan
from lcpseg.read_options import ReadOptions

__all__ = ["OUTPUT_SUFFIXES", "SCAN_SUFFIXES", "OutputPlan", "ReadOptions", "Scan", "open_scan"]

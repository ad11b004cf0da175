"""Map the stored class codes of a prediction and its ground truth to the codes that are scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lcpseg.classes import LOWER_VEGETATION_CODES, VEGETATION_CODE
from lcpseg.errors import SettingsError
from lcpseg.evaluation.metrics import PairCounts, find_unique_codes


@dataclass(frozen=True)
class EvaluateOptions:
    """Codes are mapped first, then ignored, and then vegetation is merged."""

    map_predicted: Mapping[int, int] = field(default_factory=dict)
    map_truth: Mapping[int, int] = field(default_factory=dict)
    ignore: Sequence[int] = (0,)  # true codes that mean "no label"
    merge_vegetation: bool | None = None  # count 3 and 4 as 5; default: if only one side has them
    truth_field: str | None = None  # default: the truth's NAME.labels sidecar, else its classification
    tolerance: float = 0.01  # the largest coordinate difference between matching points, in metres

    def __post_init__(self) -> None:
        if not self.tolerance >= 0:
            raise SettingsError(f"the tolerance must be 0 metres or more, not {self.tolerance}")


@dataclass(frozen=True)
class CodeMapper:
    options: EvaluateOptions
    merge_vegetation: bool

    def map_pair(self, true: int, predicted: int) -> tuple[int, int] | None:
        """Return the scored codes for the stored `true` and `predicted`, or None if `true` is ignored."""
        true = self.options.map_truth.get(true, true)
        if true in self.options.ignore:
            return None
        return self._merge_code(true), self._merge_code(self.options.map_predicted.get(predicted, predicted))

    def map_counts(self, stored_counts: PairCounts) -> Counter[tuple[int, int]]:
        counts: Counter[tuple[int, int]] = Counter()
        for codes, count in stored_counts.items():
            if pair := self.map_pair(*codes):
                counts[pair] += count
        return counts

    def compute_errors(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return 1 where `predicted` differs from `true`, 0 where it matches, and NaN where it is ignored."""
        (true_codes, rows), (codes, columns) = find_unique_codes(true), find_unique_codes(predicted)
        pairs = [[self.map_pair(true_code, code) for code in codes] for true_code in true_codes]
        table = [[pair[0] != pair[1] if pair else np.nan for pair in row] for row in pairs]
        return np.array(table, np.float32)[rows, columns]

    def _merge_code(self, code: int) -> int:
        return VEGETATION_CODE if self.merge_vegetation and code in LOWER_VEGETATION_CODES else code


def decide_vegetation_merge(
    options: EvaluateOptions, total: PairCounts, files: Sequence[PairCounts], names: Mapping[int, str]
) -> tuple[bool, list[str]]:
    """Return whether 3 and 4 count as 5, and notes on it. By default, only if `names` says vegetation."""
    default_name = names.get(VEGETATION_CODE, "")  # a model with one vegetation class does not name 3 and 4
    strata_names = (names.get(code, default_name) for code in (*LOWER_VEGETATION_CODES, VEGETATION_CODE))
    if options.merge_vegetation is not None or not all("vegetation" in name for name in strata_names):
        return bool(options.merge_vegetation), []
    map_counts = CodeMapper(options, False).map_counts
    if side := _find_stratified_side(map_counts(total)):
        remedy = "--split-vegetation scores them separately"
        return True, [f"Only the {side} splits vegetation by height, so 3 and 4 count as 5; {remedy}."]
    file_count = sum(bool(_find_stratified_side(map_counts(counts))) for counts in files)
    note = (
        f"In {file_count:,} of the files only one side splits vegetation by height; see --merge-vegetation."
    )
    return False, [note] if file_count else []


def _find_stratified_side(counts: PairCounts) -> str | None:
    """Return the side of `counts` that has low or medium vegetation, if the other has only code 5."""
    true_codes, predicted_codes = ({pair[side] for pair in counts} for side in (0, 1))
    strata_codes = set(LOWER_VEGETATION_CODES)
    for side, codes, other_codes in (
        ("prediction", predicted_codes, true_codes),
        ("truth", true_codes, predicted_codes),
    ):
        if codes & strata_codes and not other_codes & strata_codes and VEGETATION_CODE in other_codes:
            return side
    return None

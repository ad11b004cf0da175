"""Run a model on several views of one object, and average the scores."""

import copy

import numpy as np
import torch

from lcpseg.choices import OBJECT_VOTES, validate_choice
from lcpseg.errors import ScanError, SettingsError
from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.geometry.objects import NormalisedObject, build_objects_pyramid, normalise_object
from lcpseg.nn.constants import Constants, cache_constants
from lcpseg.nn.devices import choose_device, send_to_device, use_reduced_precision
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.objects.files import ObjectFile
from lcpseg.options import MAX_VOTES

SAMPLE_POINTS = {"shape": 1024, "parts": 4096}  # the maximum sampled from an object
MIN_POINTS = 16
MAX_ASPECT_RATIO = 2000  # height over width
SIZE_SPREADS = 2  # the training sizes span this many spreads in each direction
MAX_SIZE_FACTOR = 5.0  # a size this many times beyond that range is rejected
MAX_LOG_STRETCH = 0.1  # of each axis of a view
LABEL_SMOOTHING = 0.2  # the share of a training label that is spread over all classes


def prepare_object(xyz: np.ndarray, task: str, name: object) -> NormalisedObject:
    """Sample and normalise the finite points of `xyz`, which the result's `rows` index.

    `name` identifies the object in error messages.
    """
    finite = np.flatnonzero(np.isfinite(xyz).all(axis=1))
    if len(finite) and np.abs(xyz[finite, :2]).max() <= 360:
        *horizontal, height = np.ptp(xyz[finite], axis=0)
        if height > MAX_ASPECT_RATIO * max(horizontal) > 0:
            raise ScanError(f"{name}: its x and y look like degrees; give it in metres, or pass --crs")
    normalised = normalise_object(xyz[finite], SAMPLE_POINTS[task]) if len(finite) else None
    if normalised is None or len(normalised.rows) < MIN_POINTS:
        raise ScanError(
            f"{name}: has under {MIN_POINTS} distinct points, too few for an object; leave it out"
        )
    return normalised._replace(rows=finite[normalised.rows])


def validate_scale(normalised: NormalisedObject, settings: ModelSettings, name: object) -> None:
    """Reject an object far outside the training sizes in `settings`, as its units are likely wrong."""
    for _, centre, spread in settings.preprocessing.fields:
        if abs(np.log(normalised.radius) - centre) > SIZE_SPREADS * spread + np.log(MAX_SIZE_FACTOR):
            min_size, max_size = 2 * np.exp(centre + SIZE_SPREADS * spread * np.array([-1, 1]))
            raise ScanError(
                f"{name}: is {2 * normalised.radius:.3g} m across, but training objects were "
                f"{min_size:.3g} to {max_size:.3g} m; check its units, or pass --units"
            )


class ObjectClassifier:
    """A shape or parts model on its device. Threads may share it, while its weights do not change."""

    def __init__(self, model: Model, votes: int = OBJECT_VOTES, device: str | None = None) -> None:
        if model.settings.task == "scene":
            raise SettingsError(
                f"{model.name or 'the model'}: labels scans, not objects; "
                "use `lcpseg predict`, or train one with --task shape"
            )
        if not 1 <= votes <= MAX_VOTES:
            raise SettingsError(f"votes must be from 1 to {MAX_VOTES}, not {votes}")
        self.settings, self.votes, self.device = model.settings, votes, choose_device(device)
        on_cpu = self.device.type == "cpu"
        self.network = model.network if on_cpu else copy.deepcopy(model.network).to(self.device)
        self._constants: Constants = {}

    def validate_category(self, category: str | None) -> None:
        if category is not None and self.settings.task == "shape":
            raise SettingsError("a shape model finds the class by itself; drop --category")
        if category is not None:
            validate_choice("category", category, self.settings.categories)

    def infer_category(self, file: ObjectFile | None) -> str:
        """Return the model's only category, or the one that a directory of `file` is named after."""
        categories = self.settings.categories
        category = categories[0] if len(categories) == 1 else file and file.find_directory_name(categories)
        if not category:
            raise ScanError(
                f"{file.path if file else 'xyz'}: its category is not known; "
                f"pass --category, or keep it in a directory named one of {', '.join(categories)}"
            )
        return category

    def prepare_object(self, xyz: np.ndarray, name: object) -> NormalisedObject:
        validate_scale(normalised := prepare_object(xyz, self.settings.task, name), self.settings, name)
        return normalised

    def compute_accuracy(self, normalised: NormalisedObject, truth: str) -> float:
        return 100.0 * (next(iter(self.predict_probabilities(normalised))) == truth)

    def predict_probabilities(self, normalised: NormalisedObject) -> dict[str, float]:
        """Return each class's probability in descending order, with label smoothing removed."""
        smoothed = self._compute_mean_scores(normalised)[0].double().softmax(dim=0).numpy()
        excess = (smoothed - LABEL_SMOOTHING / len(smoothed)).clip(min=0)
        names = list(self.settings.classes.values())
        return {names[index]: float(excess[index] / excess.sum()) for index in np.argsort(-smoothed)}

    def predict_parts(self, normalised: NormalisedObject, category: str) -> np.ndarray:
        """Return the part code, among those of `category`, of each point of `normalised`."""
        indices = [index for index, part in enumerate(self.settings.parts) if part.category == category]
        codes = np.array(self.settings.get_part_codes(category), np.uint8)
        return codes[self._compute_mean_scores(normalised)[:, indices].argmax(dim=1).numpy()]

    def predict_all_parts(self, xyz: np.ndarray, normalised: NormalisedObject, category: str) -> np.ndarray:
        """Return, for each point of `xyz`, the part of its nearest sampled point, or 0 if not finite."""
        finite, codes = np.isfinite(xyz).all(axis=1), np.zeros(len(xyz), np.uint8)
        codes[finite] = self.predict_parts(normalised, category)[
            find_nearest_neighbours(xyz[normalised.rows], xyz[finite], 1).ravel()
        ]
        return codes

    @torch.no_grad()
    def _compute_mean_scores(self, normalised: NormalisedObject) -> torch.Tensor:
        """Return (1 or points, classes) logits. The views are seeded, so the result is deterministic."""
        rng, radii = np.random.default_rng(0), [normalised.radius] * self.votes
        stretches = np.exp(rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, (self.votes, 3))).astype(np.float32)
        views = [
            normalised.get_view(self.settings.posed, vote) * stretch for vote, stretch in enumerate(stretches)
        ]
        pyramid = build_objects_pyramid(views, radii, self.settings.preprocessing, rng)
        with cache_constants(self._constants), use_reduced_precision(self.device):
            scores = self.network(send_to_device(pyramid.map(torch.from_numpy), self.device))
        row_count = len(normalised.points) if self.settings.parts else 1
        return scores.float().unflatten(0, (-1, row_count)).mean(dim=0).cpu()

"""One filter's response at every point: of a scan through the Segmenter, and of an object in one pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError, SettingsError
from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.geometry.objects import build_objects_pyramid
from lcpseg.inference.decoding import LogitDecoder
from lcpseg.inference.inputs import list_input_fields
from lcpseg.inference.results import ResultColumn
from lcpseg.inference.scoring import PillarScorer
from lcpseg.inference.segmenter import Segmenter, SourceSpec
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.probe import GEOMETRY, Probe, list_layers
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.objects.voting import prepare_object
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress


def _resolve_filter(model: Model, layer: int | None, channel: int | None) -> tuple[int, int]:
    """Validate the 1-based `layer` and `channel` against `model`, and return them as indices."""
    layers, name = list_layers(model.network), model.name or "the model"
    if layer is None or not 1 <= layer <= len(layers):
        raise SettingsError(f"{name}: has layers 1 to {len(layers)}; give one of them as --layer")
    channel_count = layers[layer - 1].channels
    if channel is None or not 1 <= channel <= channel_count:
        raise SettingsError(
            f"{name}: layer {layer} has channels 1 to {channel_count}; give one of them as --channel"
        )
    return layer - 1, channel - 1


class _ResponseDecoder(LogitDecoder):
    """Passes the mean score through as the only extra field."""

    def __init__(self, settings: ModelSettings, options: PredictOptions) -> None:
        super().__init__(settings, options)
        self.extra_names = ["response"]

    def append_heights(self, scores: np.ndarray, points: np.ndarray) -> np.ndarray:
        return scores

    def decode_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(scores), np.uint8), scores


class ScanProbe:
    """Segments a scan with a network that outputs the response of `channel` in `layer` instead of logits."""

    def __init__(self, model: Model, layer: int | None, channel: int | None, options: PredictOptions) -> None:
        layer_index, channel_index = _resolve_filter(model, layer, channel)
        self._geometry_layers = [
            i for i, each in enumerate(list_layers(model.network)) if each.branch == GEOMETRY
        ]
        if layer_index in self._geometry_layers:
            model, layer_index = model.get_branch(colour=False), layer_index - self._geometry_layers[0]
        self.network, self.options = Probe(model.network, layer_index, channel_index), options
        model = replace(model, network=cast(Any, self.network), refiner=None)
        self._scorer = PillarScorer(model, options, _ResponseDecoder(model.settings, options))

    def list_chunk_fields(self, has_field: Callable[[str], bool]) -> list[str]:
        return list_input_fields(self._scorer.preprocessing, has_field)

    @contextmanager
    def compute_responses(
        self, chunks: Iterable[PointChunk], expected_count: int, name: str, progress: Progress
    ) -> Iterator[ResultColumn]:
        """Yield a response for each point in `chunks`, valid inside the block. Unscored points have NaN."""
        with closing(Segmenter(self._scorer, self.options)) as segmenter:
            source = segmenter.add_source(
                chunks, SourceSpec(name, expected_count, self._scorer.rules), progress
            )
            # Without colour a prediction falls back to the geometry branch, which lacks this layer.
            if self._scorer.is_fusion and source.point_counts and not source.has_colour:
                first, last = self._geometry_layers[0] + 1, self._geometry_layers[-1] + 1
                remedy = f"give a --layer from {first} to {last}"
                raise ScanError(f"{name}: has no colour, which this layer needs; {remedy}")
            list(segmenter.pop_completed(0, progress))
            assert source.labels
            yield source.labels.get_extra(0)


class ObjectProbe:
    """For a shape or parts model. It uses one view, since a filter may depend on the orientation."""

    def __init__(self, model: Model, layer: int | None, channel: int | None) -> None:
        self._settings = model.settings
        self.network = Probe(model.network, *_resolve_filter(model, layer, channel))

    @use_one_torch_thread()
    def compute_responses(self, xyz: np.ndarray, name: object) -> np.ndarray:
        """Run the network on a sample of the finite `xyz`. Return each point's nearest response."""
        prepared, rng = prepare_object(xyz, self._settings.task, name), np.random.default_rng(0)
        pyramid = build_objects_pyramid(
            [prepared.get_view(self._settings.posed, 0)], [prepared.radius], self._settings.preprocessing, rng
        )
        sample_responses = compute_summed_scores(self.network, pyramid.map(torch.from_numpy), 1).numpy()
        return sample_responses[find_nearest_neighbours(xyz[prepared.rows], xyz, 1).ravel(), 0]

"""Decide once per process whether the Triton kernels work on a device, by comparing them with torch."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from lcpseg.nn.constants import cache_constants
from lcpseg.nn.ops import Neighbourhoods

POINT_COUNT, CHANNEL_COUNT = 5000, 48  # more supports than programs, and several chunks
# Relative errors in the L2 norm. TF32 rounding changes a few ReLU signs and maxima, which affects only the
# gradients of parameters.
TOLERANCE, PARAMETER_TOLERANCE = 0.01, 0.1


@cache
def find_triton_error(
    layer_class: Callable[[int, int], torch.nn.Module],
    device: torch.device,
    dtype: torch.dtype,
    with_gradients: bool,
) -> str | None:
    """Why the kernels are unusable for features of `dtype`, or None if they match `layer_class.aggregate`."""
    try:
        errors = measure_errors(layer_class, device, dtype, with_gradients)
    except torch.OutOfMemoryError:
        raise  # transient, so not cached
    except Exception as error:  # triton is missing, or has no C compiler, or does not support the GPU
        return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    for name, value in errors.items():
        if not value <= (TOLERANCE if name in ("output", "features") else PARAMETER_TOLERANCE):
            return f"relative error of {value:.2g} in {name}"
    return None


def measure_errors(
    layer_class: Callable[[int, int], Any], device: torch.device, dtype: torch.dtype, with_gradients: bool
) -> dict[str, float]:
    """The relative error of the output and, by name, of each gradient."""
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(with_gradients),
        torch.autocast(device.type, enabled=False),
        cache_constants({}),
    ):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            layer = layer_class(CHANNEL_COUNT, 16).eval().to(device)
            features, d_output, *geometry = (tensor.to(device) for tensor in _generate_inputs())
        neighbourhoods = Neighbourhoods(*geometry)
        features = features.to(dtype).requires_grad_()
        inputs = {"features": features, "window": layer.window}
        inputs |= layer.assignment.named_parameters("assignment")

        def collect_results(output: Tensor) -> list[Tensor]:
            if not with_gradients:
                return [output]
            return [output.detach(), *torch.autograd.grad(output.float(), list(inputs.values()), d_output)]

        actual = collect_results(layer.aggregate_with_triton(features, neighbourhoods))
        expected = collect_results(layer.aggregate(features.float(), neighbourhoods))
    errors = map(compute_relative_error, actual, expected)
    return dict(zip(["output", *inputs], errors, strict=False))


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30)).item()


def _generate_inputs() -> tuple[Tensor, ...]:
    """Features, the output's gradient, positions, supports and neighbours, of which some are duplicates."""
    positions = 300 + 0.5 * torch.randn(POINT_COUNT, 3)
    neighbours = torch.randint(POINT_COUNT, (POINT_COUNT, 16), dtype=torch.int32)
    neighbours[::3, 9:] = neighbours[::3, :1]
    # Non-zero means keep the parameter gradients large relative to their rounding noise.
    features = torch.randn(POINT_COUNT, CHANNEL_COUNT) + 0.5
    d_output = torch.randn(POINT_COUNT, 16 * CHANNEL_COUNT) + 0.5
    return features, d_output, positions, positions, neighbours

"""The two baselines that exist only for the paper's tables."""

import numpy as np
import pytest
import torch
from benchmarks.paper_parts.rejection import sample_by_rejection
from benchmarks.paper_parts.unit_ball import use_unit_ball

from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.nn.lcp import LCP
from lcpseg.nn.ops import Neighbourhoods, plain_torch


@pytest.mark.parametrize("count", [0, 100, 200])
def test_rejection_always_selects_a_least_visited_point(count):
    rng = np.random.default_rng(0)
    points = rng.random((200, 3))
    selected, neighbours = sample_by_rejection(points, count, 16, rng)
    assert len(set(selected)) == count
    assert np.array_equal(neighbours, find_nearest_neighbours(points, points[selected], 16))
    visit_counts = np.zeros(len(points))
    for point, indices in zip(selected, neighbours, strict=True):
        assert visit_counts[point] == visit_counts.min()
        visit_counts[indices] += 1
        visit_counts[point] = np.inf


@pytest.fixture
def layer_and_inputs():
    torch.manual_seed(0)
    points = torch.rand(90, 3) ** 3 * 5  # of uneven density
    neighbours = torch.from_numpy(find_nearest_neighbours(points.numpy(), points[:37].numpy(), 16))
    neighbours[0] = 0  # an isolated point
    features = torch.randn(90, 16, requires_grad=True)
    return LCP(16, 32).eval(), features, Neighbourhoods(points, points[:37], neighbours)


def test_the_fused_unit_ball_equals_the_plain_one(layer_and_inputs):
    layer, features, neighbourhoods = layer_and_inputs

    def compute_outputs_and_gradients():
        outputs = layer(features, neighbourhoods)
        return outputs, torch.autograd.grad(outputs.square().mean(), [features, *layer.parameters()])

    with use_unit_ball():
        fused = compute_outputs_and_gradients()
        with plain_torch():
            plain = compute_outputs_and_gradients()
    assert "Fused" in fused[0].grad_fn.name()
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=1e-3)


def test_the_unit_ball_is_the_layer_with_a_flat_window_and_each_neighbourhood_its_own_radius(
    layer_and_inputs,
):
    layer, features, neighbourhoods = layer_and_inputs
    with use_unit_ball():
        outputs = layer(features, neighbourhoods)
    layer.window.data[0] = 0
    for row, offsets in enumerate(neighbourhoods.compute_offsets()):
        layer.radius.fill_(offsets.norm(dim=1).max() or 1)
        single_support = Neighbourhoods(
            neighbourhoods.positions, neighbourhoods.supports[row, None], neighbourhoods.neighbours[row, None]
        )
        with plain_torch():
            torch.testing.assert_close(
                outputs[row, None], layer(features, single_support), rtol=1e-3, atol=1e-3
            )

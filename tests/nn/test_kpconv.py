import numpy as np
import pytest
import torch

from lcpseg.nn.kpconv import KPConv, collect_penalties, compute_kernel_points
from lcpseg.nn.ops import Neighbourhoods

VOXEL, SIGMA = 0.3, 1.2 * 0.3


def create_example(deformable, dtype=torch.float32):
    """Ball neighbourhoods of unequal sizes, padded with the first entry."""
    torch.manual_seed(0)
    layer = KPConv(16, 32, VOXEL, deformable).to(dtype).eval()
    with torch.no_grad():
        norm = layer.kernel.norm
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.uniform_(0.5, 1.5)
        for parameter in layer.offsets.parameters() if deformable else ():
            parameter.normal_(std=0.8)
    positions = torch.rand(70, 3, dtype=dtype) * 2
    positions[0] = 9  # alone
    distances, permutation = torch.cdist(positions[:25], positions).sort(dim=1)
    within = distances[:, :32] < 2.5 * VOXEL
    lists = torch.where(within, permutation[:, :32], permutation[:, :1]).int()
    balls = [row[inside].numpy() for row, inside in zip(lists, within, strict=True)]
    return layer, torch.randn(70, 16, dtype=dtype), Neighbourhoods(positions, positions[:25], lists), balls


def compute_reference(layer, features, neighbourhoods, balls):
    """One support at a time, in float64 metres: outputs, fitting loss, repulsion loss and mean offset."""
    p = {name: tensor.double().numpy() for name, tensor in layer.state_dict().items()}
    features, positions = features.double().numpy(), neighbourhoods.positions.double().numpy()
    outputs, fit, repulsion, moved = [], [], [], []

    def compute_distances(a, b):
        return np.linalg.norm(a[:, None] - b, axis=2)

    def convolve(weight, points, offsets, ball):
        influence = np.maximum(0, 1 - compute_distances(points, offsets) / SIGMA)
        return sum(w @ (h @ features[ball]) for w, h in zip(np.hsplit(weight, 15), influence, strict=True))

    for support, ball in zip(neighbourhoods.supports.double().numpy(), balls, strict=True):
        offsets, points = positions[ball] - support, SIGMA * p["points"]
        if "offsets.weight" in p:
            moves = 0.1 * (convolve(p["offsets.weight"], points, offsets, ball) + p["offsets.bias"])[:45]
            points = points + SIGMA * moves.reshape(15, 3)
            moved.append(np.abs(moves).mean())
        fit.append(compute_distances(points, offsets).min(axis=1) ** 2 / SIGMA**2)
        apart = compute_distances(points, points)[~np.eye(15, dtype=bool)] / SIGMA
        repulsion.append(np.sum(np.maximum(0, 1.2 - apart) ** 2) / 15)
        out = convolve(p["kernel.weight"], points, offsets, ball)
        out = (out - p["kernel.norm.running_mean"]) / np.sqrt(p["kernel.norm.running_var"] + 1e-5)
        outputs.append(np.maximum(out * p["kernel.norm.weight"] + p["kernel.norm.bias"], 0))
    return np.array(outputs), np.mean(fit), np.mean(repulsion), np.mean(moved or [0])


@pytest.mark.parametrize("deformable", [False, True])
def test_layer_and_its_losses_match_the_formulas(deformable):
    layer, features, neighbourhoods, balls = create_example(deformable)
    expected, fit, repulsion, moved = compute_reference(layer, features, neighbourhoods, balls)
    with collect_penalties() as penalties:
        outputs = layer(features, neighbourhoods)
    np.testing.assert_allclose(outputs.detach(), expected, rtol=1e-3, atol=1e-3)
    assert expected.std(axis=0).mean() > 0.05
    if deformable:
        assert min(moved, repulsion) > 0.05
    assert [term.item() for term in penalties] == pytest.approx([2 * fit + repulsion] * deformable, rel=1e-4)


def test_a_deformable_layer_starts_rigid_and_its_offsets_learn():
    rigid, features, neighbourhoods, _ = create_example(False)
    layer = KPConv(16, 32, VOXEL, deformable=True).eval()
    layer.load_state_dict(rigid.state_dict(), strict=False)
    torch.testing.assert_close(layer(features, neighbourhoods), rigid(features, neighbourhoods))
    with collect_penalties() as penalties:
        outputs = layer(features, neighbourhoods)
    for objective in (outputs.sum(), *penalties):
        (gradient,) = torch.autograd.grad(objective, layer.offsets.weight, retain_graph=True)
        assert gradient.isfinite().all()
        assert gradient[:45].abs().sum(dim=1).min() > 0


def test_gradients_match_finite_differences():
    layer, features, neighbourhoods, _ = create_example(True, torch.float64)
    assert torch.autograd.gradcheck(
        lambda f: layer(f, neighbourhoods), [features.requires_grad_()], fast_mode=True
    )


def test_kernel_points_are_a_centre_two_poles_and_two_rings():
    centre, *outer = points = compute_kernel_points()
    radii = 0.66 * np.sort(np.linalg.norm(outer, axis=1))
    assert centre.tolist() == [0, 0, 0]
    np.testing.assert_allclose(radii, [0.654] * 2 + [0.661] * 12, atol=0.002)
    gaps = 0.66 * np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(15, 1)]
    assert gaps.min() == pytest.approx(0.59, abs=0.01)


def test_each_layer_rotates_the_kernel_about_the_vertical():
    torch.manual_seed(0)
    first, second = (SIGMA * KPConv(1, 1, VOXEL).points.numpy() for _ in range(2))
    assert np.linalg.norm(first[1:], axis=1).mean() == pytest.approx(1.65 * VOXEL, rel=0.02)
    assert np.abs(first - second)[:, 2].max() < 0.15 * VOXEL < np.abs(first - second)[:, :2].mean()

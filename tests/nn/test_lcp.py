import numpy as np
import pytest
import torch
from torch.func import functional_call

from lcpseg.geometry.neighbours import find_nearest_neighbours
from lcpseg.nn.lcp import LCP
from lcpseg.nn.ops import Neighbourhoods, dense, max_pool, plain_torch


def find_neighbourhoods(positions, supports):
    found = find_nearest_neighbours(positions.numpy(), supports.numpy(), 16)
    return Neighbourhoods(positions, supports, torch.from_numpy(found))


def create_example(inputs=16, outputs=32, points=90, supports=37, dtype=torch.float32):
    torch.manual_seed(0)
    layer = LCP(inputs, outputs).to(dtype).eval()
    with torch.no_grad():
        layer.radius.fill_(1.7)
        layer.window.copy_(torch.tensor([1.9, 0.6]))
        norm = layer.kernel.norm
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.uniform_(0.5, 1.5)
    positions = torch.rand(points, 3, dtype=dtype) * 4
    return (
        layer,
        torch.randn(points, inputs, dtype=dtype),
        find_neighbourhoods(positions, positions[:supports]),
    )


def compute_reference(layer, features, neighbourhoods):
    """One support at a time, in float64."""
    p = {name: tensor.double().numpy() for name, tensor in layer.state_dict().items()}
    features, positions = features.double().numpy(), neighbourhoods.positions.double().numpy()
    (alpha, beta), outputs = p["window"], []
    for support, indices in zip(
        neighbourhoods.supports.double().numpy(), neighbourhoods.neighbours.numpy(), strict=True
    ):
        u = (positions[indices] - support) / p["radius"]
        s = 1 / (1 + np.exp(-(beta - alpha * np.linalg.norm(u, axis=1))))
        w = (16 * s / (s.sum() + 1e-6))[:, None]
        a = np.maximum(u @ p["assignment.0.weight"].T + p["assignment.0.bias"], 0)
        m1 = np.tile((w * a).max(axis=0), (16, 1))
        b = np.maximum(np.hstack([a, m1]) @ p["assignment.1.weight"].T + p["assignment.1.bias"], 0)
        m2 = np.tile((w * b).max(axis=0), (16, 1))
        assignment = w * np.maximum(
            np.hstack([b, m2]) @ p["assignment.2.weight"].T + p["assignment.2.bias"], 0
        )
        out = p["kernel.weight"] @ (assignment.T @ features[indices]).ravel()
        out = (out - p["kernel.norm.running_mean"]) / np.sqrt(p["kernel.norm.running_var"] + 1e-5)
        outputs.append(np.maximum(out * p["kernel.norm.weight"] + p["kernel.norm.bias"], 0))
    return np.array(outputs)


@pytest.fixture(params=["fused", "plain"])
def each_code_path(request):
    if request.param == "fused":
        yield
    else:
        with plain_torch():
            yield


@pytest.mark.usefixtures("each_code_path")
@pytest.mark.parametrize("sizes", [(16, 32, 90, 37), (48, 16, 40, 1), (32, 48, 5, 5), (3, 7, 30, 30)])
def test_layer_matches_the_formulas(sizes):
    layer, features, neighbourhoods = create_example(*sizes)
    expected = compute_reference(layer, features, neighbourhoods)
    assert expected.max() > 1
    np.testing.assert_allclose(layer(features, neighbourhoods).detach(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("each_code_path")
def test_point_order_and_translation_change_nothing():
    layer, features, neighbourhoods = create_example()
    expected = layer(features, neighbourhoods)
    permutation, shift = torch.randperm(len(features)), torch.tensor([31.0, -12.0, 7.0])
    moved = find_neighbourhoods(
        neighbourhoods.positions[permutation] + shift, neighbourhoods.supports + shift
    )
    moved = moved._replace(neighbours=moved.neighbours[:, torch.randperm(16)])
    torch.testing.assert_close(layer(features[permutation], moved), expected, rtol=1e-3, atol=1e-3)


def test_radius_follows_the_neighbourhoods_only_in_training():
    layer, features, neighbourhoods = create_example()
    layer(features, neighbourhoods)
    assert layer.radius.item() == pytest.approx(1.7)
    layer.train()(features, neighbourhoods)
    farthest = (
        (neighbourhoods.positions[neighbourhoods.neighbours[:, -1]] - neighbourhoods.supports)
        .norm(dim=1)
        .mean()
    )
    assert layer.radius.item() == pytest.approx(0.9 * 1.7 + 0.1 * farthest.item())


def compute_gradients(function, inputs):
    outputs = function(*inputs)
    weights = torch.randn(outputs.shape, dtype=outputs.dtype, generator=torch.Generator().manual_seed(1))
    return outputs, torch.autograd.grad(outputs, inputs, weights)


def check_backward(function, inputs):
    """Against finite differences, and against autograd on the torch definition."""
    inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    fused = compute_gradients(function, inputs)
    assert "Fused" in fused[0].grad_fn.name()
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    with plain_torch():
        torch.testing.assert_close(fused, compute_gradients(function, inputs), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("sizes", [(16, 16, 60, 37), (48, 32, 9, 9)])
def test_fused_lcp_backward(sizes):
    layer, features, neighbourhoods = create_example(*sizes, dtype=torch.float64)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def run(features, *parameters):
        return functional_call(layer, dict(zip(names, parameters, strict=True)), (features, neighbourhoods))

    check_backward(run, [features, *parameters])


@pytest.mark.parametrize(("indexed", "relu"), [(False, True), (True, True), (False, False)])
def test_fused_dense_backward(indexed, relu):
    torch.manual_seed(0)
    rows = torch.randint(9, (131,), dtype=torch.int32) if indexed else None
    inputs = [
        torch.randn(131, 32),
        torch.randn(48, 32),
        torch.randn(48),
        torch.randn(9 if indexed else 131, 48),
    ]
    check_backward(lambda *tensors: dense(*tensors, rows, relu), inputs)


def test_fused_pool_backward():
    _, features, neighbourhoods = create_example(
        inputs=32, points=12, supports=12
    )  # lists padded with repeats
    check_backward(lambda features: max_pool(features, neighbourhoods.neighbours), [features])

import numpy as np
import pytest
import torch
from nn.test_lcp import compute_reference

from lcpseg.geometry.preprocessing import InputField, NeighbourhoodSpec, Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.network import FusionModule
from lcpseg.nn.ops import Neighbourhoods
from lcpseg.training.transfer import add_inputs

PREPROCESSING = Preprocessing(
    0.5, (NeighbourhoodSpec(),) * 3, fields=(InputField("intensity", 0, 1),), colour="required"
)


def create_example(stem="linear"):
    """A model, and one cloud as its colour branch and its geometry branch see it."""
    torch.manual_seed(0)
    architecture = Architecture("fusion", stem, (32, 32, 32), (1, 1, 1), (0, 0))
    model = Model.build_untrained(ModelSettings({1: "a", 2: "b", 3: "c"}, PREPROCESSING, architecture))
    rng = np.random.default_rng(0)
    points, attributes = 3 * rng.random((150, 3), np.float32), rng.random((150, 5), np.float32)
    pyramids = []
    for colour in (True, False):
        preprocessing = model.get_branch(colour).settings.preprocessing
        cloud = Cloud(points, np.zeros(150, np.uint8), attributes[:, : preprocessing.attributes], points[:0])
        pyramids.append(build_pyramid(cloud, preprocessing, rng).map(torch.from_numpy))
    return model.network, *pyramids


@torch.no_grad()
def test_fusion_matches_its_formula():
    network, coloured, grey = create_example()
    module, finest = network.fusion, coloured.levels[0]
    module.scores.reset_parameters()
    colour_features, colour_scores = network.colour.compute_outputs(coloured)
    grey_features, grey_scores = network.geometry.compute_outputs(grey)
    neighbourhoods = Neighbourhoods(finest.positions, finest.positions, finest.neighbours)
    hidden = compute_reference(
        module.first, torch.cat([colour_features, grey_features], dim=1), neighbourhoods
    )
    fused = compute_reference(module.second, torch.from_numpy(hidden), neighbourhoods)
    joined = np.hstack([colour_scores, grey_scores, fused[finest.parent_of_finer]])
    expected = joined @ module.scores.weight.double().numpy().T + module.scores.bias.numpy()
    assert fused.max() > 1
    np.testing.assert_allclose(network(coloured), expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max())


def test_fusion_starts_as_the_mean_of_its_branches_which_stay_frozen():
    network, coloured, grey = create_example()
    scores = network(coloured)
    torch.testing.assert_close(scores, (network.colour(coloured) + network.geometry(grey)) / 2)
    scores.sum().backward()
    with_gradient = {name for name, parameter in network.named_parameters() if parameter.grad is not None}
    assert with_gradient == {f"fusion.{name}" for name, _ in network.fusion.named_parameters()}


@pytest.mark.parametrize("stem", ["linear", "convolution"])
def test_the_colour_branch_can_start_as_the_geometry_branch(stem):
    network, coloured, grey = create_example(stem)
    add_inputs(network.colour, network.geometry)
    expected = network.geometry(grey)
    torch.testing.assert_close(network.colour(coloured), expected, rtol=1e-3, atol=1e-3)


def test_the_module_has_the_published_size():
    module = FusionModule(64, 10)
    assert round(sum(parameter.numel() for parameter in module.parameters()) / 1e6, 2) == 0.27

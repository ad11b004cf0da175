from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from evaluation.scans import CORNER, get_error_line, positions, run, write
from matplotlib.image import imread

import lcpseg
from lcpseg.chunks import PointChunk
from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.geometry.objects import build_objects_pyramid
from lcpseg.geometry.preprocessing import OBJECT_GEOMETRY, Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.kpconv import KPConv
from lcpseg.nn.lcp import LCP
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.probe import Probe, list_layers
from lcpseg.objects.voting import prepare_object
from lcpseg.plotting import filters, object_figure
from lcpseg.plotting.layers import DistanceWeighting
from lcpseg.plotting.responses import ScanProbe
from lcpseg.progress import SILENT
from lcpseg.shipped import find_model

SMALL = Architecture(widths=(32, 32, 64), encoder_blocks=(1, 1, 1), decoder_blocks=(1, 1))  # 7 layers


def build_model(network="lcp", task="scene", stem="linear"):
    torch.manual_seed(0)
    architecture = replace(SMALL, network=network, stem=stem)
    steps = Preprocessing(
        neighbourhoods=architecture.get_neighbourhoods(), colour="optional" if network == "fusion" else "none"
    )
    if task != "scene":
        steps = replace(steps, voxel=0.08, geometry=OBJECT_GEOMETRY)
    parts = (("pole", 1), ("pole", 2)) * (task == "parts")
    return Model.build_untrained(ModelSettings({1: "a", 2: "b"}, steps, architecture, task=task, parts=parts))


def record_outputs(network, pyramid):
    """Each convolution and its output, as they run."""
    seen = []
    convolutions = [module for module in network.modules() if isinstance(module, LCP | KPConv)]
    hooks = [
        each.register_forward_hook(lambda layer, _, out: seen.append((layer, out))) for each in convolutions
    ]
    with torch.no_grad():
        network(pyramid.map(torch.from_numpy))
    for hook in hooks:
        hook.remove()
    return seen


def read_coloured_points(source, layer, channel, model):
    colours = lcpseg.ColourOptions(model=model, layer=layer, channel=channel)
    with filters.open_responses(Path(source), colours, None, SILENT) as cloud:
        return ScalarCloud.concatenate(list(cloud.read_batches(SILENT)))


def sample_pole():
    return np.random.default_rng(0).uniform(0, [0.4, 0.3, 8], (3000, 3)).round(3) + CORNER


@pytest.mark.parametrize(
    ("network", "stem"), [("lcp", "convolution"), ("kpconv", "linear"), ("fusion", "linear")]
)
def test_a_response_is_the_output_on_the_voxel_of_layers_counted_as_they_run(network, stem):
    model, rng = build_model(network, stem=stem), np.random.default_rng(0)
    steps, xyz = model.settings.preprocessing, rng.uniform(0, [12, 12, 3], (1500, 3)).astype(np.float32)
    attributes = rng.random((len(xyz), steps.attributes), np.float32)
    pyramid = build_pyramid(Cloud(xyz, np.zeros(len(xyz), np.uint8), attributes, xyz[:0]), steps, rng)
    seen, layers = record_outputs(model.network, pyramid), list_layers(model.network)
    assert [layer.convolution for layer in layers] == [convolution for convolution, _ in seen]
    for index, (layer, (_, output)) in enumerate(zip(layers, seen, strict=True)):
        assert output.shape == (len(pyramid.levels[layer.level].positions), layer.channels)
        side, channel = steps.voxel * 2**layer.level, int(output.std(dim=0).argmax())
        rows = {tuple(cell): row for row, cell in enumerate(pyramid.levels[layer.level].positions // side)}
        expected = output[[rows[tuple(cell)] for cell in xyz // side], channel]
        with torch.no_grad():
            response = Probe(model.network, index, channel)(pyramid.map(torch.from_numpy))
        assert expected.std() > 0 and torch.equal(response[:, 0], expected)


def test_pillars_leave_no_seams(village):
    model, chunk = build_model(), PointChunk(*np.ascontiguousarray(village.xyz.T))

    def responses(pillar, overlap):
        probe = ScanProbe(model, 3, 2, lcpseg.PredictOptions(pillar, overlap, device="cpu", threads=1))
        with probe.compute_responses([chunk], len(chunk), "village", SILENT) as column:
            return column[:]

    whole, tiled = responses(2400, 0), responses(57.6, 19.2)
    assert whole.std() > 0.01
    assert np.mean(abs(tiled - whole) < 0.02 * whole.std()) > 0.99


def test_tiles_respond_as_the_whole_scan_does_and_noise_has_no_value():
    build_model().save(Path("site.safetensors"))
    xyz, codes = positions(4000), np.repeat([1, 7], [3990, 10])
    write("whole.laz", codes, xyz)
    west = xyz[:, 0] < CORNER[0] + 25
    write("tiles/a.laz", codes[west], xyz[west])
    write("tiles/b.laz", codes[~west], xyz[~west])
    whole, tiled = (
        read_coloured_points(source, 3, 2, "site.safetensors") for source in ("whole.laz", "tiles")
    )
    assert np.array_equal(np.isnan(whole.values), codes == 7) and np.nanstd(whole.values) > 0.01
    np.testing.assert_allclose(tiled.values, np.r_[whole.values[west], whole.values[~west]], atol=1e-4)


def test_without_colour_a_fusion_model_shows_its_geometry_branch():
    fusion = build_model("fusion")
    fusion.save(Path("fusion.safetensors"))
    fusion.get_branch(colour=False).save(Path("grey.safetensors"))
    expected = read_coloured_points("out.laz", 3, 2, "grey.safetensors").values
    assert expected.std() > 0
    np.testing.assert_array_equal(
        read_coloured_points("out.laz", 7 + 3, 2, "fusion.safetensors").values, expected
    )
    for layer in (7, 15):
        arguments = f"render out.laz --model fusion.safetensors --layer {layer} --channel 1"
        assert "has no colour, which this layer needs; give a --layer from 8 to 14" in get_error_line(
            *arguments.split()
        )

    colours = np.random.default_rng(0).integers(0, 256, (500, 3))
    np.savetxt("rgb.txt", np.c_[positions(500), colours], "%.3f", header="x y z red green blue", comments="")
    assert read_coloured_points("rgb.txt", 16, 2, "fusion.safetensors").values.std() > 0


@pytest.mark.parametrize("task", ["shape", "parts"])
def test_an_object_is_drawn_whole_with_its_responses(task, monkeypatch):
    model, figures = build_model(task=task), []
    model.save(Path("poles.safetensors"))
    write("pole.laz", np.ones(3000, np.uint8), sample_pole())
    points = read_coloured_points("pole.laz", 1, 2, "poles.safetensors")
    body = prepare_object(points.xyz, task, "pole")
    pyramid = build_objects_pyramid(
        [body.points], [body.radius], model.settings.preprocessing, np.random.default_rng(0)
    )
    expected = record_outputs(model.network, pyramid)[0][1].numpy()[pyramid.levels[0].parent_of_finer, 1]
    assert expected.std() > 0
    np.testing.assert_allclose(points.values[body.rows], expected, atol=1e-5)

    monkeypatch.setattr(object_figure, "save_figure", lambda figure, *_: figures.append(figure))
    arguments = ["render", "pole.laz", "--model", "poles.safetensors", "--layer", "1", "--channel", "2"]
    assert run(*arguments, "--size", "400").exit_code == 0
    elevation = figures[0].axes[0]
    assert len(elevation.collections[0].get_offsets()) == 3000 and 8 < np.ptp(elevation.get_ylim()) < 9
    assert elevation.bbox.height / elevation.bbox.width == pytest.approx(
        np.ptp(elevation.get_ylim()) / np.ptp(elevation.get_xlim())
    )
    assert "layer 1, channel 2" in [text.get_text() for text in figures[0].texts]
    assert "drawn whole" in get_error_line(*arguments, "--strip", "1", status=2)


def test_a_constant_channel_is_reported_with_varying_ones():
    model = build_model()
    bias = list_layers(model.network)[0].convolution.kernel.norm.bias.data
    bias[:] = -1e4
    bias[4] = 0
    model.save(Path("site.safetensors"))
    arguments = "render out.laz --model site.safetensors --layer 1 --size 300 --overwrite --channel".split()  # noqa: SIM905
    assert "is the same nearly everywhere; those that vary most here are 5\n" in run(*arguments, 1).stderr
    bias[4] = 10
    model.save(Path("site.safetensors"))
    assert "everywhere" not in run(*arguments, 5).stderr
    red, _, blue = imread("out.png")[..., :3].T[:, :220]  # left of the legend
    assert (red - blue).max() > 0.3 and (blue - red).max() > 0.2


@pytest.mark.parametrize(("task", "unit"), [("scene", "metres"), ("shape", "object radii")])
def test_a_model_is_drawn_from_its_own_numbers(task, unit, monkeypatch):
    model, drawn = build_model(task=task), []
    model.network.down[0].convolution.radius.fill_(2.5)
    model.network.down[0].convolution.window.data = torch.tensor([3.0, -1.0])
    model.save(Path("site.safetensors"))
    monkeypatch.setattr(filters, "draw_layers", lambda *arguments: drawn.extend(arguments))
    assert lcpseg.render("site.safetensors") == Path("site.png")
    assert drawn[0][1] == ("encoder", 16, 2.5, DistanceWeighting(3, -1)) and drawn[1] == unit
    assert len(drawn[0]) == (7 if task == "scene" else 5)


def test_the_curves_are_the_layers_weights():
    assert DistanceWeighting() == tuple(LCP(16, 16).window.tolist())
    distances = np.linspace(0, 2, 9)
    weights = torch.sigmoid(torch.tensor(-1 - 3 * distances)).numpy()
    np.testing.assert_allclose(
        DistanceWeighting(alpha=3, beta=-1).compute_weights(distances), weights / weights[0]
    )


def test_a_shipped_model_is_drawn_in_the_working_directory_unless_a_directory_has_its_name():
    Path("airborne.png").write_text("mine")
    assert run("render", "airborne", "--size", "400x300", "--overwrite").exit_code == 0
    assert imread("airborne.png").shape[:2] == (300, 400)
    assert get_error_line("render", find_model("airborne")).count("airborne.png: already exists") == 1
    write("street/a.laz", [2] * 50)
    assert "street/a.laz" in get_error_line("render", "street", "--by", "confidence").replace("\\", "/")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("out.laz --model lcp.safetensors --layer 8 --channel 1", 2, "has layers 1 to 7"),
        ("out.laz --model lcp.safetensors --layer 0 --channel 1", 2, "has layers 1 to 7"),
        ("out.laz --model lcp.safetensors --layer 5 --channel 33", 2, "layer 5 has channels 1 to 32"),
        ("out.laz --model lcp.safetensors --layer 1", 2, "layer 1 has channels 1 to 16"),
        ("out.laz --channel 1", 2, "airborne: has layers 1 to"),
        ("out.laz --layer 1 --channel 1 --by z", 2, "leave out --by"),
        ("lcp.safetensors --layer 1 --channel 1", 2, "give the scan"),
        ("kpconv.safetensors", 1, "learns no radius"),
        ("absent.safetensors", 1, "no such model"),
    ],
)
def test_invalid_arguments_give_one_line_and_no_image(arguments, status, message):
    for network in ("lcp", "kpconv"):
        if network in arguments:
            build_model(network).save(Path(f"{network}.safetensors"))
    assert message in get_error_line("render", *arguments.split(), status=status)
    assert not list(Path().glob("*.png"))

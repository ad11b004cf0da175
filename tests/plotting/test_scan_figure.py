import math
import tracemalloc

import numpy as np
import pytest
from matplotlib.image import imread

from lcpseg.classes import get_class_colour
from lcpseg.errors import OutputError
from lcpseg.evaluation import sampling
from lcpseg.evaluation.sampling import ReservoirSampler, ScalarCloud, estimate_covered_area
from lcpseg.plotting import raster
from lcpseg.plotting.colouring import ClassColouring, ErrorColouring, GradientColouring
from lcpseg.plotting.footprint import Footprint, ProfileStrip, choose_profile_line
from lcpseg.plotting.scan_figure import draw_scan

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def scans():
    """Overrides the autouse fixture, so that `tmp_path` starts empty."""


NAMES = {2: "ground", 6: "building"}
CORNER = np.array([650_000, 6_800_000, 120])


def build_cloud(xyz, values):
    return ScalarCloud(*np.reshape(xyz, (-1, 3)).T, np.asarray(values))


@pytest.fixture(scope="module")
def barn():
    """A 40 m field on a national grid. In its north-west is a gabled roof, with ground points beneath."""
    x, y = np.random.default_rng(0).uniform(0, 40, (2, 20_000))
    roof = (abs(x - 10) < 8) & (abs(y - 31) < 7) & (np.arange(len(x)) % 5 > 0)
    xyz = np.column_stack([x, y, np.where(roof, 10 - 0.7 * abs(x - 10), 0)])
    return build_cloud(xyz + CORNER, np.where(roof, 6, 2).astype(np.uint8))


def find_pixels(image, colour):
    """Where the image has a colour, or that of a class, at any brightness."""
    colour = np.array(get_class_colour(colour) if isinstance(colour, int) else colour)
    return abs(image / image.sum(axis=2, keepdims=True).clip(1e-6) - colour / colour.sum()).max(axis=2) < 0.01


def render_pixels(tmp_path, batches, colouring=None, size=(600, None), **settings):
    draw_scan(
        lambda: batches, colouring or ClassColouring(NAMES), tmp_path / "image.png", size=size, **settings
    )
    assert [file.name for file in tmp_path.iterdir()] == ["image.png"]
    return imread(tmp_path / "image.png")[..., :3]


@pytest.mark.parametrize("outliers", [[], [[0, 0, 0], [650_020, 6_800_020, 9000], [np.nan, 0, 0]]])
def test_the_top_view_shows_the_top_point_north_up_and_shaded(tmp_path, barn, outliers):
    image = render_pixels(tmp_path, [barn, build_cloud(outliers, np.full(len(outliers), 2, np.uint8))])[:460]
    roof, ground = find_pixels(image, 6), find_pixels(image, 2)
    assert roof.sum() / (roof.sum() + ground.sum()) == pytest.approx(16 * 14 / 40**2, abs=0.025)
    assert (np.median(np.argwhere(roof), axis=0) < np.median(np.argwhere(ground), axis=0)).all()
    west = np.nonzero(roof)[1] < np.median(np.nonzero(roof)[1])
    assert image[roof][west].mean() > 1.2 * image[roof][~west].mean()


def test_points_that_are_left_out_are_counted(tmp_path, barn):
    outliers = build_cloud([[0, 0, 0], [np.inf, 0, 0], [0, 1e300, 0]], np.full(3, 2, np.uint8))
    assert (
        draw_scan(lambda: [barn, outliers], ClassColouring({}), tmp_path / "image.png", size=(200, None)) == 3
    )


def test_batches_bands_and_a_second_reading_change_nothing(tmp_path, barn, monkeypatch):
    whole = render_pixels(tmp_path, [barn])
    monkeypatch.setattr(sampling, "MAX_CACHE_BYTES", 100_000)
    monkeypatch.setattr(raster, "_BAND_PIXELS", 1)
    batched = render_pixels(tmp_path, [barn[start : start + 3000] for start in range(0, len(barn), 3000)])
    assert (abs(whole - batched).max(axis=2) > 0.02).mean() < 0.0005  # kept points are rounded to float32


def test_memory_does_not_follow_the_scan(barn, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_CACHE_BYTES", 1_000_000)
    passes, sample = sampling.TwoPassReader(lambda: [barn] * 100), ReservoirSampler(10_000)
    tracemalloc.start()
    for batch in passes.read_first_pass():
        sample.add_points(batch)
    assert sum(map(len, passes.read_second_pass())) == sample.added_count == 2_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6_000_000


@pytest.mark.parametrize("size", [(777, 333), (301, 900)])
def test_a_image_has_the_size_that_is_asked_for(tmp_path, barn, size):
    image = render_pixels(tmp_path, [barn], size=size)
    assert image.shape[1::-1] == size
    assert find_pixels(image, 6).sum() > 500


@pytest.mark.parametrize("xyz", [[], [[5, 5, 5]], [[1, 1, 0], [1, 1, 30]], [[0, 0, 0], [0, 900, 0]]])
def test_scans_without_area_are_drawn(tmp_path, xyz):
    image = render_pixels(tmp_path, [build_cloud(np.array(xyz, np.float32), np.full(len(xyz), 6, np.uint8))])
    assert find_pixels(image[:, :460], 6).any() == bool(xyz)


def test_any_text_and_any_number_of_codes_fit(tmp_path, barn):
    names = {1000: r"_$\nonsense{$", 1001: "\x1b[31m\n測量\udcff" + "long " * 99}
    points = ScalarCloud(barn.x, barn.y, barn.z, 1000 + np.arange(len(barn)) % 200)
    image = render_pixels(tmp_path, [points], ClassColouring(names), title=r"$a^$測.laz" * 40)
    assert find_pixels(image[:, 460:], 1001).any()
    assert (image[:, -2:] == 1).all() and (image[-2:] == 1).all()


def test_a_gradient_spans_the_values_despite_outliers(tmp_path, barn):
    values = barn.x - CORNER[0] - 20
    values[:3] = 1e30, np.nan, -np.inf
    gradient = GradientColouring("response")
    image = render_pixels(tmp_path, [ScalarCloud(barn.x, barn.y, barn.z, values)], gradient)[:460, :460]
    assert gradient.limits == pytest.approx((-19.6, 19.6), abs=0.2)
    low, high = (np.nonzero(find_pixels(image, gradient.palette[shade]))[1].mean() for shade in (10, 240))
    assert high - low > 300


def test_errors_under_a_roof_show(barn):
    hidden = (abs(barn.x - CORNER[0] - 10) < 8) & (abs(barn.y - CORNER[1] - 31) < 7) & (barn.values == 2)
    errors = ErrorColouring()
    top_view = raster.TopViewRaster(Footprint.from_sample(barn, len(barn)), 2.0, errors)
    top_view.add_points(
        ScalarCloud(barn.x, barn.y, barn.z, errors.compute_palette_indices(hidden.astype(np.float32)))
    )
    red, _, blue = top_view.render_image().astype(float).transpose(2, 0, 1)
    assert (red[13:18, 2:8] / blue[13:18, 2:8]).mean() > 1.4
    assert (red[:10] / blue[:10]).max() < 1.1


def test_a_street_is_rotated_to_be_horizontal():
    along, across = np.random.default_rng(0).uniform(0, [200, 10], (5000, 2)).T
    cos, sin = math.cos(1), math.sin(1)
    street = ScalarCloud(cos * along - sin * across, sin * along + cos * across, 0 * along, 0 * along)
    plot = Footprint.from_sample(street, len(street))
    assert (plot.transform.angle, plot.width, plot.height) == pytest.approx((1, 200, 10), rel=0.05)
    assert estimate_covered_area(street.xyz[:, :2]) == pytest.approx(2000, rel=0.25)


def test_the_profile_crosses_the_building(barn):
    cut = ProfileStrip(*choose_profile_line(barn, Footprint.from_sample(barn, len(barn))), 1.0).select_points(
        barn
    )
    assert set(cut.values) == {2, 6}


def test_a_sample_is_uniform_and_of_its_size():
    sample = ReservoirSampler(2000)
    for batch in np.split(np.arange(100_000.0), 50):
        sample.add_points(ScalarCloud(batch, batch, batch, batch))
    kept = sample.get_sample()
    assert len(kept) == 2000
    assert np.histogram(kept.x, 4, (0, 100_000))[0] == pytest.approx([500] * 4, abs=70)


def test_every_code_has_its_own_colour():
    assert len({get_class_colour(code) for code in range(256)}) == 256


def test_an_unwritable_path_is_an_output_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError):
        draw_scan(list, ClassColouring({}), tmp_path / "file" / "image.png", size=(200, None))

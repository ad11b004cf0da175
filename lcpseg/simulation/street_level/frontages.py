"""The objects along one side of a road: terraces, gardens, yards, parkland and the pavement."""

import numpy as np

from lcpseg.simulation.shapes import QUARTER_TURN, Rect
from lcpseg.simulation.street_level import furniture, poles, vehicles
from lcpseg.simulation.street_level.facades import build_building
from lcpseg.simulation.street_level.layout import SIZE, Road, ShapeBuilder, StreetScene
from lcpseg.simulation.street_level.plants import plant_bushes, plant_species, plant_street_hedge
from lcpseg.simulation.terrain import LandUse
from lcpseg.simulation.vegetation import scatter_points

BOUNDARIES = ("hedge", "hedge", "hedge", "wall", "wall", "boards", "railing", "mesh", "rails")


def try_building(scene: StreetScene, plot: Rect, kind: str, storeys: int) -> bool:
    """Build on `plot` and return True if it is free; neighbours may share a wall."""
    if not scene.terrain.reserve(plot.expand(-0.5), LandUse.BUILT, LandUse.CLEARED):
        return False
    build_building(scene, plot, kind, storeys)
    scene.eaves.append(ShapeBuilder(scene, plot).to_world(0, -plot.width / 2, min(2.8 * storeys + 1.2, 6)))
    return True


def add_boundary(scene: StreetScene, path: np.ndarray, kind: str) -> None:
    """A boundary along the segments of `path` (2, n) that cross open ground."""
    for run in scene.split_free_runs(path, 2):
        if kind == "hedge":
            plant_street_hedge(scene, run)
        else:
            furniture.add_barrier(scene, run, kind)


def build_terrace(
    scene: StreetScene, road: Road, side: int, kinds: list[str], storeys: tuple[int, int], widest: float
) -> None:
    """Buildings that share walls, with occasional gaps."""
    setback = road.pavement + scene.choose([0.0, 0.0, 0.0, scene.draw_uniform(1.5, 6)])
    for start, end in scene.draw_segments(widest / 3, widest):
        depth, jitter = scene.draw_uniform(9, 16), scene.draw_uniform(0, 0.6)
        plot = road.get_lot((start + end) / 2, side, setback + depth / 2 + jitter, end - start, depth)
        if scene.draw_bool(0.9):
            kind, storey_count = scene.choose(kinds), round(scene.draw_log_uniform(*storeys))
            if not try_building(scene, plot, kind, storey_count):  # at a corner, half may still fit
                for half in (-0.25, 0.25):
                    half_plot = plot.offset(half * plot.length, 0, plot.length / 2, depth)
                    try_building(scene, half_plot, kind, storey_count)
        elif scene.draw_bool(0.5):
            vehicles.build_car_park(scene, plot.expand(-0.5))
        if setback > road.pavement and scene.draw_bool(0.7):
            path = road.get_path(side, road.pavement + 0.4, start, end - 1.5)
            add_boundary(scene, path, scene.choose(BOUNDARIES))
            bushes = road.get_path(side, setback - 0.6, start, end, 4)
            plant_bushes(scene, bushes, scene.draw_uniform(0.5, 1.6))


def build_gardens(scene: StreetScene, road: Road, side: int, built_fraction: float = 0.92) -> None:
    """Detached houses with garages, drives, boundaries and bushes."""
    uniform, edge = scene.draw_uniform, road.pavement + 0.5
    setback, fence_probability = scene.draw_log_uniform(3, 13), scene.choose([0.15, 0.6, 0.95])
    for start, end in scene.draw_segments(12, 24):
        length, depth = (end - start - 4) * uniform(0.7, 1), uniform(7, 12)
        house_setback = edge + setback * uniform(0.85, 1.2)
        plot = road.get_lot(start + length / 2, side, house_setback + depth / 2, length, depth)
        is_built = scene.draw_bool(built_fraction)
        if not (is_built and try_building(scene, plot, "house", scene.choose([1, 1, 2, 2, 2, 3]))):
            continue
        if scene.draw_bool(0.4):
            along = scene.choose([-0.25, 0.25]) * length
            wing = plot.offset(along, uniform(0.5, 1.5) - depth / 2, length / 2, 5)
            build_building(scene, wing, "house", 1)
        if scene.draw_bool(0.5):
            try_building(
                scene, road.get_lot(end - 2.1, side, house_setback + uniform(3, 8), 3.6, 6), "house", 1
            )
        if scene.draw_bool(0.55):
            drive = road.get_lot(end - 2.1, side, uniform(edge + 2.3, max(house_setback, edge + 2.4)))
            vehicles.add_vehicle(scene, drive.rotate(QUARTER_TURN), vehicles.draw_model(scene, 0))
        if scene.draw_bool(fence_probability):
            add_boundary(scene, road.get_path(side, edge, start, end - 4), scene.choose(BOUNDARIES))
        if scene.draw_bool(fence_probability):
            across = side * (road.half_width + np.arange(edge, house_setback + depth, 2))
            add_boundary(scene, road.to_world(end, across), scene.choose(BOUNDARIES))
        if scene.draw_bool(0.7):
            beds = road.get_path(side, house_setback - 1, start, start + length, uniform(1, 4))
            plant_bushes(scene, beds[:, scene.rng.random(beds.shape[1]) < 0.7], uniform(0.6, 1.8))


def build_grounds(
    scene: StreetScene, road: Road, side: int, kinds: list[str], parking: float, fenced: float
) -> None:
    """Large buildings set back behind lawns, yards or car parks."""
    is_industrial = "hall" in kinds
    for start, end in scene.draw_segments(20, 50):
        middle, length = (start + end) / 2, end - start
        setback, depth, kind = scene.draw_log_uniform(4, 26), scene.draw_uniform(12, 24), scene.choose(kinds)
        frontage = length * scene.draw_uniform(0.6, 0.95)
        plot = road.get_lot(middle, side, road.pavement + setback + depth / 2, frontage, depth)
        if (
            scene.draw_bool(0.85)
            and try_building(scene, plot, kind, 1 if kind == "hall" else scene.choose([2, 3, 3, 4, 6]))
            and scene.draw_bool(0.5)
        ):
            base = plot.to_world(np.arange(-0.5, 0.5, 2 / length) * plot.length, -depth / 2 - 1.3)
            plant_bushes(scene, base[:, scene.rng.random(base.shape[1]) < 0.6], scene.draw_uniform(0.8, 2))
        yard = road.get_lot(middle, side, road.pavement + 0.6 + setback / 2, length - 3, setback - 2.5)
        if setback > 8 and scene.draw_bool(parking):
            vehicles.build_car_park(scene, yard, scene.choose([0, 0.6]) * is_industrial)
        if is_industrial:
            furniture.add_goods(scene, yard)
        if scene.draw_bool(fenced):
            path = road.get_path(side, road.pavement + 0.6, start, end - 5, 2.5)
            add_boundary(scene, path, scene.choose(BOUNDARIES))


def fill_pavement(scene: StreetScene, road: Road, side: int, items: int, avenue_probability: float) -> None:
    """Lamps, a row of trees, signs and `items` people and pieces of furniture."""
    uniform, rng = scene.draw_uniform, scene.rng
    if scene.draw_bool(0.7 if road.pavement >= 1 else 0.15):
        poles.add_lamps(scene, road, side, scene.choose([0.5, 0.6, max(road.pavement - 0.5, 1)]))
    if scene.draw_bool(avenue_probability):
        from_kerb = 1.0 if road.pavement > 2.4 else road.pavement + uniform(0.8, 2.5)
        stations = scene.draw_stations(uniform(6, 15))
        lots = [road.get_lot(along + uniform(-1, 1), side, from_kerb) for along in stations]
        tree_positions = [lot[:2] for lot in lots if scene.draw_bool(0.8) and scene.reserve_site(lot)]
        plant_species(scene, np.array(tree_positions).reshape(-1, 2).T, scene.draw_log_uniform(4.5, 17), 0.04)
    for along in rng.uniform(-40, 40, rng.poisson(1.5 + items / 8)).tolist():
        if builder := scene.reserve_site(road.get_lot(along, side, uniform(0.4, 1.2))):
            (poles.add_traffic_light if scene.draw_bool(0.25 * (items > 8)) else poles.add_sign)(builder)
    for along in rng.uniform(-45, 45, rng.poisson(items)).tolist():
        site = road.get_lot(along, side, uniform(0.4, max(road.pavement - 0.4, 1)))
        if builder := scene.reserve_site(site):
            scene.choose(furniture.FURNITURE)(builder)
    if road.pavement > 2 and scene.draw_bool(0.2):
        start = uniform(-30, 15)
        path = road.get_path(side, 0.3, start, start + uniform(5, 20))
        furniture.add_barrier(scene, path, scene.choose(["railing", "rails"]))


def fill_open_space(scene: StreetScene, items: int) -> None:
    """Lamps, signs, people and furniture away from the road."""
    for _ in range(items):
        plot = scene.draw_inside(Rect(SIZE / 2, SIZE / 2, 0, 70, 60), 0.7, 0.7)
        if builder := scene.reserve_site(plot._replace(heading=scene.draw_uniform(0, 6.3)), LandUse.CLEARED):
            scene.choose([*furniture.FURNITURE, *[poles.add_sign] * 4])(builder)


def add_vegetation(
    scene: StreetScene, tree_spacing: float, cover: float, height: float, undergrowth: float
) -> None:
    """Trees of three species, bushes and tufts of weeds, on the remaining free land."""
    trees = scatter_points(scene, tree_spacing, cover, 35)
    for species in np.array_split(scene.rng.permutation(trees, axis=1), 3, axis=1):
        plant_species(scene, species, height * scene.draw_uniform(0.6, 1.3), 0.22)
    plant_bushes(scene, scatter_points(scene, 3.5, undergrowth, 14), scene.draw_uniform(0.8, 2.4))
    if scene.draw_bool(0.4):
        plant_bushes(scene, scatter_points(scene, 1.2, undergrowth / 3, 7), scene.draw_uniform(0.3, 0.6))

"""The street districts, each a combination of roads and frontages."""

from collections.abc import Callable

import numpy as np

from lcpseg.simulation.street_level import frontages, furniture, parcels, poles, rural, vehicles
from lcpseg.simulation.street_level.layout import StreetScene, build_roads


def build_downtown(scene: StreetScene) -> None:
    half_width, pavement = scene.draw_uniform(5, 11), scene.draw_uniform(2.5, 6)
    build_roads(scene, half_width, pavement, scene.choose([0.03, 0.03, 0.5]), 0.65)
    for road, side in scene.iter_sides():
        if scene.draw_bool(0.85):
            frontages.build_terrace(scene, road, side, ["office", "tenement"], (2, 12), 36)
        else:
            frontages.build_grounds(scene, road, side, ["office"], 0.7, 0.6)
    _add_street_objects(scene, items=22, avenues=0.5, parked=0.8, traffic=9, utilities=0.25, trams=0.3)
    frontages.add_vegetation(scene, 12, 0.15, 9, 0.02)


def build_suburb(scene: StreetScene) -> None:
    half_width, pavement = scene.draw_uniform(2.8, 5.5), scene.draw_uniform(0.6, 3)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.15, 2), 0.4)
    for road, side in scene.iter_sides():
        if scene.draw_bool(0.8):
            frontages.build_gardens(scene, road, side)
        else:
            frontages.build_terrace(scene, road, side, ["house"], (1, 3), 15)
    _add_street_objects(scene, items=5, avenues=0.35, parked=0.5, traffic=2, utilities=0.7, trams=0.0)
    frontages.add_vegetation(scene, 10, scene.draw_uniform(0.2, 0.7), 10, scene.draw_uniform(0.03, 0.2))


def build_old_quarter(scene: StreetScene) -> None:
    """Narrow streets; in some scenes one widens into a square."""
    build_roads(scene, scene.draw_uniform(2.3, 5.5), scene.draw_uniform(1, 3.5), 0.02, 0.6)
    square_side = scene.choose([0, 0, -1, 1])
    for road, side in scene.iter_sides():
        if side == square_side and road is scene.roads[0]:
            road = road._replace(pavement=scene.draw_uniform(12, 30))
            frontages.fill_pavement(scene, road, side, 35, 0.5)
        frontages.build_terrace(scene, road, side, ["tenement", "tenement", "house"], (2, 6), 20)
    _add_street_objects(scene, items=16, avenues=0.2, parked=0.7, traffic=2, utilities=0.25, trams=0.2)
    frontages.add_vegetation(scene, 13, 0.2, 10, 0.02)


def build_campus(scene: StreetScene) -> None:
    half_width, pavement = scene.draw_uniform(2.5, 6), scene.draw_uniform(1, 3.5)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.3, 3), 0.4)
    for road, side in scene.iter_sides():
        if scene.draw_bool(0.8):
            frontages.build_grounds(scene, road, side, ["office", "tenement"], 0.3, 0.25)
    _add_street_objects(scene, items=9, avenues=0.55, parked=0.5, traffic=2, utilities=0.5, trams=0.0)
    frontages.fill_open_space(scene, 25)
    frontages.add_vegetation(scene, 11, scene.draw_uniform(0.3, 0.8), 14, scene.draw_uniform(0.03, 0.2))


def build_country_road(scene: StreetScene) -> None:
    half_width, pavement = scene.draw_uniform(2.3, 5.5), scene.draw_uniform(0.2, 0.9)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.8, 5), 0.2)
    for road, side in scene.iter_sides():
        if scene.draw_bool(0.45):
            frontages.build_gardens(scene, road, side, 0.45)
        for start, end in scene.draw_segments(20, 70):
            if road is scene.roads[0] and scene.draw_bool(0.35):
                furniture.add_barrier(scene, road.get_path(side, road.pavement, start, end, 3), "guard rail")
            elif scene.draw_bool(0.5):
                path = road.get_path(side, scene.draw_uniform(2, 6), start, end)
                frontages.add_boundary(scene, path, scene.choose(frontages.BOUNDARIES))
    _add_street_objects(scene, items=1, avenues=0.25, parked=0.05, traffic=4, utilities=0.7, trams=0.0)
    frontages.add_vegetation(scene, 7, scene.draw_uniform(0.1, 0.8), 15, scene.draw_uniform(0.1, 0.45))


def build_business_park(scene: StreetScene) -> None:
    half_width, pavement = scene.draw_uniform(3.5, 9), scene.draw_uniform(0.8, 3)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.05, 0.8), 0.4)
    for road, side in scene.iter_sides():
        frontages.build_grounds(scene, road, side, ["hall", "hall", "office"], 0.9, 0.65)
    _add_street_objects(scene, items=4, avenues=0.25, parked=0.5, traffic=6, utilities=0.6, trams=0.05)
    frontages.fill_open_space(scene, 10)
    frontages.add_vegetation(scene, 12, scene.draw_uniform(0.05, 0.35), 8, scene.draw_uniform(0.02, 0.12))


def build_residential_street(scene: StreetScene) -> None:
    """A narrow street whose parked cars stand close to hedges and garden walls."""
    has_pavement = scene.draw_bool(0.75)
    half_width = scene.draw_uniform(2.5 if has_pavement else 3.2, 4.4)
    pavement = scene.draw_uniform(1, 2.4) if has_pavement else scene.draw_uniform(0.1, 0.6)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.05, 1), 0.45)
    for road, side in scene.iter_sides():
        if scene.draw_bool(0.88):
            parcels.build_house_parcels(scene, road, side)
        else:
            frontages.build_terrace(scene, road, side, ["house", "tenement"], (2, 4), 18)
    _add_street_objects(scene, items=3, avenues=0.2, parked=0.7, traffic=1, utilities=0.25, trams=0.0)
    frontages.add_vegetation(scene, 12, scene.draw_uniform(0.1, 0.45), 10, 0.02)


def build_fenced_lots(scene: StreetScene) -> None:
    """Tall fences and hoardings, in line with the buildings between them."""
    half_width, pavement = scene.draw_uniform(3, 8), scene.draw_uniform(1, 4)
    build_roads(scene, half_width, pavement, scene.draw_log_uniform(0.03, 0.4), 0.55)
    for road, side in scene.iter_sides():
        parcels.build_fenced_yards(scene, road, side)
    _add_street_objects(scene, items=8, avenues=0.3, parked=0.65, traffic=4, utilities=0.45, trams=0.05)
    frontages.add_vegetation(scene, 13, scene.draw_uniform(0.05, 0.25), 9, 0.03)


DISTRICTS: dict[str, Callable[[StreetScene], None]] = {
    "downtown": build_downtown,
    "suburb": build_suburb,
    "old_quarter": build_old_quarter,
    "campus": build_campus,
    "country_road": build_country_road,
    "business_park": build_business_park,
    "residential_street": build_residential_street,
    "fenced_lots": build_fenced_lots,
    "forest_track": rural.build_forest_track,
    "field_track": rural.build_field_track,
    "scrubland": rural.build_scrubland,
    "farmyard": rural.build_farmyard,
}


def _add_street_objects(
    scene: StreetScene,
    items: int,
    avenues: float,
    parked: float,
    traffic: int,
    utilities: float,
    trams: float,
) -> None:
    """`items` counts per side of a road and `traffic` per road; the other arguments are probabilities."""
    if scene.draw_bool(trams):
        poles.add_tram_wires(scene, scene.roads[0])
    eaves = np.array(scene.eaves).reshape(-1, 3).T
    for road in scene.roads:
        if scene.draw_bool(utilities):
            for side in scene.choose([(-1,), (1,), (-1,), (1,), (-1, 1)]):
                from_kerb = scene.draw_uniform(0.5, 1.2) + (2 if road.pavement < 1 else 0)
                poles.add_utility_line(scene, road, side, from_kerb, eaves)
    for road, side in scene.iter_sides():
        if scene.draw_bool(parked):
            vehicles.park_along(scene, road, side, scene.draw_uniform(0.25, 0.95))
        frontages.fill_pavement(scene, road, side, items, avenues)
    for road in scene.roads:
        vehicles.add_traffic(scene, road, int(scene.rng.poisson(traffic)))

"""Point colours as from a camera next to the scanner: noisy, and only weakly correlated with the class."""

import numpy as np

from lcpseg.geometry.voxels import compute_voxel_codes, enumerate_cells
from lcpseg.simulation.shapes import ClassCode

GREYS = [(35, 35, 38), (75, 75, 78), (120, 120, 120), (170, 170, 168)]
GREENS = [(40, 60, 30), (60, 85, 45), (95, 120, 55), (70, 85, 70), (135, 150, 75)]
BROWNS = [(85, 70, 55), (130, 105, 75)]
PAINTS = [(235, 235, 235), (165, 35, 35), (40, 65, 140), (210, 180, 50), (35, 90, 65)]
WALLS = [(145, 80, 60), (200, 185, 155), (225, 220, 210), (175, 150, 120), (80, 100, 120)]
PALETTES = {
    ClassCode.GROUND: GREYS * 3 + GREENS[1:] + BROWNS,
    ClassCode.VEGETATION: GREENS * 2 + BROWNS + [(160, 110, 45), GREYS[1]],
    ClassCode.BUILDING: WALLS * 2 + GREYS + BROWNS + PAINTS[:3],
    ClassCode.VEHICLE: GREYS * 2 + PAINTS + PAINTS[:3],
    ClassCode.OTHER: GREYS * 2 + PAINTS + BROWNS + WALLS,
    ClassCode.POLE: GREYS + BROWNS,
    ClassCode.WIRE: GREYS,
}
SKIES = [(225, 230, 235), (140, 175, 225)]
SKY_FRACTIONS = {
    ClassCode.WIRE: 0.9,
    ClassCode.VEGETATION: 0.35,
    ClassCode.POLE: 0.35,
}  # maxima, of the overhead points


def draw_colours(xyz: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(n, 3) uint8 colours for `xyz` with the class `codes`. Points outside the camera's view are black."""

    def draw_voxel_noise(size: float) -> np.ndarray:
        """A random number from 0 to 1 for each point, constant within a voxel of `size`."""
        first_indices, cell = enumerate_cells(compute_voxel_codes(xyz + rng.uniform(0, size, 3), size))
        return rng.random(len(first_indices))[cell]

    # Details such as windows and markings take another colour than the surface around them.
    is_detail = draw_voxel_noise(0.7) < 0.25
    selector = np.where(is_detail, draw_voxel_noise(0.5), draw_voxel_noise(rng.uniform(4, 12)))
    colours, is_overhead = np.zeros((len(xyz), 3)), xyz[:, 2] > np.median(xyz[:, 2]) + 2
    sky = SKIES[rng.integers(len(SKIES))]
    for code, palette in PALETTES.items():
        selected = codes == code
        colours[selected] = rng.choice(palette, 5)[(selector[selected] ** 2 * 5).astype(int)]
        is_sky = rng.random(len(xyz)) < rng.uniform(0, SKY_FRACTIONS.get(code, 0))
        colours[selected & is_overhead & is_sky] = sky
    # A projection error gives a point the colour of a nearby surface.
    first_indices, cell = enumerate_cells(compute_voxel_codes(xyz, rng.uniform(0.3, 1.5)))
    colours = np.where(
        (draw_voxel_noise(0.3) < rng.uniform(0, 0.4))[:, None], colours[first_indices[cell]], colours
    )
    illumination = np.where(draw_voxel_noise(5) < 0.3, 0.55, 1) * rng.lognormal(
        0, rng.uniform(0.05, 0.25), len(xyz)
    )
    colours *= illumination[:, None] * rng.lognormal(0, 0.06, 3)
    return colours.clip(1, 255).astype(np.uint8) * (draw_voxel_noise(6) > rng.uniform(-0.2, 0.3))[:, None]

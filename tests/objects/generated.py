"""Generated trees, lamps and benches, with a code for each part."""

import json

import numpy as np

KINDS = ("bench", "lamp", "tree")
SYNSETS = dict(zip(KINDS, ("02828884", "03636649", "13104059"), strict=True))


def _generate_cylinder(rng, start, end, radius, count):
    return start + rng.random((count, 1)) * np.subtract(end, start) + rng.normal(0, radius, (count, 3))


def generate_object(kind, seed):
    """Coordinates in metres at a random heading, and part codes from 1."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    height = rng.uniform(3, 6)
    if kind == "tree":
        crown = rng.normal(size=(400, 3))
        crown *= rng.uniform(0.25, 0.45, 3) * height / np.linalg.norm(crown, axis=1, keepdims=True)
        parts = [
            _generate_cylinder(rng, [0, 0, 0], [0, 0, 0.6 * height], 0.06, 150),
            crown + np.array([0, 0, height]),
        ]
    elif kind == "lamp":
        top, tip = [0, 0, height], [rng.uniform(1.5, 2.5), 0, height + 0.2]
        head = rng.normal(0, 0.13, (80, 3)) + tip - [0, 0, 0.3]
        parts = [
            _generate_cylinder(rng, [0, 0, 0], top, 0.04, 250),
            _generate_cylinder(rng, top, tip, 0.03, 120),
            head,
        ]
    else:
        length = rng.uniform(1.2, 2.2)
        legs = [
            _generate_cylinder(rng, [x, y, 0], [x, y, 0.4], 0.01, 30) for x in (0, length) for y in (0, 0.5)
        ]
        seat = rng.uniform([0, 0, 0.45], [length, 0.5, 0.47], (250, 3))
        parts = [np.concatenate(legs), seat, rng.uniform([0, 0.52, 0.55], [length, 0.54, 1], (200, 3))]
    angle = rng.uniform(0, 2 * np.pi)
    rotation = [[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    return np.concatenate(parts) @ rotation, np.repeat(np.arange(1, len(parts) + 1), list(map(len, parts)))


def save_text(path, *columns, header=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.column_stack(columns), "%.10g", header=header, comments="")
    return path


def write_objects(directory, seeds):
    for kind in KINDS:
        for seed in seeds:
            xyz, codes = generate_object(kind, seed)
            save_text(directory / kind / f"{seed}.txt", xyz.round(3), codes, header="x y z classification")
    return directory


def write_shapenet(root, normals):
    """Both releases have y up. One numbers parts from 0 through all categories, the other from 1 in each."""
    splits = {"train": range(4), "val": [4], "test": [5, 6]}
    (root / "train_test_split").mkdir(parents=True)
    (root / "synsetoffset2category.txt").write_text(
        "".join(f"{k.title()}\t{s}\n" for k, s in SYNSETS.items())
    )
    for split, seeds in splits.items():
        names = [f"shape_data/{synset}/id{seed}" for synset in SYNSETS.values() for seed in seeds]
        (root / "train_test_split" / f"shuffled_{split}_file_list.json").write_text(json.dumps(names))
        for first, (kind, synset) in zip((0, 3, 6), SYNSETS.items(), strict=True):
            for seed in seeds:
                xyz, codes = generate_object(kind, seed)
                points = (xyz[:, [0, 2, 1]] - xyz.mean(axis=0)[[0, 2, 1]]) / np.linalg.norm(
                    np.ptp(xyz, axis=0)
                )
                if normals:
                    save_text(root / synset / f"id{seed}.txt", points, np.sin(9 * points), codes - 1 + first)
                else:
                    save_text(root / synset / "points" / f"id{seed}.pts", points)
                    save_text(root / synset / "points_label" / f"id{seed}.seg", codes)
    return root

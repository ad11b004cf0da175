"""Label a coloured scan with Open3D-ML's RandLA-Net. The weights are random: only the time is meaningful.

python tests/benchmarks/randlanet.py SCAN OUTPUT [POINTS_PER_SAMPLE]
"""

import sys
from pathlib import Path

import laspy
import numpy as np
import open3d
import open3d.ml.torch as ml
from open3d.ml.utils import Config

SETTINGS = Path(open3d.__file__).parent / "_ml3d/configs/randlanet_toronto3d.yml"
VOXEL = 0.25  # metres; the settings' own 0.05 is for streets


def label_scan(source, destination, sample_size=None):
    settings = Config.load_from_file(str(SETTINGS))
    overrides = {"grid_size": VOXEL} | ({"num_points": int(sample_size)} if sample_size else {})
    model = ml.models.RandLANet(**dict(settings.model) | overrides)
    pipeline = ml.pipelines.SemanticSegmentation(model, device="cpu", **settings.pipeline)
    las = laspy.read(source)
    cloud = {
        "point": (las.xyz - las.header.mins).astype(np.float32),
        "feat": np.column_stack([las.red, las.green, las.blue]).astype(np.float32) / 2**16,
        "label": np.ones(len(las), np.int32),  # it requires labels, even to predict
    }
    las.classification = pipeline.run_inference(cloud)["predict_labels"].astype(np.uint8)
    las.write(destination)


if __name__ == "__main__":
    label_scan(*sys.argv[1:])

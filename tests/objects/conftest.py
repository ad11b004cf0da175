import pytest
from objects.generated import write_objects
from training.toys import count_steps

import lcpseg
from lcpseg.training.objects import batches

SMALL = {"widths": [32, 32, 64, 64], "encoder_blocks": [1, 1, 1, 1], "decoder_blocks": [0, 0, 0]}


@pytest.fixture(scope="session")
def train_objects():
    def train(inputs, output, task, steps, recipe=None, **options):
        with pytest.MonkeyPatch.context() as patch:
            count_steps(patch.setattr)
            patch.setattr(batches, "MIN_OBJECTS", 6)
            settings = lcpseg.Recipe(**{"task": task, "architecture": SMALL} | (recipe or {}))
            return lcpseg.train(inputs, output, recipe=settings, minutes=steps / 60, threads=1, **options)

    return train


@pytest.fixture(scope="session")
def object_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    write_objects(root / "train", range(10))
    write_objects(root / "new", range(20, 23))
    return root


@pytest.fixture(scope="session")
def shape_model(object_root, train_objects):
    train_objects(object_root / "train", object_root / "shape.safetensors", "shape", 30)
    return object_root / "shape.safetensors"


@pytest.fixture(scope="session")
def parts_model(object_root, train_objects):
    train_objects(object_root / "train", object_root / "parts.safetensors", "parts", 80)
    return object_root / "parts.safetensors"

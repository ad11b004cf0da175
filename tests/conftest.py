import os
from pathlib import Path

import pytest
from hypothesis import settings

import lcpseg
from lcpseg.simulation import simulate_airborne

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def corpus():
    """The directory of real scans that holds airborne/ and formats/."""
    directory = os.environ.get("LCPSEG_CORPUS")
    if not directory:
        pytest.skip("LCPSEG_CORPUS is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def airborne():
    return lcpseg.load_model("airborne")


@pytest.fixture(scope="session")
def village():
    """A small simulated scan with labels, which no shipped model has trained on."""
    return simulate_airborne(seed=1002, size=70.0, density=8.0, landscape="village")

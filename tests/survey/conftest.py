import pytest
from survey.tile_helpers import ORIGIN

from lcpseg.inference import choice
from lcpseg.inference.choice import Choice


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def choose_model_calls(monkeypatch):
    """The names of the scans behind each choice of a model, which is always `airborne`."""
    requests = []

    def choose(scans):
        requests.append([scan.path.name for scan in scans])
        return Choice("airborne", "a test says so")

    monkeypatch.setattr(choice, "choose_model", choose)
    return requests


@pytest.fixture(scope="session")
def xyz(village):
    return (village.xyz[::3] + ORIGIN).round(2)

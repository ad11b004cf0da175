"""Batches from worker processes, uploaded to a GPU if there is one."""

import itertools
import multiprocessing
import os
import signal
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from training.toys import build_recipe

from lcpseg.errors import SettingsError, TrainingError
from lcpseg.geometry.levels import Level
from lcpseg.geometry.pyramid import Pyramid
from lcpseg.training.batches import BatchSampler
from lcpseg.training.buffers import copy_to_device
from lcpseg.training.loader import load_batches
from lcpseg.training.loop import draw_batch
from lcpseg.training.task import TrainingBatch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def set_start_method(monkeypatch):
    def set_method(method):
        if method not in multiprocessing.get_all_start_methods():
            pytest.skip(f"start method {method} is unavailable")
        monkeypatch.setattr(multiprocessing, "get_context", partial(multiprocessing.get_context, method))

    yield set_method
    assert not multiprocessing.active_children()


def make_batch(batch_index, row_count=100):
    rows = np.random.default_rng(batch_index).random((row_count, 3), np.float32)
    indices = (100 * rows).astype(np.int32)
    level = Level(rows, indices, indices[:0], indices[:, 0])
    return TrainingBatch(
        Pyramid([level, level], rows, rows[::2]),
        indices[:, 1].astype(np.uint8),
        rows[:, 2],
        [Path(str(batch_index))],
    )


def assert_batches_equal(actual, batch):
    expected = copy_to_device(batch, DEVICE)
    assert actual.scans == expected.scans
    torch.testing.assert_close(
        (vars(actual.pyramid), *actual[1:3]), (vars(expected.pyramid), *expected[1:3]), rtol=0, atol=0
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_draw_the_batch_of_each_index(scans, prepare, set_start_method, method):
    set_start_method(method)
    dataset = prepare(scans)
    sampler = BatchSampler(dataset.training, dataset.label_map, dataset.settings, build_recipe())
    draw = partial(draw_batch, sampler.draw, 5000, (3, 0))
    with closing(load_batches(draw, 7, 2, DEVICE)) as stream:
        batches = list(itertools.islice(stream, 8))
    for batch_index, batch in enumerate(batches, 7):
        assert_batches_equal(batch, draw(batch_index))


def test_a_batch_may_exceed_its_slot(set_start_method):
    set_start_method("fork")

    def draw(batch_index):
        return make_batch(batch_index, 50_000 if batch_index % 3 == 2 else 100)

    with closing(load_batches(draw, 0, 2, DEVICE)) as stream:
        for batch_index, batch in enumerate(list(itertools.islice(stream, 12))):
            assert_batches_equal(batch, draw(batch_index))


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(SettingsError("bad crop"), SettingsError), (ValueError("bad crop", lambda: None), RuntimeError)],
)
def test_a_worker_exception_is_raised_in_order(set_start_method, error, expected_type):
    set_start_method("fork")

    def draw(batch_index):
        if batch_index == 4:
            raise error
        return make_batch(batch_index)

    stream = load_batches(draw, 0, 2, DEVICE)
    assert len(list(itertools.islice(stream, 4))) == 4
    with pytest.raises(expected_type, match="bad crop") as raised:
        next(stream)
    assert "batch 4" in raised.value.__notes__[0] and "in draw" in raised.value.__notes__[0]


def test_a_worker_that_exits_is_an_error(set_start_method):
    set_start_method("fork")
    with pytest.raises(TrainingError, match="exited with code 3"):
        list(
            load_batches(
                lambda batch_index: os._exit(3) if batch_index == 4 else make_batch(batch_index), 0, 2, DEVICE
            )
        )


def test_only_the_parent_handles_an_interrupt_and_it_stops_busy_workers(set_start_method):
    set_start_method("fork")

    def draw(batch_index):
        if batch_index > 0:
            signal.raise_signal(signal.SIGINT)
        if batch_index > 2:
            signal.pause()
        return make_batch(batch_index)

    stream = load_batches(draw, 0, 2, DEVICE)
    assert len(list(itertools.islice(stream, 3))) == 3
    with pytest.raises(KeyboardInterrupt):
        stream.throw(KeyboardInterrupt)

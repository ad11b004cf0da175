import os

import pytest

from lcpseg import threads


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({}, 8),
    ],
)
def test_container_quota_limits_the_cores(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert threads.count_available_cores(tmp_path) == limit


def test_ranges_cover_the_rows_once():
    seen = []
    with threads.limit_kernel_threads(3):
        threads.run_in_ranges(lambda start, stop: seen.append(range(start, stop)), 10_001)
    assert len(seen) == 3
    assert sorted(row for rows in seen for row in rows) == list(range(10_001))


def test_prefetch_map_keeps_order_and_bounds_the_prefetch():
    consumed = []
    jobs = (consumed.append(job) or job for job in range(100))
    results = threads.prefetch_map(lambda job: job * job, jobs, workers=2)
    assert next(results) == 0
    assert len(consumed) <= 5
    assert list(results) == [job * job for job in range(1, 100)]

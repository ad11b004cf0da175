"""Run jobs on Dask distributed. Workers read and write the files, so they need a shared file system."""

import os
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from lcpseg.errors import LcpsegError, ModelError, SettingsError
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress
from lcpseg.shipped import list_shipped_models
from lcpseg.survey import runner
from lcpseg.survey.executors import BufferedProgress, create_executor
from lcpseg.survey.jobs import MAX_JOB_POINTS, Job, PartitionLimits
from lcpseg.survey.models import ScorerCache
from lcpseg.survey.output import get_version
from lcpseg.survey.status import TileResult, create_failure
from lcpseg.threads import count_available_cores

RETRY_COUNT = 2  # for a job that raises; Dask itself reschedules one whose worker is lost
JOBS_PER_WORKER, MAX_SUBMITTED_JOBS = 4, 2000
MIN_PLANNED_WORKERS = 8  # jobs are sized for at least this many, since queued workers may start later
MAX_FORCED_JOBS = 4  # a small survey is split into up to this many, to use idle workers

_worker_scorers: dict[str, ScorerCache] = {}
_worker_lock = threading.Lock()


class DaskCluster:
    def __init__(self, address: str, options: PredictOptions, progress: Progress) -> None:
        try:
            import distributed
        except ImportError as error:
            raise LcpsegError('--scheduler needs Dask; run pip install "lcpseg[dask]"') from error
        self._dask, self._address, self._progress = distributed, address, progress
        self._options = replace(options, temp_dir=options.temp_dir and Path(options.temp_dir).absolute())
        try:
            distributed.comm.get_address_host(address)  # a client would hang on an unknown protocol
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            error_type = LcpsegError if isinstance(error, OSError) else SettingsError
            cause = f"no Dask scheduler responds there ({error}); check the address"
            raise error_type(f"{address}: {cause}") from error

    def compute_limits(self, point_count: int) -> PartitionLimits:
        if not (worker_count := len(self._client.nthreads())):
            self._progress.say(f"{self._address}: has no workers yet; waiting for them")
        max_points = point_count / (JOBS_PER_WORKER * max(worker_count, MIN_PLANNED_WORKERS))
        return PartitionLimits(min(MAX_JOB_POINTS, max_points), min(max(worker_count, 2), MAX_FORCED_JOBS))

    def run_jobs(self, jobs: Iterable[Job]) -> Generator[TileResult, None, None]:
        jobs, submitted = iter(jobs), dict[Any, Job]()
        completed = self._dask.as_completed(loop=self._client.loop)
        while True:
            for job in islice(jobs, MAX_SUBMITTED_JOBS - len(submitted)):
                task = WorkerTask(job, self._options)
                future = self._client.submit(WorkerTask.run, task, retries=RETRY_COUNT, pure=False)
                submitted[future] = job
                completed.add(future)
                if completed.has_ready():
                    break
            if not submitted:
                return
            future = next(completed)
            yield from self._collect_results(future, submitted.pop(future))

    def close(self) -> None:
        self._client.close()

    def _collect_results(self, future: Any, job: Job) -> list[TileResult]:
        tiles = {tile.source.absolute(): tile for tile in job.tiles if tile.output}
        try:
            results, messages = future.result()
        except (Exception, CancelledError) as error:
            if self._client.status != "running":
                raise LcpsegError(f"{self._address}: the scheduler was lost; run again to resume") from error
            cause = "failed on the cluster: " + str(error).partition("\n")[0]
            return [
                create_failure(tile.source, tile.destination, LcpsegError(f"{tile.source}: {cause}"))
                for tile in tiles.values()
            ]
        for message in messages:
            self._progress.say(message)
        return [replace(r, input=tiles[r.input].source, output=tiles[r.input].destination) for r in results]


class WorkerTask:
    """`job` with absolute paths, since a worker has another working directory."""

    def __init__(self, job: Job, options: PredictOptions) -> None:
        tiles = (
            t._replace(source=t.source.absolute(), destination=t.destination.absolute()) for t in job.tiles
        )
        model = job.model if job.model in list_shipped_models() else Path(job.model).absolute()
        self.job = job._replace(model=model, tiles=tuple(tiles))
        self.options, self.version = options, get_version()

    def run(self) -> tuple[list[TileResult], list[str]]:
        """Call on a worker. Return the results and the messages."""
        if self.version != get_version():
            raise LcpsegError(f"a worker has lcpseg {get_version()}; install {self.version} there too")
        job, options, progress = self.job, _assign_worker_resources(self.options), BufferedProgress()
        with _worker_lock:
            if (key := f"{job.model_sha256} {options}") not in _worker_scorers:
                scorers = ScorerCache(options)
                if scorers.get_scorer(job.model).model.sha256 != job.model_sha256:
                    raise ModelError(f"{job.model}: differs on a worker; give every worker the same file")
                _worker_scorers[key] = scorers
        executor = create_executor(progress, options.thread_count)
        results = runner.run_jobs([job], _worker_scorers[key], executor)
        return list(results), list(progress.messages)


def _assign_worker_resources(options: PredictOptions) -> PredictOptions:
    """Complete `options`: the workers of one host divide its cores, and take its GPUs round-robin."""
    import distributed

    address, task_slots = distributed.get_worker().address, distributed.get_client().nthreads()
    host = address.rpartition(":")[0]
    host_workers = sorted({address, *(other for other in task_slots if other.rpartition(":")[0] == host)})
    device, gpu_count = options.device, torch.cuda.device_count()
    if device in (None, "cuda") and gpu_count > 1:
        device = f"cuda:{host_workers.index(address) % gpu_count}"
    # A batch queue that pins each worker to its own cores has already divided them.
    core_count = min(count_available_cores(), -(-(os.cpu_count() or 1) // len(host_workers)))
    thread_count = options.threads or max(1, core_count // task_slots.get(address, 1))
    return replace(options, device=device, threads=thread_count)

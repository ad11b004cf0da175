"""Check and time a training step of the default network, with the Triton kernels and with plain torch.

    python tests/benchmarks/gpu_training.py [--device cpu] [--voxels 200000] [--skip NAME]

Batches repeat one simulated scan, in varying sizes. A check that fails prints its traceback and the rest
still run. On the CPU this is a smoke test, which compares the numba kernels with plain torch.
"""

import argparse
import itertools
import statistics
import sys
import time
import traceback
from contextlib import closing, nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch.nn import functional
from torch.profiler import DeviceType, ProfilerActivity, profile

from lcpseg.geometry.features import compute_echo_flags
from lcpseg.geometry.pyramid import Cloud, build_pyramid, concatenate, select_points
from lcpseg.nn import triton_check
from lcpseg.nn.devices import choose_device, use_one_torch_thread, use_reduced_precision
from lcpseg.nn.folding import flatten_tensors
from lcpseg.nn.lcp import LCP
from lcpseg.nn.model import Model, ModelSettings, load_model
from lcpseg.nn.ops import plain_torch
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.nn.triton_check import compute_relative_error
from lcpseg.simulation import simulate_airborne
from lcpseg.training.buffers import copy_to_device
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.loader import load_batches
from lcpseg.training.optimisation import Trainer
from lcpseg.training.readback import ResultQueue
from lcpseg.training.task import OptimiserConfig, TrainingBatch

SETTINGS = ModelSettings({code: f"class {code}" for code in range(8)})
SCAN_SIZE, DENSITY = 60.0, 8.0  # metres; points per square metre
WARM_UP_STEPS, WORKER_COUNT = 3, 3


def simulate_cloud(size):
    scan = simulate_airborne(seed=0, size=size, density=DENSITY)
    xyz = (scan.xyz - scan.xyz.mean(axis=0)).astype(np.float32)
    echoes = compute_echo_flags(scan.return_number, scan.number_of_returns, len(xyz))
    return Cloud(xyz, echoes, xyz[:, :0], xyz[:0])


def build_crop(cloud, fraction, settings=SETTINGS):
    """The pyramid of a `fraction` of the points, and labels that are height quantiles."""
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(cloud.points[:, 0] <= np.quantile(cloud.points[:, 0], fraction))
    attributes = np.zeros((len(rows), settings.preprocessing.attributes), np.float32)
    cloud = Cloud(cloud.points[rows], cloud.echoes[rows], attributes, cloud.surroundings)
    pyramid = build_pyramid(cloud, settings.preprocessing, rng)
    rows_with_labels = np.sort(rng.choice(len(rows), len(pyramid.voxel_features), replace=False))
    labels = (
        cloud.points[rows_with_labels, 2].argsort().argsort() * len(settings.classes) // len(rows_with_labels)
    )
    return select_points(pyramid, rows_with_labels), labels


def join_crops(crops):
    pyramids, labels = zip(*crops, strict=True)
    labels = np.concatenate(labels)
    return TrainingBatch(concatenate(pyramids), labels, np.full(len(labels), 1 / len(labels), np.float32), [])


def get_batch(batch, batch_index):
    return batch


class TrainingBenchmark:
    def __init__(self, device, voxel_count):
        self.device, self.is_cuda = device, device.type == "cuda"
        self.step_count = 10 if self.is_cuda else 2
        self.cloud = simulate_cloud(SCAN_SIZE if self.is_cuda else 20.0)
        self.crop = build_crop(self.cloud, 1.0)
        self.crop_count = max(1, round(voxel_count / len(self.crop[0].voxel_features) - 0.5))
        self.batch_indices = itertools.count(1)
        torch.manual_seed(0)
        self.network = Model.build_untrained(SETTINGS).network.to(device)
        loss = partial(functional.cross_entropy, reduction="none")
        self.trainer = Trainer(self.network, self.network, loss, OptimiserConfig(), ProcessGroup(device, 1))
        self.trainer.calibrate([join_crops([self.crop])] * (20 if self.is_cuda else 2))
        self.results = ResultQueue()

    def build_batch(self):
        """Each has new sizes, as in training, where cuBLAS cannot reuse its choice of kernels."""
        fraction = 0.3 + 0.4 * (next(self.batch_indices) * 0.618 % 1)
        return join_crops([self.crop] * self.crop_count + [build_crop(self.cloud, fraction)])

    @cached_property
    def batches(self):
        count = WARM_UP_STEPS + self.step_count
        return [copy_to_device(self.build_batch(), self.device) for _ in range(count)]

    def synchronise_device(self):
        if self.is_cuda:
            torch.cuda.synchronize(self.device)

    def run_step(self, batch):
        loss, gradients = self.trainer.compute_gradients(batch)
        self.results.add_result(0, self.trainer.update([gradients], 0.3), [loss], [])

    def check_kernels(self):
        device = next(self.network.parameters()).device
        for dtype, with_gradients in [(torch.float32, True), (torch.float16, False)] * self.is_cuda:
            print(dtype, format_errors(triton_check.measure_errors(LCP, device, dtype, with_gradients)))
            error = triton_check.find_triton_error(LCP, device, dtype, with_gradients)
            assert error is None, error

    def compare_network(self):
        """Uses the shipped weights: a random network amplifies TF32 rounding to 20% of its gradient."""
        model, results = load_model("airborne"), []
        network = model.network.to(self.device)
        trainer = Trainer(
            network, network, self.trainer.loss, OptimiserConfig(), ProcessGroup(self.device, 1)
        )
        batch = copy_to_device(join_crops([build_crop(self.cloud, 1.0, model.settings)]), self.device)
        for kernels in (nullcontext, plain_torch):
            with kernels():
                with torch.no_grad(), use_reduced_precision(self.device, training=True):
                    logits = network(batch.pyramid)
                scores = compute_summed_scores(network, batch.pyramid, votes=1)
                results.append((logits, scores, trainer.compute_gradients(batch)[1]))
        (logits, scores, actual), (expected_logits, _, expected) = results
        errors = {
            "logits": compute_relative_error(logits, expected_logits),
            "prediction logits": compute_relative_error(scores, expected_logits),
            "whole gradient": compute_relative_error(flatten_tensors(actual), flatten_tensors(expected)),
        }
        names = [name for name, _ in network.named_parameters()]
        by_parameter = dict(zip(names, map(compute_relative_error, actual, expected), strict=True))
        print(f"Relative errors: {format_errors(errors)}")
        print(f"{len(names)} gradients: median {statistics.median(by_parameter.values()):.1e}; largest:")
        print(format_errors(dict(sorted(by_parameter.items(), key=lambda item: -item[1])[:6])))
        assert all(error < 0.1 for error in errors.values())

    def time_steps(self):
        warm_up, timed = self.batches[:WARM_UP_STEPS], self.batches[WARM_UP_STEPS:]
        for batch in warm_up:
            self.run_step(batch)
        voxel_count = statistics.fmean(len(batch.pyramid.voxel_features) for batch in timed)
        for sizes in ("new", "repeated"):
            self.synchronise_device()
            start = time.perf_counter()
            for batch in timed:
                self.run_step(batch)
            host_seconds = (time.perf_counter() - start) / len(timed)
            self.synchronise_device()
            seconds = (time.perf_counter() - start) / len(timed)
            print(
                f"{voxel_count:,.0f} voxels, {sizes} sizes: host {1e3 * host_seconds:.1f} ms, "
                f"host and device {1e3 * seconds:.1f} ms, {voxel_count / seconds / 1e6:.2f} M voxels/s"
            )
        results = list(self.results.pop_results(0))
        print(f"Loss {results[0].losses[0]:.3f} to {results[-1].losses[0]:.3f}")
        if self.is_cuda:
            print(f"Peak memory {torch.cuda.max_memory_allocated(self.device) / 2**30:.1f} GiB")
        assert all(result.is_finite for result in results)

    def time_plain_steps(self):
        with plain_torch():
            self.time_steps()

    def detect_synchronisation(self):
        if self.is_cuda:
            batch = self.batches[0]
            torch.cuda.set_sync_debug_mode("error")
            try:
                self.run_step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def time_loader(self):
        """The workers return one prepared batch, so this measures the transfer and not the sampler."""
        batch = self.build_batch()
        with closing(load_batches(partial(get_batch, batch), 0, WORKER_COUNT, self.device)) as stream:
            expected = copy_to_device(batch, self.device)
            for actual in itertools.islice(stream, 2 * WORKER_COUNT):
                assert torch.equal(actual.pyramid.voxel_features, expected.pyramid.voxel_features)
                assert torch.equal(actual.weights, expected.weights)
            for name, consume in (("alone", len), ("with steps", self.run_step)):
                start = time.perf_counter()
                for actual in itertools.islice(stream, self.step_count):
                    consume(actual)
                self.synchronise_device()
                print(f"Loader {name}: {self.step_count / (time.perf_counter() - start):.1f} batches/s")

    def profile_step(self):
        batch = self.batches[-1]
        with profile(
            activities=[ProfilerActivity.CUDA if self.is_cuda else ProfilerActivity.CPU]
        ) as profiler:
            self.run_step(batch)
            self.synchronise_device()
        rows = [
            (
                event.self_device_time_total if self.is_cuda else event.self_cpu_time_total,
                event.count,
                event.key,
            )
            for event in profiler.key_averages()
            if not self.is_cuda or event.device_type == DeviceType.CUDA
        ]
        print(f"Total {sum(row[0] for row in rows) / 1e3:.1f} ms in {sum(row[1] for row in rows)} kernels")
        for microseconds, count, name in sorted(rows, reverse=True)[:12]:
            print(f"{microseconds / 1e3:7.2f} ms {count:4} x {name[:110]}")


def format_errors(errors):
    return ", ".join(f"{name} {value:.1e}" for name, value in errors.items())


CHECKS = (
    "check_kernels",
    "compare_network",
    "time_steps",
    "detect_synchronisation",
    "time_loader",
    "time_plain_steps",
    "profile_step",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device")
    parser.add_argument("--voxels", type=int, help="finest voxels per batch (default: 200000 on a GPU)")
    parser.add_argument("--skip", action="append", default=[], choices=CHECKS)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    device, start = choose_device(arguments.device), time.perf_counter()
    is_cuda, failed = device.type == "cuda", []
    print(f"{torch.cuda.get_device_name(device) if is_cuda else 'CPU'}, torch {torch.__version__}")
    with use_one_torch_thread():
        benchmark = TrainingBenchmark(device, arguments.voxels or (200_000 if is_cuda else 1))
        for name in (name for name in CHECKS if name not in arguments.skip):
            print(f"== {name}, at {time.perf_counter() - start:.1f} s")
            try:
                getattr(benchmark, name)()
            except Exception:
                traceback.print_exc(file=sys.stdout)
                failed.append(name)
    print(f"Finished in {time.perf_counter() - start:.1f} s; failed checks: {', '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

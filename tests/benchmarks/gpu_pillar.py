"""Time the default network on a GPU, with the torch LCP layer and with the Triton kernel.

    python tests/benchmarks/gpu_pillar.py

The weights are random. Times cover the network alone: the pyramid is already on the GPU.
"""

import statistics
import sys
import time
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from lcpseg.errors import LcpsegError
from lcpseg.geometry.features import compute_echo_flags
from lcpseg.geometry.pyramid import Cloud, Pyramid, build_pyramid
from lcpseg.nn.devices import send_to_device, to_tensors
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.network import Network
from lcpseg.nn.ops import plain_torch
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.simulation import SimulatedScan, simulate_airborne

SETTINGS = ModelSettings({code: f"class {code}" for code in range(8)})
PAPER_POINTS = 8192
DENSITY = 10.0  # points per square metre
CALIBRATION_PASSES, WARM_UP_PASSES, REPEAT_COUNT = 30, 5, 50


def build_central_pillar(scan: SimulatedScan, point_count: int) -> Pyramid[np.ndarray]:
    """The square column about the centre of `scan` that holds `point_count` points."""
    xyz = (scan.xyz - scan.xyz.mean(axis=0)).astype(np.float32)
    rows = np.sort(np.abs(xyz[:, :2]).max(axis=1).argsort()[:point_count])
    echoes = compute_echo_flags(scan.return_number, scan.number_of_returns, len(xyz))
    cloud = Cloud(xyz[rows], echoes[rows], np.empty((len(rows), 0), np.float32), xyz[:0])
    return build_pyramid(cloud, SETTINGS.preprocessing, np.random.default_rng(0))


def time_scores(network: Network, pyramid: Pyramid[Tensor], triton: bool) -> tuple[float, Tensor]:
    """The median milliseconds of a pass, and its scores."""
    seconds = []
    for _ in range(WARM_UP_PASSES + REPEAT_COUNT):
        start = time.perf_counter()
        with nullcontext() if triton else plain_torch():
            scores = compute_summed_scores(network, pyramid, votes=1)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP_PASSES:]), scores


def compare_kernels(device: torch.device) -> None:
    torch.manual_seed(0)
    network = Model.build_untrained(SETTINGS).network.to(device)
    scan = simulate_airborne(seed=0, size=SETTINGS.pillar, density=DENSITY)
    for point_count in (PAPER_POINTS, len(scan.xyz)):
        pyramid = send_to_device(to_tensors(build_central_pillar(scan, point_count), device), device)
        # In training mode a pass moves the norms and radii toward the data's, which keeps float16 in range.
        with torch.no_grad():
            for _ in range(CALIBRATION_PASSES):
                network.train()(pyramid)
        network.eval()
        torch_ms, expected = time_scores(network, pyramid, triton=False)
        triton_ms, actual = time_scores(network, pyramid, triton=True)
        print(
            f"{point_count:,} points, {len(pyramid.voxel_features):,} voxels: "
            f"torch {torch_ms:.2f} ms, Triton {triton_ms:.2f} ms; largest score difference "
            f"{(actual - expected).abs().max():.2g}, largest score {expected.abs().max():.2g}"
        )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU; run this benchmark on a machine with one")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, float16")
    try:
        compare_kernels(torch.device("cuda"))
    except LcpsegError as error:
        sys.exit(str(error))

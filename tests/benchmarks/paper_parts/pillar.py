"""Table 2(b): time and memory of each network for one real pillar of 8,192 points."""

import json
import os
import statistics
from contextlib import nullcontext

import laspy
import numpy as np
import torch
from harness import call_in_subprocess, measure_seconds, print_table
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from lcpseg.cli.process import configure_process
from lcpseg.geometry.preprocessing import CONSTANT_GEOMETRY, NeighbourhoodSpec, Preprocessing
from lcpseg.geometry.pyramid import Cloud, build_pyramid
from lcpseg.geometry.voxels import thin_voxels
from lcpseg.nn.architecture import PAPER, Architecture
from lcpseg.nn.constants import cache_constants
from lcpseg.nn.devices import (
    choose_device,
    send_to_device,
    to_tensors,
    use_one_torch_thread,
    use_reduced_precision,
)
from lcpseg.nn.kpconv import collect_penalties
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.ops import plain_torch
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.progress import SILENT
from lcpseg.threads import limit_kernel_threads
from lcpseg.training.derive import PAPER_SUPPORTS, UNLIMITED_RADIUS

SCAN, VOXEL, POINTS = "street/train/pandaset_001/seq001_accum.laz", 0.18, 8192
CLASSES = {code: f"class {code}" for code in range(8)}
CALIBRATION_PASSES, WARM_UP_PASSES = 3, 2
NETWORKS = {  # the architecture, and the kernels
    "LCP": (Architecture(), nullcontext),
    "LCP, plain torch": (Architecture(), plain_torch),
    "KPConv": (Architecture("kpconv"), nullcontext),
    "KPConv, deformable": (Architecture("kpconv-deformable"), nullcontext),
    "LCP, paper preset": (PAPER, nullcontext),
}
PAPER_ROWS = [
    ("Paper: LCP", 19.1, 5625, 4.89, 1404, 10.7, None),
    ("Paper: ConvPoint", 12.2, 4283, 4.29, 1615, 10.7, None),
]


def read_central_pillar(path):
    """The square column of POINTS voxels about the scan's centre, a point from each."""
    xyz = laspy.read(path).xyz
    points = (xyz - np.median(xyz, axis=0)).astype(np.float32)
    points = points[thin_voxels(points, VOXEL).lowest]
    points = points[np.abs(points[:, :2]).max(axis=1).argsort()[:POINTS]]
    return Cloud(points, np.zeros(POINTS, np.uint8), points[:, :0], points[:0])


def build_preprocessing(architecture):
    if architecture == PAPER:
        neighbourhoods = (NeighbourhoodSpec(radius=UNLIMITED_RADIUS),) * len(PAPER_SUPPORTS)
        return Preprocessing(VOXEL, neighbourhoods, "quantised", PAPER_SUPPORTS, CONSTANT_GEOMETRY)
    return Preprocessing(VOXEL, architecture.get_neighbourhoods())


def measure_peak_bytes(function, device, trace_path):
    """Return the peak size of the tensors that `function` allocates."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        function()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        function()
    profiler.export_chrome_trace(str(trace_path))
    events = [
        event for event in json.loads(trace_path.read_text())["traceEvents"] if event["name"] == "[memory]"
    ]
    return np.cumsum(
        [event["args"]["Bytes"] for event in sorted(events, key=lambda event: event["ts"])]
    ).max()


def measure_network(name, cloud, context):
    """Return the table row of the network `name`."""
    with configure_process(1, SILENT):  # the command line's allocator
        pass
    (architecture, kernels), device = NETWORKS[name], choose_device(context.device)
    torch.manual_seed(0)
    preprocessing = build_preprocessing(architecture)
    network = Model.build_untrained(ModelSettings(CLASSES, preprocessing, architecture)).network.to(device)
    parameters, labels = list(network.parameters()), torch.randint(len(CLASSES), (POINTS,), device=device)

    def build_input():
        return build_pyramid(cloud, preprocessing, np.random.default_rng(0))

    def run_training_pass():
        with collect_penalties() as penalties, use_reduced_precision(device, training=True):
            logits = network(pyramid)
        torch.autograd.grad(sum(penalties, functional.cross_entropy(logits, labels)), parameters)

    def run_inference_pass():
        compute_summed_scores(network, pyramid, votes=1)

    def call_and_synchronise(function):
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def measure_milliseconds(function):
        seconds = [
            measure_seconds(call_and_synchronise, function) for _ in range(WARM_UP_PASSES + context.repeats)
        ]
        return 1000 * statistics.median(seconds[WARM_UP_PASSES:])

    def measure_megabytes(function):
        weights = sum(tensor.nbytes for tensor in network.state_dict().values())
        return (
            weights + measure_peak_bytes(function, device, context.temporary_directory / "trace.json")
        ) / 1e6

    with use_one_torch_thread(), limit_kernel_threads(1), kernels():
        pyramid = send_to_device(to_tensors(build_input(), device), device)
        with torch.no_grad():  # as in training, norms and radii are measured first and then frozen
            for _ in range(CALIBRATION_PASSES):
                network.train()(pyramid)
        network.eval()
        training = measure_milliseconds(run_training_pass), measure_megabytes(run_training_pass)
        with cache_constants({}):  # as in prediction
            inference = [measure_milliseconds(run_inference_pass)]
        with cache_constants({}):  # empty again, so that the folded copies of the weights count
            inference.append(measure_megabytes(run_inference_pass))
        return (
            name,
            *training,
            *inference,
            sum(map(torch.numel, parameters)) / 1e6,
            measure_milliseconds(build_input),
        )


def run_benchmark(context):
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the profiler logs each start and stop
    cloud = read_central_pillar(context.corpus / SCAN)
    print_table(
        f"A pillar {np.ptp(cloud.points[:, 0]):.0f} m wide of {POINTS:,} points, one to a voxel of "
        f"{VOXEL} m, on {context.device} with one thread and random weights: the median of {context.repeats} "
        "passes. Training is the forward and backward pass, without the optimiser. Memory is the weights "
        "plus the peak of the tensors that a pass makes, with its gradients and folded weights; it leaves "
        "out the pyramid, the optimiser's state and the libraries. The paper ran batches of 16 on a GPU, "
        "and gives the time for one pillar.",
        {"Network": "", "Training ms": ".1f", "Training MB": ",.0f", "Inference ms": ".2f"}
        | {"Inference MB": ",.0f", "Parameters, M": ".2f", "Pyramid ms": ".1f"},
        [*(call_in_subprocess(measure_network, name, cloud, context) for name in NETWORKS), *PAPER_ROWS],
    )

"""One thread's time by stage on the headline scan, and how far each stage is from its limit."""

import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from unittest.mock import patch

from harness import HEADLINE_SCAN, LIBRARIES, measure_seconds, print_table

import lcpseg
from lcpseg.cli.process import configure_process
from lcpseg.progress import SILENT


def count_bytes(*values):
    """The bytes of the arrays among `values`: the least that a call must read and write."""
    return sum(
        count_bytes(*value) if isinstance(value, tuple) else getattr(value, "nbytes", 0) for value in values
    )


def count_feature_bytes(pyramid, cloud, *_):
    return count_bytes(cloud, pyramid.voxel_features, pyramid.point_features)


def count_dense_operations(outputs, _, weight, *__):
    return 2 * len(outputs) * weight.numel()


def count_lcp_operations(outputs, features, _, weight, *__):
    """For each support: the assignment network, its matrix times 16 neighbours' features, and the kernel."""
    assignment = 16 * 3 * 16 + 2 * (16 + 1) * 16 * 16
    return 2 * len(outputs) * (assignment + 16 * 16 * features.shape[1] + weight.numel())


# A stage, a function of lcpseg, and a function that counts its work from its result and arguments.
PROBES = (
    ("tiling", "inference.segmenter.Segmenter.add_source", None),
    ("tiling", "inference.inputs.PointSource.add_points", count_bytes),
    ("tiling", "inference.tiling.Tiling.pop_ready_pillars", None),
    ("tiling", "inference.tiling.Tiling.read_pillar", count_bytes),
    ("thinning", "geometry.pyramid.thin_voxels", count_bytes),
    ("thinning", "geometry.levels.thin_voxels", count_bytes),
    ("neighbours", "geometry.pyramid.build_levels", None),
    ("neighbours", "geometry.levels.find_neighbours_in_order", count_bytes),
    ("features", "inference.scoring.build_pyramid", count_feature_bytes),
    ("network: LCP", "nn.cpu.autograd.FusedLCP.apply", count_lcp_operations),
    ("network: dense", "nn.cpu.autograd.FusedDense.apply", count_dense_operations),
    ("network: pool", "nn.cpu.autograd.FusedPool.apply", count_bytes),
    ("network: the rest", "inference.scoring.compute_summed_scores", None),
    ("ground refiner", "nn.refiner.GroundRefiner.refine", None),
    ("heights above ground", "inference.decoding.compute_heights_above_ground", count_bytes),
    ("score accumulation", "inference.scoring.compute_blend_weights", count_bytes),
    ("score accumulation", "inference.segmenter.Segmenter._store_predictions", None),
    ("score accumulation", "inference.decoding.LogitDecoder.decode_scores", count_bytes),
    ("score accumulation", "inference.results.LabelStore._assemble_chunk", None),
    ("write", "survey.output.compute_full_digest", None),
    ("write", "io.scan.Scan.write_labelled", None),
)
ARITHMETIC_STAGES = ("network: LCP", "network: dense")  # the others count bytes


class StageProfiler:
    """Attributes the process's CPU time to the innermost open stage."""

    def __init__(self):
        self.seconds, self.work = Counter(), Counter()
        self.stage, self.stage_start_time = "other", time.process_time()

    def switch_stage(self, stage):
        now = time.process_time()
        self.seconds[self.stage] += now - self.stage_start_time
        self.stage, self.stage_start_time = stage, now

    def wrap_timed(self, stage, function, count_work=None):
        def wrapper(*arguments, **keywords):
            outer_stage = self.stage
            self.switch_stage(stage)
            result = function(*arguments, **keywords)
            self.switch_stage(outer_stage)
            self.work[stage] += count_work(result, *arguments) if count_work else 0
            return result

        return wrapper

    @contextmanager
    def attach_probes(self):
        def patch_function(name, wrap):
            owner_name, _, attribute = name.rpartition(".")
            owner = resolve_name(f"lcpseg.{owner_name}")
            patch.object(owner, attribute, wrap(getattr(owner, attribute))).start()

        def map_serially(function, jobs, _):  # with a worker thread, stages would overlap
            yield from map(function, jobs)

        def wrap_reader(chunks):
            return lambda *arguments: iter(
                self.wrap_timed("read", partial(next, chunks(*arguments), None)), None
            )

        for stage, name, count_work in PROBES:
            patch_function(name, partial(self.wrap_timed, stage, count_work=count_work))
        patch_function("io.reader.Reader.read_chunks", wrap_reader)
        patch_function("inference.scoring.prefetch_map", lambda _: map_serially)
        try:
            yield
        finally:
            self.switch_stage("other")
            patch.stopall()


def run_benchmark(context):
    small_scan, scan = context.small_scan, context.prepare_scan(HEADLINE_SCAN)
    profiler = StageProfiler()
    with configure_process(1, SILENT):
        profiler.switch_stage("import")
        import_seconds = measure_seconds(exec, LIBRARIES, clock=time.process_time)
        label_file, options = lcpseg.label_file, lcpseg.PredictOptions(threads=1)
    profiler.switch_stage("load model and kernels")
    label = partial(label_file, model=lcpseg.load_model("airborne"), options=options, overwrite=True)
    label(small_scan, context.get_output_path(small_scan))
    profiler.switch_stage("other")
    with profiler.attach_probes():
        point_count = label(scan, context.get_output_path(scan)).points

    import ceilings

    flop_rate, copy_rate = ceilings.measure_flop_rate(), ceilings.measure_copy_rate()
    decoding_seconds = ceilings.measure_decoding_seconds(scan, "Z", "CLASSIFICATION", "FLAGS")
    limits = {
        "import": (f"`{LIBRARIES}`", import_seconds),
        "read": ("lazrs decoding the same layers", decoding_seconds),
        "write": ("laspy encoding every layer", ceilings.measure_encoding_seconds(scan)),
    }
    for stage, work in (+profiler.work).items():
        unit, rate = ("GFLOP", flop_rate) if stage in ARITHMETIC_STAGES else ("GB", copy_rate)
        limits[stage] = (f"{work / 1e9:.3g} {unit}", work / rate)

    rows, total, probed_stages = [], profiler.seconds.total(), [stage for stage, *_ in PROBES]
    for stage in dict.fromkeys(["import", "load model and kernels", "read", *probed_stages, "other"]):
        seconds, (work, limit) = profiler.seconds[stage], limits.get(stage, (None, None))
        rows.append((stage, seconds, seconds / total, work, limit, seconds / limit if limit else None))
    print_table(
        f"`{HEADLINE_SCAN}`, {point_count:,} points, on one thread. One core peaks at {flop_rate / 1e9:.0f} "
        f"GFLOP/s in float32, and copies {copy_rate / 1e9:.1f} GB/s (read plus written). Bytes count only a "
        "stage's inputs and outputs, so no sort or search can reach that limit. "
        "Loading includes labelling a small scan.",
        {
            "Stage": "",
            "Core-seconds": ".2f",
            "Fraction": ".0%",
            "Work": "",
            "Limit, s": ".3f",
            "Ratio": ".1f",
        },
        [*rows, ("total", total, 1, None, None, None)],
    )

"""The Triton kernels against the torch layer: on a GPU if there is one, otherwise in Triton's interpreter."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from lcpseg.nn import lcp, triton_check
from lcpseg.nn.lcp import LCP
from lcpseg.nn.ops import Neighbourhoods, plain_torch
from lcpseg.nn.triton_check import compute_relative_error, find_triton_error

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cuda" if torch.cuda.is_available() and not INTERPRETED else "cpu"
CAN_LAUNCH = INTERPRETED or DEVICE == "cuda"
needs_launch = pytest.mark.skipif(not CAN_LAUNCH, reason="test_in_the_interpreter runs these")


@pytest.fixture
def triton():
    return pytest.importorskip("triton")


def create_random_case(inputs, outputs, points, supports):
    """A layer with no parameter at its initial value, and its arguments, 300 m from the origin."""
    torch.manual_seed(0)
    layer = LCP(inputs, outputs).eval()
    norm = layer.kernel.norm
    for tensor in (layer.window, layer.radius, norm.weight, norm.running_var):
        tensor.detach().uniform_(0.5, 2)
    for tensor in (norm.bias, norm.running_mean):
        tensor.detach().normal_()
    positions = 300 + torch.randn(3, points).T  # not contiguous
    centres = positions if supports == points else 300 + torch.randn(supports, 3)
    neighbours = torch.randint(points, (supports, 16), dtype=torch.int32)
    neighbours[::2, 5:] = neighbours[::2, :1]  # duplicates tie in the max-pool
    neighbourhoods = Neighbourhoods(*(tensor.to(DEVICE) for tensor in (positions, centres, neighbours)))
    return layer.to(DEVICE), torch.randn(points, inputs).to(DEVICE), neighbourhoods


@needs_launch
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("inputs", "outputs", "points", "supports"),
    [(16, 16, 17, 17), (48, 32, 70, 7), (64, 64, 1, 1), (512, 16, 20, 2), (16, 16, 20, 0)],
)
@torch.no_grad()
def test_launch_equals_the_torch_layer(triton, monkeypatch, inputs, outputs, points, supports, dtype):
    layer, features, neighbourhoods = create_random_case(inputs, outputs, points, supports)
    features = features.to(dtype)
    with plain_torch():
        expected = layer(features.float(), neighbourhoods)
        monkeypatch.setattr(lcp, "uses_triton", lambda features: True)
        with torch.autocast(DEVICE, torch.float16, enabled=dtype == torch.float16):
            actual = layer(features, neighbourhoods)
    assert actual.dtype == dtype and actual.shape == expected.shape
    is_exact = INTERPRETED and dtype == torch.float32  # the interpreter does not round to TF32
    assert compute_relative_error(actual, expected) < (1e-5 if is_exact else 1e-2)


@needs_launch
@pytest.mark.parametrize(
    ("inputs", "points", "supports"), [(16, 11, 11), (48, 40, 7), (32, 20, 2), (16, 5, 0)]
)
def test_launch_gives_the_gradients_of_the_torch_layer(triton, inputs, points, supports):
    scale = 1 if INTERPRETED else 1000  # on a GPU, enough rows to average out the TF32 rounding
    layer, features, neighbourhoods = create_random_case(inputs, 16, points * scale, supports * scale)
    features = (features + 0.5).requires_grad_()
    sources = [features, *layer.list_packed_parameters()]
    d_output = torch.randn(16 * inputs, supports * scale, device=DEVICE).T + 0.5  # not contiguous
    actual, expected = (
        torch.autograd.grad(aggregate(features, neighbourhoods), sources, d_output)
        for aggregate in (layer.aggregate_with_triton, layer.aggregate)
    )
    errors = list(map(compute_relative_error, actual, expected))
    assert max(errors) < (1e-4 if INTERPRETED else triton_check.PARAMETER_TOLERANCE), errors


@needs_launch
@pytest.mark.parametrize(("dtype", "with_gradients"), [(torch.float32, True), (torch.float16, False)])
def test_launch_passes_the_start_up_comparison(triton, monkeypatch, dtype, with_gradients):
    if INTERPRETED:
        monkeypatch.setattr(triton_check, "POINT_COUNT", 8)
    rng_state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(DEVICE, torch.float16):
        assert find_triton_error.__wrapped__(LCP, torch.device(DEVICE), dtype, with_gradients) is None
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.skipif(CAN_LAUNCH, reason="the kernels run in this process")
def test_in_the_interpreter(triton):
    """Triton chooses between compiling and interpreting as it is imported, so this takes a new process."""
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_launch"]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr


@pytest.mark.skipif(INTERPRETED, reason="the interpreter compiles nothing")
@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("aggregate_forward", "fp16"), ("aggregate_forward", "fp32"), ("aggregate_backward", "fp32")],
)
def test_compiles_without_a_gpu(triton, tmp_path, capability, name, dtype):
    """Run with `-s` to see what each kernel uses."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from lcpseg.nn import triton_lcp

    kernel = getattr(triton_lcp, name)
    types = {"neighbours": "*i32", "support_count": "i32", "chunk_count": "i32"}
    types |= dict.fromkeys(("features", "assigned", "d_assigned"), f"*{dtype}")
    types = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types.values()) if kind[0] == "*"}
    source = ASTSource(kernel, types, {}, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), dict(triton_lcp.LAUNCH_OPTIONS))

    binary = tmp_path / "lcp.cubin"
    binary.write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    shared = compiled.metadata.shared
    print(f"{name} sm_{capability} {dtype}: {registers} registers, {spilled} B spilled, {shared} B shared")
    assert shared <= 48 << 10
    if capability >= 80:
        assert spilled <= 64
        assert "mma" in compiled.asm["ptx"]


def test_runs_only_on_a_gpu_that_passed_the_comparison(monkeypatch):
    def make_features(is_cuda=True, channels=48):
        return SimpleNamespace(is_cuda=is_cuda, device=None, dtype=torch.float32, shape=(5, channels))

    monkeypatch.setattr(lcp, "find_triton_error", lambda *_: None)
    assert lcp.uses_triton(make_features())
    assert not lcp.uses_triton(make_features(is_cuda=False))
    assert not lcp.uses_triton(make_features(channels=24))
    with plain_torch():
        assert not lcp.uses_triton(make_features())
    monkeypatch.setattr(lcp, "find_triton_error", lambda *_: "an error")
    assert not lcp.uses_triton(make_features())


def test_the_comparison_reports_a_missing_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "lcpseg.nn.triton_lcp", raising=False)
    error = find_triton_error.__wrapped__(LCP, torch.device(DEVICE), torch.float32, True)
    assert error.startswith("ModuleNotFoundError")


@pytest.mark.parametrize(
    ("corrupt", "name"),
    [
        (lambda output: 1.05 * output, "output"),
        (lambda output: torch.nan * output, "output"),
        (lambda output: 2 * output - output.detach(), "features"),
    ],
)
def test_the_comparison_reports_wrong_results(monkeypatch, corrupt, name):
    monkeypatch.setattr(triton_check, "POINT_COUNT", 50)
    monkeypatch.setattr(LCP, "aggregate_with_triton", lambda *arguments: corrupt(LCP.aggregate(*arguments)))
    assert find_triton_error.__wrapped__(LCP, torch.device(DEVICE), torch.float32, True).endswith(name)

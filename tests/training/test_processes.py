"""Real processes: killed, interrupted, and several at once."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from training.toys import SMALL_TOML, compute_min_recall, generate_colours, generate_scene, write_las

from lcpseg import label_points, load_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and the interface `lo`")
TESTS = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS.parent)]),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


@pytest.fixture
def arguments(tmp_path):
    xyz, codes = generate_scene()
    scan = write_las(tmp_path / "a.las", xyz, codes, **generate_colours(codes))
    (tmp_path / "recipe.toml").write_text(SMALL_TOML)
    files = [scan, "-o", tmp_path / "out/model.safetensors", "--recipe", tmp_path / "recipe.toml"]
    return ["train", *map(str, files), "--device", "cpu", "--threads", "1"]


def run_until(step, stop_signal, command):
    """Send `stop_signal` to `command` after `step` steps. Return its exit status and stderr."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell makes its background jobs ignore Ctrl-C, and only a signal with a handler is reset in a child.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, env=ENVIRONMENT | {"STALL_AFTER": str(step)}, **pipes) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            if any(line.split()[1] == str(step) for line in process.stdout):
                process.send_signal(stop_signal)
            messages = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    return process.returncode, messages


def assert_outputs_and_load_model(directory):
    names = sorted(path.name for path in directory.iterdir())
    assert names == ["model.curve.png", "model.metrics.jsonl", "model.safetensors"]
    return load_model(directory / "model.safetensors")


def assert_learned(model):
    xyz, truth = generate_scene(1)
    assert compute_min_recall(label_points(xyz, fields=generate_colours(truth), model=model), truth) > 0.75


def test_the_same_command_resumes_after_ctrl_c_and_after_a_kill_in_a_later_stage(
    tmp_path, arguments, command
):
    command_line = [
        sys.executable,
        "-m",
        "training.stepped",
        *arguments,
        "--network",
        "fusion",
        "--minutes",
        "0.75",
    ]
    status, messages = run_until(20, signal.SIGINT, command_line)
    assert status == 130
    assert "Traceback" not in messages

    status, messages = run_until(18, signal.SIGKILL, command_line)
    assert status == -signal.SIGKILL
    assert "Resuming" in messages
    assert not (tmp_path / "out/model.safetensors").exists()

    other = command(tmp_path / "a.las", "-o", tmp_path / "out/model.safetensors", "--network", "lcp")
    assert other.exit_code == 1
    assert "other scans or settings" in other.stderr

    last = subprocess.run(command_line, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    assert "Stage 1" not in last.stderr
    assert "Stage 2" in last.stderr
    assert len(last.stdout.splitlines()) < 25
    assert_learned(assert_outputs_and_load_model(tmp_path / "out"))
    log = list(map(json.loads, (tmp_path / "out/model.metrics.jsonl").read_text().splitlines()))
    steps = [entry["step"] for entry in log]
    assert steps == sorted(set(steps))
    assert list(dict.fromkeys(entry["stage"] for entry in log)) == ["geometry", "colour", "fusion"]


def run_torchrun(module, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command_line = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-port",
        str(port),
    ]
    command_line += ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "-m", module, *arguments]
    result = subprocess.run(command_line, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def test_two_ranks_end_with_one_model(tmp_path, arguments):
    messages = run_torchrun("lcpseg", *arguments, "--minutes", "0.002").stderr
    assert (messages.count("Classes:"), messages.count("Wrote")) == (1, 1)
    assert list(assert_outputs_and_load_model(tmp_path / "out").settings.classes) == [2, 5, 6]


def test_two_ranks_hold_equal_weights_at_every_step_of_every_stage(tmp_path, arguments):
    result = run_torchrun("training.stepped", *arguments, "--network", "fusion", "--minutes", "0.5")
    lines = [line.split() for line in result.stdout.splitlines()]
    first, second = ([total for rank, _, total in lines if rank == expected] for expected in "01")
    assert first == second
    assert len(set(first)) >= 30
    assert_learned(assert_outputs_and_load_model(tmp_path / "out"))

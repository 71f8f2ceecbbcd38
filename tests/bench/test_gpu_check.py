"""The packed GPU check must pass on the emulated GPU and lavapipe, and fail when it should."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
COMPARISON = "cuda compare llama-3.2-1b.4 f16 without cuBLASLt"
SPEED = "cuda speed llama-3-8b q4_k_m prompt of 2048"

pytestmark = pytest.mark.heavy


class Check:
    def __init__(self, folder, report):
        self.folder, self.report = folder, report

    def __call__(self, *arguments, status, rehearse=True, **variables):
        """Gives the verdict and the result of each step."""
        # Without site-packages, since the machine with the GPU may have none.
        command = [sys.executable, "-S", self.folder / "check.py", "--report", self.report, *arguments]
        command += ["--rehearse", "--patience", "3600"] if rehearse else []
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        self.output = result.stdout + result.stderr
        assert result.returncode == status, self.output
        assert ("The check passed" in self.output) == (status == 0)
        steps = json.loads(self.report.with_suffix(".json").read_text())["steps"]
        return {name: f"{step['verdict']}: {step['detail']}" for name, step in steps.items()}

    def log(self):
        return self.report.with_suffix(".log").read_text()

    def wrap(self, program, script):
        """`script` runs first whenever the program is started for cuda."""
        path = self.folder / "bin" / program
        path.rename(f"{path}.real")
        path.write_text(
            f'#!/bin/bash\nif [[ " $* " == *" cuda "* ]]; then {script}; fi\nexec "$0.real" "$@"\n'
        )
        path.chmod(0o755)


@pytest.fixture(scope="module")
def unpacked(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    subprocess.run([ROOT / "scripts/pack-gpu-check", folder / "check.tar", build], check=True)
    subprocess.run(["tar", "xf", "check.tar"], cwd=folder, check=True)
    return folder / "gpu-check"


@pytest.fixture
def check(unpacked, tmp_path):
    return Check(
        shutil.copytree(unpacked, tmp_path / "gpu-check", copy_function=os.link), tmp_path / "report.md"
    )


def test_the_archive_holds_what_a_bare_machine_lacks(unpacked):
    names = {path.name for path in (unpacked / "lib").iterdir()}
    assert {
        "libvulkan.so.1",
        "libEGL.so.1",
        "libGLdispatch.so.0",
        "libX11.so.6",
        "vk_layer_settings.txt",
    } < names
    layer = json.loads((unpacked / "lib/VkLayer_khronos_validation.json").read_text())
    assert layer["layer"]["library_path"] in names
    assert not {"libc.so.6", "libstdc++.so.6"} & names


def test_a_part_passes_on_both_backends_and_resuming_runs_only_the_rest(check):
    only = f"suite$|{COMPARISON}|{SPEED}$"
    steps = check("--only", only, "--cases", "ANanPasses", status=0)
    assert list(steps) == [
        "cuda device",
        "vulkan device",
        "cuda suite",
        "vulkan suite",
        COMPARISON,
        SPEED,
        "bandwidth",
    ]
    assert all(result.startswith("passed") for result in steps.values())
    assert "ANanPassesThroughEveryRowOp/cuda_emulated_132 (" in check.log()
    assert re.search(r"prompt of 2048 \| [\d,]+ \|", check.report.read_text())

    steps = check(
        "--only", only, "--skip", "vulkan", "--cases", "ANanPasses|WritePageLeaves", "--resume", status=0
    )
    assert (steps["cuda suite"], steps["vulkan suite"]) == ("passed: 2 cases", "passed: 1 cases")
    assert len(re.findall(r"OK \] \S+/cuda_emulated_132", check.log())) == 2
    assert COMPARISON not in check.output

    check.wrap("gpu_logits", "true")
    check("--resume", status=1)
    assert "another build" in check.output


@pytest.mark.slow
def test_every_step_passes_its_rehearsal(check):
    steps = check("--cases", "ANanPasses|Ragged", "--skip", "qa", status=0)
    assert [name for name, result in steps.items() if not result.startswith("passed")] == [
        name for name in steps if "sanitizer" in name
    ]
    assert all(re.match(r"passed: [1-9]\d* parameters", steps[f"{one} sweep"]) for one in ("cuda", "vulkan"))


def test_it_fails_when_nothing_runs(check):
    assert check("--only", "no such step", status=1) == {}
    assert check("--only", "cuda qa", status=1)["cuda qa"] == "skipped: it needs --model"
    assert "nothing ran" in check.output
    assert (
        check("--only", "cuda suite$", "--cases", "Absent", status=1)["cuda suite"]
        == "FAILED: it has no cases"
    )

    steps = check(status=1, rehearse=False, CUDA_VISIBLE_DEVICES="", VK_LOADER_DRIVERS_SELECT="lvp*")
    assert steps["vulkan device"] == "skipped: it has only a software device"
    assert list(steps) == ["cuda device", "vulkan device"]


def test_a_backend_that_does_not_load_is_not_taken_for_a_missing_device(check):
    plugin = check.folder / "plugins/backends/aprhost-vulkan.so"
    plugin.unlink()
    plugin.write_text("no library")
    steps = check("--only", "suite$", "--cases", "ANanPasses", status=1)
    assert steps["vulkan device"].startswith("FAILED")
    assert steps["cuda suite"].startswith("passed")


def test_running_out_of_memory_fails_every_step(check):
    little = {"APRHOST_EMULATED_GPU": "memory=100000", "APRHOST_VULKAN_MEMORY_BYTES": "1"}
    steps = check(
        "--only",
        f"vulkan suite$|{COMPARISON}|{SPEED}$",
        "--cases",
        "NanPasses|PageLeaves",
        status=1,
        **little,
    )
    assert steps["vulkan suite"].startswith("FAILED: 2 of 2 cases")
    assert all(re.match("FAILED.*memory", steps[name]) for name in (COMPARISON, SPEED))


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("exit 0", "0 of 141 rows"),
        ('"$0.real" "$@"; truncate -s 0 "$6"; truncate -s 1M "$6"; exit', "off by 1 in 32 short prompts"),
        # As if one row of the last matrix were left out.
        (
            'head -c -512 "$1" >"$1.x"; head -c 512 /dev/zero >>"$1.x"; set -- "$1.x" "${@:2}"',
            "logits are off by",
        ),
    ],
    ids=["no step", "no logits", "one wrong row"],
)
def test_a_comparison_fails_for_steps_that_do_nothing_or_go_slightly_wrong(check, script, complaint):
    check.wrap("gpu_logits", script)
    assert re.match(f"FAILED.*{complaint}", check("--only", COMPARISON, status=1)[COMPARISON])


def test_a_check_that_is_stopped_does_not_pass(check):
    check.wrap("aprhost", "kill -TERM $PPID; exec sleep infinity")
    steps = check("--only", "cuda speed", status=1)
    assert {result.partition(":")[0] for name, result in steps.items() if "speed" in name} == {"UNFINISHED"}

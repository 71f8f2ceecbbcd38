"""How the GPU check judges: its suite runner, its bounds, its sweep, and what it fits on a machine."""

import importlib
import itertools
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "bench/gpu_check"
GB = 10**9

# It prints what GoogleTest does. After any fault, the later cases of the process would fail too.
SUITE = r"""#!/bin/bash
if [[ $1 == --gtest_list_tests ]]; then
  echo "Cuda/EveryBackend."
  printf '  %s/gpu  # GetParam() = 8-byte object\n' A Fails B Crashes C Hangs D Skips E
  exit
fi
IFS=: read -ra cases <<<"${3#*=}"
for name in "${cases[@]}"; do
  echo "[ RUN      ] $name"
  case $name in
    *Fails*) echo "[  FAILED  ] $name, where GetParam() = 8-byte object (1 ms)"; exit 1 ;;
    *Crashes*) kill -SEGV $$ ;;
    *Hangs*) touch "$0.hung"; exec sleep infinity ;;
    *Skips*) echo "[  SKIPPED ] $name (0 ms)" ;;
    *) echo "[       OK ] $name (1 ms)" ;;
  esac
done
"""


@pytest.fixture
def parts(monkeypatch):
    monkeypatch.syspath_prepend(SOURCE.parent)
    monkeypatch.syspath_prepend(SOURCE)
    names = ["shapes", *(path.stem for path in SOURCE.glob("*.py"))]
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


@pytest.fixture
def machine(parts, tmp_path):
    report = parts.steps.Report(tmp_path / "report.md", "", "", resumes=False)
    return parts.machine.Machine(tmp_path, report, False, math.inf, 100)


@pytest.fixture
def suite(parts, machine, monkeypatch, tmp_path):
    program, clock = tmp_path / "bin/backend_tests", [0]
    program.parent.mkdir()
    program.write_text(SUITE)
    program.chmod(0o755)
    hung = Path(f"{program}.hung")

    def now():
        """Time passes only while a case hangs."""
        clock[0] += 30 if hung.exists() else 0
        return clock[0]

    wait = machine.wait
    monkeypatch.setattr(machine, "wait", lambda *arguments: (wait(*arguments), hung.unlink(True))[0])
    monkeypatch.setattr(parts.machine, "monotonic", now)
    for module in (parts.machine, parts.suites):
        monkeypatch.setattr(module, "HERE", tmp_path)
    machine.cores = 1
    return lambda pattern="", tool=(): parts.suites.Suite(machine, "gpu", pattern, tool)


def test_the_cases_after_one_that_fails_crashes_hangs_or_skips_still_run(parts, suite, tmp_path):
    outcome = parts.steps.Outcome()
    with pytest.raises(parts.steps.Failed) as failure:
        suite().run(outcome)
    assert str(failure.value) == (
        "4 of 9 cases: Fails (failed), Crashes (sigsegv), Hangs (it hung for 100 s), Skips (skipped)"
    )
    assert [name[-5] for name, problem in outcome.progress.items() if not problem] == list("ABCDE")
    assert (tmp_path / "report.log").read_text().count("--gtest_fail_fast") == 5


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('"$@"; exit 1', "its process had exit code 1"),
        ("true", "it did not start"),
        ('"$@"; echo ========= Race', "in its process: Race"),
    ],
)
def test_a_tool_that_finds_a_fault_or_runs_no_case_fails_them(parts, suite, script, complaint):
    with pytest.raises(parts.steps.Failed, match=f"2 of 2 cases: A .{complaint}"):
        suite(r"\.[AB]/", tool=["sh", "-c", script, "tool"]).run(parts.steps.Outcome())


@pytest.mark.parametrize(
    ("distances", "rounding", "complaint"),
    [
        ([0.01, math.nan], [0.01], "inf in b"),
        ([0.001, 0.021], [0.01], "0.021 in b"),
        ([0.03, 0.03], [0.001, 0.02], "on average"),
        ([0.01], [0.01], "1 of 2 rows"),
        ([0, 0], [0.3], "can judge nothing"),
        ([0, 0], [0.01, math.nan], "can judge nothing"),
    ],
)
def test_logits_fail_beyond_twice_the_rounding_or_under_a_useless_bound(
    parts, distances, rounding, complaint
):
    assert "2 rows" in parts.comparisons.judge(["a", "b"], [0.019, 0.001], [0.01])
    with pytest.raises(parts.steps.Failed, match=complaint):
        parts.comparisons.judge(["a", "b"], distances, rounding)


@pytest.mark.parametrize(
    ("effects", "best"),
    [
        ({"a=2": (1.1, 1), "a=3": (1.2, 1), "b=2": (1, 1.1)}, "a=3,b=2"),
        ({"a=2": (1.04, 1)}, ""),  # Within the noise of the first rate.
        ({"a=2": (1.5, 0.9)}, ""),
        ({"a=2": (1.2, 1), "b=2": (1.1, 1), "a=2,b=2": (0.5, 1)}, "a=2"),
    ],
)
def test_the_sweep_names_only_settings_that_beat_the_noise_and_lose_nowhere(parts, effects, best):
    usual = itertools.cycle([100, 97, 103])

    def measure(_, setting):
        factors = (
            [effects[setting]]
            if setting in effects
            else [effects.get(one, (1, 1)) for one in setting.split(",")]
        )
        prompt, steps = (100 * math.prod(column) for column in zip(*factors, strict=True))
        return {"prompt": prompt if setting else next(usual), "steps": steps}, {
            "a": ["1", "2", "3"],
            "b": ["1", "2"],
        }

    assert parts.sweep.Sweep(measure, "", parts.steps.Outcome()).best(parts.sweep.WORKS[:1]) == best


@pytest.mark.parametrize(
    "rates", [[100, 100, 100, 120, 100, 100], [100, 100, 100, 120, 120, 120]], ids=["luck", "drift"]
)
def test_the_sweep_names_no_setting_that_only_seemed_faster(parts, rates):
    runs = iter(({"steps": rate}, {"a": ["1", "2"]}) for rate in rates)
    assert (
        parts.sweep.Sweep(lambda *_: next(runs), "", parts.steps.Outcome()).best(parts.sweep.WORKS[:1]) == ""
    )


@pytest.fixture
def files(parts, machine, build):
    files = parts.models.Models(machine)
    files.generator = parts.shapes.Generator(build / "bench/seeded_model")
    return files


def test_models_lose_layers_until_they_fit_the_card_and_the_disk(parts, files):
    models, wanted = parts.models, list(parts.comparisons.PROMPT_TOKENS)

    def sizes(card, disk):
        files.shapes = {model: parts.shapes.Shape.of(model[0]) for model in wanted}
        files.fit(card * GB, 60 * GB, disk * GB)
        return {model: files.sizes(model).weight_bytes / GB for model in wanted}

    roomy, small_card, small_disk = sizes(80, 45), sizes(12, 45), sizes(80, 24)
    # The published files have 4.9 and 18.6 GB.
    assert (roomy[models.LLAMA], roomy[models.EXPERTS]) == pytest.approx((4.9, 18.6), rel=0.01)
    assert small_card[models.LLAMA] == roomy[models.LLAMA]
    assert 7 < small_card[models.EXPERTS] < 9
    assert 21 < sum(small_disk.values()) <= 22


def test_a_rate_is_judged_by_the_bytes_that_a_step_reads(parts, machine, files):
    llama = parts.models.LLAMA
    files.shapes[llama] = parts.shapes.Shape.of(llama[0])
    speeds, work = parts.speeds.Speeds(machine, files, 3000 * GB), parts.speeds.Work(llama, 0, 2)
    assert speeds.share(work, 325) == " (50%)"
    with pytest.raises(parts.steps.Failed, match="cannot have run"):
        speeds.share(work, 3250)


@pytest.mark.parametrize("name", ["llama-3-8b", "qwen3-0.6b", "qwen3-30b-a3b", "qwen3.5-2b", "gemma-4-e2b"])
def test_each_family_of_shapes_is_a_model_that_runs(parts, files, aprhost, tmp_path, name):
    shape = parts.models.miniature(parts.shapes.Shape.of(name))
    path = files.generator.write(shape, "q4_k_m", tmp_path / "model.gguf")
    result = aprhost("bench", path, "--backend", "cpu", "--prompt-tokens", 2, "--new-tokens", 1)
    assert "decode" in result.stdout
    assert "warning" not in result.stderr

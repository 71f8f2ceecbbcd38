"""Which backend a model gets, when one that outranks `cpu` has a fault."""

import json
from pathlib import Path

import pytest

NAMED = ["--backend", "erring"]


def test_a_right_backend_is_the_default(erring, right_reply):
    result = erring.run("")
    assert result.stderr.startswith("backend: erring") and result.stdout == right_reply


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ("wrong", "it computes 66 rows of attention with f32 wrongly: its logits differ"),
        ("nan", "its logits are not valid"),
        ("crash=list", "it crashed while listing its devices: Aborted: a last word"),
        ("crash=open", "it crashed while opening its device"),
        ("crash=compile", "and compiling attention with f32: Aborted"),
        ("crash=step", "it crashed while computing 66 rows"),
        ("crash=destroy", "it crashed while"),
        ("exit=step", "exit status 0"),
        ("lose=step", "it could not compute 66 rows of attention with f32: the device was lost"),
    ],
)
def test_a_faulty_backend_is_passed_over_and_refused_by_name(erring, right_reply, faults, reason):
    result = erring.run(faults)
    assert result.stdout == right_reply
    assert result.stderr.startswith("backend: cpu") and reason in result.stderr
    assert reason in erring.run(faults).stderr and not erring.has_probed()
    refusal = erring.run(faults, *NAMED, status=9)
    assert refusal.stdout == "" and reason in refusal.stderr


@pytest.mark.parametrize("call", ["list", "step"])
def test_a_backend_that_hangs_is_passed_over_and_killed(erring, right_reply, call):
    erring.run("", "--cpu")  # So that only the backend that hangs meets the short limit.
    erring.run("kill=open" if call == "step" else "kill=list")
    result = erring.run(f"hang={call}", APRHOST_PROBE_SECONDS=1)
    assert result.stdout == right_reply and "it hung for 1 s while" in result.stderr
    assert not any(Path(f"/proc/{process}").exists() for process in erring.processes())
    assert "it hung" in erring.run(f"hang={call}").stderr and not erring.has_probed()


def test_without_the_probe_the_fault_changes_the_reply(erring, right_reply):
    assert erring.run("wrong", APRHOST_PROBE="off").stdout != right_reply
    assert not erring.verdicts.exists()


def test_a_wrong_cpu_gives_way_to_reference(erring, build, right_reply):
    erring.plugins = ["--add-plugins", build / "tests" / "erring-cpu"]
    result = erring.run("", TEST_FAULTS_cpu="wrong")
    assert result.stdout == right_reply
    assert result.stderr.startswith("backend: reference") and "'cpu' failed its probe" in result.stderr
    erring.run("", "--cpu", status=9, TEST_FAULTS_cpu="wrong")


def test_a_wrong_gpu_does_not_satisfy_the_demand_for_one(erring):
    assert "'erring:0' failed its probe" in erring.run("wrong,devices=0", "--gpu", status=9).stderr


def test_a_swap_to_a_wrong_backend_is_refused(erring, right_reply):
    result = erring.run("wrong", "--cpu", "--swap-backend", "erring@2")
    assert result.stdout == right_reply and "failed its probe" in result.stderr


def test_a_draft_model_gets_a_verdict_of_its_own(erring, aprhost, tiny, tmp_path):
    aprhost("convert", tiny, tmp_path / "draft.gguf", "--quantize", "q8_0")
    lines = erring.run("wrong=q8_0", "--draft", tmp_path / "draft.gguf").stderr.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("backend:")] == ["cpu", "erring"]


def test_the_tools_that_look_for_faults_run_a_wrong_backend_by_name(erring, tiny, tmp_path):
    trace = ["trace", tiny, "--ids", "-", "--logits", tmp_path / "out.npy", "--json"]
    assert json.loads(erring("wrong", *trace, stdin="[1, 2]").stdout)["backend"] == "cpu"
    for options in (NAMED, ["--cpu", "--swap-backend", "erring@1"]):
        assert json.loads(erring("wrong", *trace, *options, stdin="[1, 2]").stdout)["backend"] == "erring"
    sides = ["--backend-a", "reference", "--backend-b", "erring"]
    for command, status in ((["diff", tiny, tiny, *sides], 1), (["qa", tiny, *NAMED], 5)):
        result = erring("wrong", *command, status=status)
        assert "matmul" in result.stdout and "its probe" not in result.stderr


def test_the_list_of_plugins_survives_one_that_crashes(erring):
    assert "it crashed while listing its devices" in erring("crash=list", "plugins").stdout


def test_a_backend_that_refuses_the_probes_models_runs_only_by_name(erring, right_reply):
    faults = "single,wrong,devices=0"
    result = erring.run(faults)
    assert result.stdout == right_reply
    assert "only if you name it" in result.stderr and "one sequence at most" in result.stderr
    erring.run(faults, "--gpu", status=9)
    assert erring.chosen(faults, "--backend", "erring:0") == "erring:0"
    assert "swapped to erring" in erring.run(faults, "--cpu", "--swap-backend", "erring@2").stderr


def test_a_cpu_that_refuses_the_probes_models_takes_the_real_one(erring, build):
    erring.plugins = ["--add-plugins", build / "tests" / "erring-cpu"]
    assert erring.chosen("", TEST_FAULTS_cpu="single") == "cpu"


@pytest.mark.parametrize(("flags", "first"), [("00", 0), ("20", 1), ("12", 1), ("120", 2)])
def test_discrete_gpus_of_first_choice_come_first(erring, flags, first):
    assert erring.chosen(f"devices={flags}") == f"erring:{first}"


def test_a_slow_integrated_gpu_runs_only_on_request(erring):
    faults = "devices=1,sleep=30"
    erring.run("devices=1", "--gpu")
    errors = erring.run(faults).stderr
    assert errors.startswith("backend: cpu") and "erring:0 is an integrated GPU, and it takes" in errors
    assert erring.chosen(faults) == "cpu" and not erring.has_probed()
    assert erring.chosen(faults, "--gpu") == "erring:0"


def test_a_slow_integrated_gpu_does_not_get_what_a_discrete_one_cannot_hold(erring):
    errors = erring.run("devices=01,full=0,sleep=30").stderr
    assert errors.startswith("backend: cpu") and "out of device memory; erring:1 is an integrated" in errors


def test_a_fast_integrated_gpu_is_the_default(erring, build):
    erring.plugins += ["--add-plugins", build / "tests" / "erring-cpu"]
    erring.run("", "--cpu")
    assert erring.chosen("devices=1", TEST_FAULTS_cpu="sleep=100") == "erring:0"


@pytest.mark.parametrize("setting", [{"APRHOST_PROBE": "0"}, {"APRHOST_PROBE_SECONDS": "1 s"}])
def test_a_bad_setting_is_named(erring, setting):
    ((name, value),) = setting.items()
    assert f"{name} is '{value}'; expected" in erring.run("", status=2, **setting).stderr

"""The built-in plugins conform, and wrong ones do not."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.abi import FIXTURES, proxy

ROOT = Path(__file__).resolve().parents[3]
MODEL = FIXTURES / "v1-bf16.gguf"
ROW_OPS = "RowOpsMatchReference"


def outcomes(report):
    return {f"{check['plugin']}/{check['check']}": check["outcome"] for check in report["checks"]}


def not_passed(report):
    return {name: outcome for name, outcome in outcomes(report).items() if outcome != "passed"}


def test_the_formats_conform(aprhost, build):
    report = aprhost.json("conform", build / "plugins/formats")
    assert not_passed(report) == {}
    assert {f"{name}/RefusesTruncatedFiles" for name in ("apr", "gguf", "safetensors")} <= set(
        outcomes(report)
    )


def test_a_format_writes_each_model_or_says_why_not(aprhost, build, seeded):
    models = [MODEL, seeded("llama").folder, FIXTURES / "v1-bf16.apr", FIXTURES / "v1-q8_0.safetensors"]
    names = [f"{name}/RoundTripsModel{i + 1}" for name in ("apr", "gguf", "safetensors") for i in range(4)]
    options = [f"--model={model}" for model in models] + [f"--only={name}" for name in names]
    report = aprhost.json("conform", build / "plugins/formats", *options)
    found = outcomes(report)
    assert [found[name] for name in names[:6]] == ["passed"] * 5 + ["skipped"]
    assert found["safetensors/RoundTripsModel2"] == "passed"
    assert all(
        check["outcome"] == "passed" or "is unused" in check["details"][0] for check in report["checks"]
    )

    folder, env = proxy(build, "format", "loses-a-ninth-tensor")
    report = aprhost.json("conform", folder, "--model", MODEL, env=env, status=5)
    assert not_passed(report) == {"proxy/RoundTripsModel1": "failed"}


@pytest.mark.parametrize(
    ("added", "checked"), [("./pl", "pl"), ("link", "pl/"), ("pl", "link"), (".", "pl/../pl")]
)
def test_a_folder_may_be_on_the_search_path_under_another_name(
    aprhost, build, tmp_path, monkeypatch, added, checked
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(build / "plugins/stages", "pl")
    Path("link").symlink_to("pl")
    command = ["--add-plugins", added, "conform", checked, "--stage", "cast:type=f16"]
    assert outcomes(aprhost.json(*command, "--only", "cast/Loads")) == {"cast/Loads": "passed"}
    Path("pl/a.plugin.toml").write_text("abi = 2")
    assert aprhost.json(*command, status=5)["counts"]["failed"] == 1


def test_the_stages_conform(aprhost, build):
    report = aprhost.json(
        "conform", build / "plugins/stages", "--stage", "quantize:type=q4_k_m", "--stage", "cast:type=f16"
    )
    assert not_passed(report) == {} and {"cast/Loads", "quantize/Loads"} <= set(outcomes(report))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("plugin", "source"),
    [("byte-bpe", "smollm2"), ("sentencepiece-bpe", "mistral-v3"), ("unigram", "t5"), ("wordpiece", "bert")],
)
def test_the_tokenizers_conform(aprhost, build, tokenizer_source, plugin, source):
    report = aprhost.json("conform", build / "plugins", "--only", plugin, "--model", tokenizer_source(source))
    assert not_passed(report) == {f"{plugin}/AgreesWithOthers": "skipped"}


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_backend_conforms_on_every_op(aprhost, build, backend):
    header = (ROOT / "sdk/include/aprhost/abi/graph.h").read_text()
    table = header[header.index(" * op ") :].split("\n *\n")[0]
    ops = {
        op
        for names in re.findall(r"^ \* (\w+(?:, \w+)*) ", table, re.MULTILINE)[1:]
        for op in names.split(", ")
    }
    report = aprhost.json("conform", build / "plugins", "--only", backend)
    assert not_passed(report) == {}
    assert {"matmul", "mul", "gated_delta"} <= ops == set(report["ops"][backend]["compiled"])


# The GoogleTest suite runs the same cases on these, so only the slow run repeats them all.
@pytest.mark.heavy
@pytest.mark.parametrize("check", ["/RefusesTheUnknown", pytest.param("", marks=pytest.mark.slow)])
@pytest.mark.parametrize("backend", ["cuda", "vulkan"])
def test_a_gpu_backend_conforms(aprhost, build, cuda_emulation, backend, check):
    folder = cuda_emulation if backend == "cuda" else build / "plugins"
    assert not_passed(aprhost.json("conform", folder, "--only", backend + check)) == {}


@pytest.mark.parametrize(
    ("kind", "twist", "check", "detail"),
    [
        ("format", "loses-a-tensor", "RoundTrips", "differs"),
        ("format", "zeroes-past-a-mebibyte", "RoundTrips", "file of 5 MiB: the bytes of tensor"),
        ("format", "opens-anything", "RefusesTruncatedFiles", "it opened the first 4 of"),
        ("format", "crashes", "SurvivesDamage", "it died: Aborted"),
        ("format", "hides-write-errors", "ReportsAFailedWrite", "it reported success"),
        (
            "tokenizer",
            "ignores-spans",
            "FindsControlTokensOnlyInTheTemplate",
            "a message made a control token",
        ),
        ("tokenizer", "mixes-streams", "StreamsAreIndependent", "beside another stream"),
        ("tokenizer", "needs-its-own-thread", "ThreadsAgree", "one thread alone"),
        ("tokenizer", "drops-a-letter", "KeepsLetters", "it comes back as"),
        ("tokenizer", "drops-a-letter", "AgreesWithOthers", "the ids are"),
        ("backend", "takes-silu-for-gelu", ROW_OPS, "gelu_tanh"),
        ("backend", "ignores-attributes", "RefusesTheUnknown", "an unknown attribute"),
        ("backend", "lacks-every-op", "RefusesTheUnknown", "it refuses even a lone embed"),
        (
            "backend",
            "lacks-a-cache-and-takes-keys-for-queries",
            "StatesMatchReferenceOverRaggedBatches",
            "gated_delta",
        ),
        ("stage", "depends-on-the-piece", "RowsAreTheSameHoweverTheyAreRead", "read one by one"),
        ("stage", "says-nothing", "SaysWhatItChanges", "it gave no note"),
        ("stage", "ignores-options", "RefusesAnUnknownOption", "it accepted"),
        ("stage", "hides-read-errors", "PassesOnAFailedRead", "although its input failed"),
    ],
)
def test_a_wrong_plugin_fails(aprhost, build, kind, twist, check, detail):
    folder, env = proxy(build, kind, twist)
    options = ["--only", f"proxy/{check}", "--stage", "proxy:type=f32"] + ["--model", MODEL] * (
        kind != "format"
    )
    (result,) = aprhost.json("conform", folder, *options, env=env, status=5)["checks"]
    assert result["outcome"] == "failed" and detail in result["details"][0]
    assert outcomes(aprhost.json("conform", folder, *options, env=proxy(build, kind)[1])) == {
        f"proxy/{check}": "passed"
    }


def test_a_failure_says_how_to_reproduce_it(aprhost, build, tmp_path):
    folder, env = proxy(build, "stage", "says-nothing")
    folder = shutil.copytree(folder, tmp_path / "Ann's plugins")
    lines = aprhost("conform", folder, "--stage", "proxy:type=f16", env=env, status=5).stdout.splitlines()
    start = lines.index("FAILED   proxy/SaysWhatItChanges")
    assert lines[-1] == "5 passed, 1 failed, 0 refused, 0 skipped"
    program, *arguments = shlex.split(lines[start + 2].split("to reproduce: ")[1])
    for extra in ([], ["--no-fork"]):
        assert (
            aprhost(*arguments, *extra, env=env, status=5).stdout.splitlines()[:3] == lines[start : start + 3]
        )


def test_a_check_that_hangs_fails(aprhost, build):
    folder, env = proxy(build, "format", "hangs")
    report = aprhost(
        "conform", folder, "--only", "proxy/RefusesTruncatedFiles", "--timeout", 1, env=env, status=5
    )
    assert "it did not finish in 1 s" in report.stdout and " --timeout 1 --only " in report.stdout


def test_a_refused_op_is_neither_passed_nor_failed(aprhost, build):
    folder, env = proxy(build, "backend", "lacks-gelu")
    report = aprhost.json("conform", folder, "--only", f"proxy/{ROW_OPS}", env=env)
    assert outcomes(report) == {f"proxy/{ROW_OPS}": "refused"}
    assert report["ops"]["proxy"]["refused"] == ["gelu_tanh"] and "silu" in report["ops"]["proxy"]["compiled"]


def test_what_cannot_be_checked_does_not_pass(aprhost, build, tmp_path):
    result = aprhost("conform", build / "plugins/tokenizers", status=5)
    assert "it needs a --model" in result.stdout and "no check could run" in result.stderr
    assert "no such folder" in aprhost.refusal("conform", tmp_path / "none", status=3)
    assert "no .plugin.toml" in aprhost.refusal("conform", tmp_path, status=3)
    only = ["--only", "gguf/Loads", "--only", "gguf/Typo"]
    assert "'gguf/Typo'" in aprhost.refusal("conform", build / "plugins", *only, status=2)
    result = aprhost("conform", build / "plugins", "--only", "quantize/RefusesAnUnknownOption", status=5)
    assert "give it --stage quantize:KEY=VALUE" in result.stdout
    (tmp_path / "a.plugin.toml").write_text("abi = 2")
    (check,) = json.loads(aprhost("conform", tmp_path, "--json", status=5).stdout)["checks"]
    assert check["plugin"].endswith("a.plugin.toml") and "ABI version 2" in check["details"][0]

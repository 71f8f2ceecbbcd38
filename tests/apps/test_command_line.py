"""Help, bad arguments, the search for plugins, and the trace and bench commands."""

import re
import shutil
import statistics

import pytest
from support.help import command_names


def test_version(aprhost):
    assert re.fullmatch(r"aprhost \d+\.\d+\.\d+\n", aprhost("--version").stdout)


def test_every_command_has_help_with_an_example(aprhost):
    names = command_names(aprhost)
    assert {"run", "tokenize", "plugins", "manifest", "inspect", "tensors", "bench", "trace", "pull"} <= set(
        names
    )
    for name in names:
        assert f"Examples:\n  aprhost {name}" in aprhost(*name.split(), "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no command"),
        ("walk", "unknown command 'walk'"),
        ("run", "MODEL is missing"),
        ("run a b c", "unexpected argument 'c'"),
        ("run a --temp 1", "--temp"),
        ("run a -p", "prompt"),
        ("run a -n 1 -n 2", "only once"),
        ("run a -n ten", "--max-tokens needs a whole number"),
        ("run a -n -2", "--max-tokens needs a whole number"),
        ("run a --temperature 0,7", "not '0,7'"),
        ("run a --temperature nan", "not 'nan'"),
        ("run a --top-p 1.5", "from 0 to 1"),
        ("run a --threads 0", "--threads"),
        ("run a --gpu --no-gpu", "only one of"),
        ("trace a --ids b", "--logits"),
    ],
)
def test_bad_arguments(aprhost, arguments, cause):
    assert cause in aprhost.refusal(*arguments.split(), status=2)


def test_a_value_may_look_like_an_option(aprhost, seeded):
    model = seeded("llama").gguf
    for text in ["- a list", "--json", "-v", "-p", ""]:
        assert (
            aprhost("tokenize", model, "-p", text).stdout
            == aprhost("tokenize", model, "-f", "-", stdin=text).stdout
        )


def test_a_missing_model(aprhost, tmp_path):
    assert "none.gguf" in aprhost.refusal("run", tmp_path / "none.gguf", "-p", "a", status=3)


@pytest.mark.parametrize("option", [["--gpu"], ["--backend", "tpu"], ["--backend", "cpu:7"]])
def test_a_requested_backend_never_falls_back(aprhost, build, seeded, tmp_path, option):
    keep = shutil.ignore_patterns("*cuda*", "*vulkan*")
    plugins = shutil.copytree(build / "plugins", tmp_path / "plugins", ignore=keep)
    assert "backend" in aprhost.refusal(
        "--plugins", plugins, "run", seeded("llama").gguf, "-p", "a", *option, status=9
    )


def test_an_empty_plugin_folder(aprhost, build, seeded, tmp_path):
    command = ["run", seeded("llama").gguf, "-p", "a", "-n", 1]
    expected = f"no format plugins were found in {tmp_path}"
    assert expected in aprhost.refusal("--plugins", tmp_path, *command, status=6)
    assert expected in aprhost.refusal(*command, status=6, env={"APRHOST_PLUGINS": str(tmp_path)})
    aprhost("--plugins", build / "plugins", *command, env={"APRHOST_PLUGINS": str(tmp_path)})
    aprhost("--plugins", tmp_path, "--add-plugins", build / "plugins", *command)


def test_broken_plugins_are_named_and_the_others_work(aprhost, build, seeded, tmp_path):
    manifest = (build / "plugins/formats/aprhost-gguf.plugin.toml").read_text()
    (tmp_path / "garbled.plugin.toml").write_text("id = ")
    (tmp_path / "newer.plugin.toml").write_text(manifest.replace("abi = 1", "abi = 2"))
    (tmp_path / "text.plugin.toml").write_text(manifest.replace("gguf", "text"))
    (tmp_path / "aprhost-text.so").write_text("not a library")
    errors = aprhost("--add-plugins", tmp_path, "run", seeded("llama").gguf, "-p", "a", "-n", 1).stderr
    assert "garbled.plugin.toml: line 1" in errors
    assert "newer.plugin.toml: made for ABI version 2" in errors
    assert "aprhost-text.so" in errors


@pytest.mark.parametrize(
    ("ids", "status", "cause"),
    [
        ("[]", 4, "array of token ids"),
        ("[1, 320]", 4, "item 1"),
        ("[-1]", 4, "item 0"),
        (str([1] * 513), 8, "512"),
    ],
)
def test_trace_refuses_bad_ids_and_keeps_an_earlier_result(aprhost, seeded, tmp_path, ids, status, cause):
    out = tmp_path / "logits.npy"
    out.write_text("earlier")
    assert cause in aprhost.refusal(
        "trace", seeded("gpt2").gguf, "--ids", "-", "--logits", out, stdin=ids, status=status
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_bench_reports_medians(aprhost, seeded):
    options = ["--prompt-tokens", 20, "--new-tokens", 4, "--depth", 70, "--parallel", 2, "--repetitions", 4]
    report = aprhost.json("bench", seeded("llama").gguf, *options)
    for work in ("prefill", "decode"):
        assert len(report[f"{work}_samples"]) == 4
        assert report[f"{work}_tokens_per_second"] == pytest.approx(
            statistics.median(report[f"{work}_samples"])
        )


def test_logits_never_replace_another_kind_of_file(aprhost, seeded, tmp_path):
    model = shutil.copy(seeded("gpt2").gguf, tmp_path)
    assert "not replaced" in aprhost.refusal(
        "trace", model, "--ids", "-", "--logits", model, stdin="[1]", status=5
    )


def test_json_does_not_end_at_a_zero_byte(aprhost, seeded, tmp_path):
    command = ["trace", seeded("gpt2").gguf, "--ids", "-", "--logits", tmp_path / "out.npy"]
    assert "zero byte at offset 3" in aprhost.refusal(*command, stdin="[1]\0,2]", status=4)


@pytest.mark.parametrize("command", ["bench", "tensors"])
def test_a_manifest_counts_where_no_tokenizer_is_needed(aprhost, seeded, tmp_path, command):
    (tmp_path / "wrong.toml").write_text('[model]\narchitecture = "gpt2"')
    aprhost.refusal(command, seeded("llama").gguf, "--manifest", tmp_path / "wrong.toml", status=5)


def test_a_named_folder_outranks_what_its_weights_carry(aprhost, seeded, tmp_path):
    aprhost("convert", seeded("llama").folder, tmp_path / "model.safetensors")
    config = (seeded("llama").folder / "config.json").read_text()
    (tmp_path / "config.json").write_text(config.replace("silu", "relu"))
    aprhost("run", tmp_path / "model.safetensors", "-p", "a", "-n", 1)
    assert "'relu'" in aprhost.refusal("run", tmp_path, "-p", "a", status=6)


def test_nothing_is_downloaded_for_a_run_that_cannot_work(aprhost, tmp_path):
    command, env = ["run", "hf://some/model", "-p", "a"], {"HF_HUB_OFFLINE": "1"}  # A download would exit 10.
    aprhost.refusal("--plugins", tmp_path, *command, "--quantize", "q8_0", status=6, env=env)
    aprhost.refusal(*command, "--backend", "cpuu", status=9, env=env)

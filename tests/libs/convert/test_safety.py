"""Damage is found, and a conversion that fails leaves everything as it was."""

import os
import resource
import shutil
import subprocess

import numpy as np
import pytest
from support.files import raw_safetensors
from support.help import command_names
from support.seeded import gguf_tensors, write_gguf

OUTPUTS = ["m.gguf", "m.apr", "m.safetensors", "folder"]


def weights_of(model):
    return model / "model.safetensors" if model.is_dir() else model


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def large_model(path, mebibytes):
    """One tensor of zeros, which take no room on the disk."""
    size = mebibytes << 20
    head = raw_safetensors({"t": {"dtype": "F32", "shape": [size // 4096, 1024], "data_offsets": [0, size]}})
    path.write_bytes(head)
    os.truncate(path, len(head) + size)
    return path


@pytest.mark.parametrize("output", OUTPUTS)
def test_damage_that_keeps_the_size_is_found(aprhost, seeded, tmp_path, output):
    model = tmp_path / output
    aprhost("convert", seeded("llama").gguf, model)
    checks = {check["name"]: check["outcome"] for check in aprhost.json("validate", model)["checks"]}
    assert [checks[name] for name in ["hashes", "network", "values", "tokenizer"]] == ["passed"] * 4
    overwrite(weights_of(model), weights_of(model).stat().st_size - 5000, bytes(4))
    for command in [["validate", model], ["convert", model, tmp_path / "next.apr"]]:
        message = aprhost(*command, status=5).stderr
        assert str(model) in message and "does not match its hash" in message
    assert list(tmp_path.iterdir()) == [model]


def test_the_checksum_of_apr_covers_its_metadata(aprhost, seeded, tmp_path):
    aprhost("convert", seeded("llama").gguf, tmp_path / "m.apr")
    overwrite(tmp_path / "m.apr", (tmp_path / "m.apr").read_bytes().index(b"data_source"), b"D")
    assert "CRC-32" in aprhost("validate", tmp_path / "m.apr", status=5).stderr


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_unsound_weights_are_found_without_hashes(aprhost, seeded, tmp_path, value):
    tensors = gguf_tensors(seeded("llama").model)
    tensors["blk.1.ffn_up.weight"] = np.zeros_like(tensors["blk.1.ffn_up.weight"])
    tensors["blk.1.ffn_up.weight"][-1, -1] = value
    message = aprhost(
        "validate", write_gguf(seeded("llama").model, tmp_path / "m.gguf", tensors=tensors), status=5
    ).stderr
    assert "'blk.1.ffn_up.weight'" in message and "not finite" in message


@pytest.mark.parametrize("output", OUTPUTS)
def test_every_command_refuses_a_truncated_model(aprhost, build, seeded, tmp_path, output):
    model = tmp_path / output
    aprhost("convert", seeded("llama").gguf, model)
    os.truncate(weights_of(model), weights_of(model).stat().st_size - 5000)
    sound, work = seeded("llama").gguf, ["--work-dir", tmp_path]
    alone = ["bench", "chat", "inspect", "manifest", "plugins", "tensors", "trace", "validate"]
    commands = [[name, model] for name in alone] + [
        ["conform", build / "plugins/tokenizers", "--model", model],
        ["convert", model, tmp_path / "next.gguf"],
        ["diff", model, sound],
        ["diff", sound, model],
        ["perplexity", model, "-f", "-"],
        ["perplexity", sound, "-f", "-", "--against", model],
        ["qa", model, "--skip-ollama"],
        ["qa", model, "--matrix", "--no-gpu", *work],
        ["qa", sound, "--skip-ollama", "--safetensors-path", model],
        ["rosetta", "chain", model, "apr", "gguf", *work],
        ["rosetta", "inspect", model],
        ["rosetta", "verify", model],
        ["run", model, "-p", "x"],
        ["run", sound, "-p", "x", "--draft", model],
        ["serve", model, "--port", 0],
        ["tokenize", model, "-p", "x"],
        ["trace", model, "--payload"],
    ]
    without_model = {"completion", "list", "manual", "pull"}
    assert {name.split()[0] for name in command_names(aprhost)} - without_model == {
        command[0] for command in commands
    }
    for command in commands:
        assert "truncated: tensor '" in aprhost.refusal(*command, status=4, stdin="the dog\n"), command
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize("output", OUTPUTS)
def test_nothing_is_replaced_without_force(aprhost, seeded, tmp_path, output):
    aprhost("convert", seeded("llama").folder, tmp_path / output)
    before = snapshot(tmp_path)
    assert "--force" in aprhost.refusal("convert", seeded("gpt2").gguf, tmp_path / output, status=5)
    assert "the source lies there" in aprhost.refusal(
        "convert", tmp_path / output, tmp_path / output, "--force", status=5
    )
    assert snapshot(tmp_path) == before
    aprhost("convert", seeded("gpt2").gguf, tmp_path / output, "--force")
    assert aprhost.json("inspect", tmp_path / output)["architecture"] == "gpt2"
    assert list(tmp_path.iterdir()) == [tmp_path / output]


def test_force_does_not_remove_what_is_not_a_model(aprhost, seeded, tmp_path):
    folder = shutil.copytree(seeded("llama").folder, tmp_path / "folder")
    (folder / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert "'notes.txt'" in aprhost.refusal("convert", seeded("gpt2").gguf, folder, "--force", status=5)
    aprhost.refusal("convert", folder, folder / "model.safetensors", "--force", status=5)
    assert snapshot(tmp_path) == before


def test_an_empty_folder_is_filled_unless_it_is_the_current_one(aprhost, seeded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "the current one" in aprhost.refusal("convert", seeded("gpt2").gguf, ".", status=5)
    os.mkdir("empty")
    aprhost("convert", seeded("gpt2").gguf, "empty/")
    assert os.listdir() == ["empty"] and "config.json" in os.listdir("empty")


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_write_that_fails_leaves_the_earlier_output(aprhost, seeded, tmp_path, output):
    aprhost("convert", seeded("llama").gguf, tmp_path / output)
    before = snapshot(tmp_path)
    result = subprocess.run(
        [aprhost.path, "convert", seeded("qwen2").gguf, tmp_path / output, "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (7, "") and f"{output}: cannot write" in result.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.heavy
def test_tensors_stream(aprhost, tmp_path):
    source = large_model(tmp_path / "large.safetensors", 1024)
    command = [aprhost.path, "convert", source, tmp_path / "m.apr", "--weights-only", "--quantize", "bf16"]
    two_processors = sorted(os.sched_getaffinity(0))[:2]  # Each thread's stack counts too.
    command = ["taskset", "-c", ",".join(map(str, two_processors)), *command]
    # Private memory counts against this limit, and mapped files do not.
    subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20)),
        check=True,
    )
    assert (tmp_path / "m.apr").stat().st_size > 512 << 20
    (tmp_path / "m.apr").unlink()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--portable", "--lossless"], "exclude each other"),
        (["--quantize", "q9"], "q9"),
        (["--stage", "polish"], "polish"),
        (["--stage", "cast:f16"], "KEY=VALUE"),
        (["--dialect", "huggingface"], "stores the dialect gguf"),
    ],
)
def test_bad_options(aprhost, seeded, tmp_path, options, cause):
    assert cause in aprhost.refusal("convert", seeded("llama").gguf, tmp_path / "m.gguf", *options, status=2)

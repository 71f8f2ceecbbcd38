"""Inputs on which other runtimes have gone wrong, at the sizes at which they did."""

import ctypes.util
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.files import gguf_keys, rewrite_gguf, stored_tensors
from support.tiny import tiny_tensors, write_tiny

OUTPUTS = ["m.gguf", "m.apr", "m.safetensors", "folder"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("tiny"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_template_in_chat_template_json_survives_conversion(aprhost, tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "source")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(
        json.dumps({"chat_template": "{% for m in messages[::-1] %}{{ m.content }};{% endfor %}"})
    )
    messages = json.dumps([{"role": "user", "content": text} for text in ["first", "last"]])
    for output in OUTPUTS:
        aprhost("convert", folder, tmp_path / output)
        assert (
            aprhost.json("tokenize", tmp_path / output, "--messages", "-", stdin=messages)["text"]
            == "last;first;"
        )


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_32_heads_with_8_key_heads_go_to_gguf_and_back(aprhost, tmp_path, architecture):
    tensors = tiny_tensors(heads=32, key_heads=8)
    if architecture == "qwen2":
        for name in [f"model.layers.0.self_attn.{letter}_proj" for letter in "qkv"]:
            tensors[f"{name}.bias"] = tensors[f"{name}.weight"][:, 0].copy()
    source = write_tiny(tmp_path / "source", tensors, model_type=architecture)
    aprhost("convert", source, tmp_path / "m.gguf")
    for letter, heads in [("q", 32), ("k", 8)]:
        rows = tensors[f"model.layers.0.self_attn.{letter}_proj.weight"]
        if architecture == "llama":
            rows = rows.reshape(heads, 2, 8, -1).swapaxes(1, 2)
        assert stored_tensors(tmp_path / "m.gguf")[f"blk.0.attn_{letter}.weight"][2] == rows.tobytes()
    foreign = rewrite_gguf(tmp_path / "m.gguf", tmp_path / "n.gguf", {"aprhost.source": None})
    aprhost("convert", foreign, tmp_path / "back")
    assert stored_tensors(tmp_path / "back") == stored_tensors(source)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("token", "count", "reason"), [(151779, 3, "length"), (151645, 0, "stop"), (151643, 0, "stop")]
)
def test_qwens_spare_ids_go_on_and_both_of_its_ends_stop(
    aprhost, tokenizer_source, tmp_path, token, count, reason
):
    tensors = {name: np.zeros_like(values) for name, values in tiny_tensors(rows=151936, width=8).items()}
    for ones in [
        tensors["model.embed_tokens.weight"],
        tensors["model.norm.weight"],
        tensors["lm_head.weight"][token],
    ]:
        ones[:] = 1
    source = write_tiny(tmp_path / "source", tensors)
    (source / "tokenizer.json").unlink()
    shutil.copytree(tokenizer_source("qwen2.5"), source, dirs_exist_ok=True)
    (source / "generation_config.json").write_text('{"eos_token_id": [151645, 151643]}')
    aprhost("convert", source, tmp_path / "m.gguf")
    for model in [source, tmp_path / "m.gguf"]:
        result = aprhost.json("run", model, "--raw", "-p", "a", "-n", 3, "--threads", 1)
        assert (result["text"], result["finish_reason"]) == ("", reason)
        assert result["tokens"][:count] == [token] * count
    assert aprhost.json("inspect", source)["tokenizer"]["tokens"] == 151665


def test_one_q4_1_tensor_among_floats_is_computed_with(aprhost, tiny, tmp_path):
    aprhost("convert", tiny, tmp_path / "m.gguf")
    kind, name = gguf.GGMLQuantizationType.Q4_1, "blk.0.ffn_down.weight"
    blocks = gguf.quantize(tiny_tensors()["model.layers.0.mlp.down_proj.weight"], kind)
    (tmp_path / "ids").write_text("[1, 40, 299]")

    def logits(tensor, backend):
        model = rewrite_gguf(
            tmp_path / "m.gguf", tmp_path / "n.gguf", {"aprhost.hashes": None}, {name: tensor}
        )
        aprhost(
            "trace", model, "--ids", tmp_path / "ids", "--logits", tmp_path / "l.npy", "--backend", backend
        )
        return np.load(tmp_path / "l.npy")

    expected = logits((gguf.dequantize(blocks, kind), None), "reference")
    assert np.array_equal(logits((blocks, kind), "reference"), expected)
    # Activations are rounded to 8 bits.
    assert np.abs(logits((blocks, kind), "cpu") - expected).max() < np.abs(expected).max() / 32


@pytest.mark.parametrize("output", OUTPUTS)
def test_validate_names_a_setting_that_has_changed(aprhost, tiny, tmp_path, output):
    model = tmp_path / output
    aprhost("convert", tiny, model)
    assert {check["name"]: check["outcome"] for check in aprhost.json("validate", model)["checks"]}[
        "settings"
    ] == "passed"
    if output == "folder":
        edit_json(model / "config.json")
        aprhost("validate", model)
        edit_json(model / "config.json", rope_theta=778.0)
    elif output == "m.gguf":
        assert gguf_keys(model)["llama.rope.freq_base"][1] == 777
        model = rewrite_gguf(model, tmp_path / "n.gguf", {"llama.rope.freq_base": 778.0})
    elif output == "m.apr":
        model.write_bytes(model.read_bytes().replace(b'"rope_theta":777', b'"rope_theta":778'))
    else:
        (tmp_path / "config.json").write_text((tiny / "config.json").read_text().replace("777", "778"))
        model = model.rename(tmp_path / "model.safetensors").parent
    result = aprhost("validate", model, status=5)
    assert "the setting '" in result.stdout and (output == "m.apr" or "rope" in result.stdout)


def test_a_namesake_library_of_another_program_is_named(aprhost, build, tiny, tmp_path):
    ctypes.CDLL(ctypes.util.find_library("z"))
    zlib = next(word for word in Path("/proc/self/maps").read_text().split() if "/libz.so" in word)
    shutil.copy(build / "plugins/backends/aprhost-cpu.plugin.toml", tmp_path)
    shutil.copy(zlib, tmp_path / "aprhost-cpu.so")
    message = aprhost.refusal("--add-plugins", tmp_path, "run", tiny, "-p", "a", "--backend", "cpu", status=9)
    assert f"{tmp_path}/aprhost-cpu.so: not a plugin" in message


def test_moved_backends_are_missed_with_the_place_that_was_searched(aprhost, build, tiny, tmp_path):
    for kind in ["formats", "tokenizers"]:
        shutil.copytree(
            build / "plugins" / kind, tmp_path / kind, ignore=shutil.ignore_patterns("CMakeFiles")
        )
    message = aprhost.refusal("--plugins", tmp_path, "run", tiny, "-p", "a", status=6)
    assert f"no backend plugins were found in {tmp_path}" in message


def test_a_template_that_cannot_be_rendered_is_not_replaced(aprhost, tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "m")
    for source, cause in [("{% include 'x' %}", "include"), ("{{ messages|groupby('role') }}", "groupby")]:
        (folder / "chat_template.jinja").write_text(source)
        assert cause in aprhost.refusal("run", folder, "-p", "a", status=6)


def test_the_cpu_backend_starts_no_more_threads_than_the_affinity_allows(aprhost, tiny):
    """The chat stays open on its input, so its threads can be counted."""

    def threads(*options):
        with subprocess.Popen(
            [aprhost.path, "chat", tiny, "--no-gpu", "-n", "1", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        ) as process:
            process.stdin.write(b"a\n")
            process.stdin.flush()
            assert process.stdout.readline()
            return len(os.listdir(f"/proc/{process.pid}/task"))

    assert threads() == threads("-t", "1") < threads("-t", "2")

"""Weights that stay in their file give the results of packed ones, or an error."""

import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import logits
from support.library import Library
from support.server import Server
from support.tiny import tiny_tensors, write_tiny

MIB = 1 << 20
SIZES = {"rows": 1000, "width": 256, "heads": 8, "key_heads": 4, "head_size": 32}
MLP = "model.layers.0.mlp."
REPLY = ["-p", "the fox", "-n", 4, "--temperature", 0, "--backend", "cpu"]
RUN = [*REPLY, "-t", 2]
LINE = re.compile(r"weights: (.+) stay in the file and (.+) are copied")


def size_of(text):
    number, unit = text.split()
    return float(number) * {"K": 1 << 10, "M": MIB}.get(unit[0], 1)


def write_dense(folder, change=lambda tensors: None):
    tensors = tiny_tensors(**SIZES)
    change(tensors)
    return write_tiny(folder, tensors, head_size=32)


def write_experts(folder):
    """Each expert's matrices are tensors of their own."""
    tensors = {name: values for name, values in tiny_tensors(**SIZES).items() if not name.startswith(MLP)}
    random = np.random.default_rng(1)
    for name in ["q_norm", "k_norm"]:
        tensors[f"model.layers.0.self_attn.{name}.weight"] = np.ones(32, np.float32)
    tensors[MLP + "gate.weight"] = random.standard_normal((4, 256), np.float32)
    for expert in range(4):
        for name, shape in {"gate_proj": (64, 256), "up_proj": (64, 256), "down_proj": (256, 64)}.items():
            tensors[f"{MLP}experts.{expert}.{name}.weight"] = random.standard_normal(shape, np.float32) / 2
    settings = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    return write_tiny(folder, tensors, 32, model_type="qwen3_moe", norm_topk_prob=True, **settings)


@pytest.mark.parametrize("write", [write_dense, write_experts])
@pytest.mark.parametrize("suffix", ["", ".gguf", ".apr"], ids=["folder", "gguf", "apr"])
def test_every_matrix_is_mapped_and_no_result_changes(aprhost, tmp_path, write, suffix):
    model = write(tmp_path / "model")
    if suffix:
        aprhost("convert", model, model.with_suffix(suffix))
    (tmp_path / "text").write_text(logits.PROSE)
    command = [
        "perplexity",
        model.with_suffix(suffix),
        "-f",
        tmp_path / "text",
        "--chunks",
        2,
        "--context",
        24,
    ]
    packed, mapped = (aprhost(*command, "--cpu", "--json", "--weights", way) for way in ["packed", "mapped"])
    assert re.search(r'"perplexity": ?[\d.e+]+', mapped.stdout)[0] in packed.stdout
    assert not LINE.search(packed.stderr)
    assert size_of(LINE.search(mapped.stderr)[2]) < 4096  # The norms.


def test_weights_that_are_made_while_loading_are_copied(aprhost, tmp_path):
    model = write_dense(tmp_path / "model")
    command = ["run", model, *RUN, "--quantize", "q8_0"]
    mapped = aprhost(*command, "--weights", "mapped")
    assert mapped.stdout == aprhost(*command).stdout
    assert size_of(LINE.search(mapped.stderr)[2]) > 400_000


def test_an_unknown_way_is_refused(aprhost, tmp_path):
    message = aprhost.refusal("run", write_dense(tmp_path / "model"), *RUN, "--weights", "lazy", status=2)
    assert "--weights: 'lazy' is not one of auto, mapped, packed" in message


def test_inspect_says_how_little_memory_will_do(aprhost, tmp_path):
    memory = aprhost.json("inspect", write_dense(tmp_path / "model"))["network"]["memory"]
    assert 0 < memory["weight_bytes"] - memory["mappable_bytes"] < 4096


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    """192 MiB."""
    tensors = tiny_tensors(**SIZES)
    for name, axis in {"gate_proj": 0, "up_proj": 0, "down_proj": 1}.items():
        tensors[f"{MLP}{name}.weight"] = np.repeat(tensors[f"{MLP}{name}.weight"] / 32, 1024, axis)
    return write_tiny(tmp_path_factory.mktemp("large") / "model", tensors, 32, intermediate_size=64 * 1024)


def run_limited(aprhost, model, mebibytes, *options, threads=2, kind=resource.RLIMIT_DATA):
    def limit():
        resource.setrlimit(kind, (mebibytes * MIB, mebibytes * MIB))
        resource.setrlimit(resource.RLIMIT_STACK, (8 * MIB, 8 * MIB))

    command = [aprhost.path, "run", model, *REPLY, "-t", threads, *options]
    return subprocess.run(
        map(str, command),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        preexec_fn=limit,
        check=False,
    )


@pytest.mark.heavy
def test_a_model_larger_than_memory_runs_unless_it_must_be_packed(aprhost, large_model):
    limited = run_limited(aprhost, large_model, 160)
    assert limited.returncode == 0 and "of memory is free" in limited.stderr, limited.stderr
    assert size_of(LINE.search(limited.stderr)[1]) >= 64 * MIB
    assert limited.stdout == aprhost("run", large_model, *RUN).stdout
    assert run_limited(aprhost, large_model, 160, "--weights", "packed").returncode == 6


@pytest.mark.heavy
def test_more_address_space_never_makes_a_model_fail(aprhost, large_model):
    """Around the limit at which it can be packed. Threads' stacks and alignment count against that too."""
    ways = set()
    for mebibytes in range(480, 780, 30):
        ended = run_limited(aprhost, large_model, mebibytes, threads=6, kind=resource.RLIMIT_AS)
        assert ended.returncode == 0 and "warning" not in ended.stderr, f"{mebibytes}: {ended.stderr}"
        ways.add(bool(LINE.search(ended.stderr)))
    assert ways == {True, False}


def overwrite_in(path, values, offset, data):
    start = path.read_bytes().index(values.tobytes())
    with path.open("r+b") as file:
        file.seek(start + offset)
        file.write(data)


def test_a_tensor_that_differs_from_its_hash_is_refused(aprhost, tmp_path):
    model = tmp_path / "model.gguf"
    aprhost("convert", write_dense(tmp_path / "model"), model)
    overwrite_in(model, tiny_tensors(**SIZES)[MLP + "up_proj.weight"], 1000, b"oops")
    message = aprhost.refusal("run", model, *RUN, "--weights", "mapped", status=5)
    assert "'blk.0.ffn_up.weight' does not match its hash" in message


@pytest.mark.parametrize("offset", [100, 8300, 30001, 49000])
def test_a_hole_is_refused_before_the_first_token(aprhost, tmp_path, offset):
    model = write_dense(tmp_path / "model")
    overwrite_in(
        model / "model.safetensors", tiny_tensors(**SIZES)[MLP + "up_proj.weight"], offset, bytes(16384)
    )
    message = aprhost.refusal("run", model, *RUN, "--weights", "mapped", status=5)
    assert "hole" in message and "up_proj" in message


def test_whole_rows_of_zeros_are_no_hole(aprhost, tmp_path):
    model = write_dense(tmp_path / "model", lambda tensors: tensors[MLP + "up_proj.weight"][10:40].fill(0))
    assert aprhost("run", model, *RUN, "--weights", "mapped").stdout == aprhost("run", model, *RUN).stdout


@pytest.mark.parametrize("change", ["overwrite", "same time", "truncate", "rename"])
def test_a_server_answers_from_the_old_file_or_not_at_all(aprhost, tmp_path, change):
    """The embedding is tied, so only the mapping reads the file."""

    def write(name, sign):
        tensors = {name: sign * values for name, values in tiny_tensors(**SIZES).items()}
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
        return write_tiny(tmp_path / name, tensors, 32, tie_word_embeddings=True) / "model.safetensors"

    live, new = write("live", 1), write("new", -1)
    with Server(aprhost, live.parent, "--backend", "cpu", "--weights", "mapped") as server:
        expected = server.complete(max_tokens=4, temperature=0).json()["choices"]
        before = live.stat()
        if change == "rename":
            os.replace(new, live)
            assert server.complete(max_tokens=4, temperature=0).json()["choices"] == expected
            return
        if change == "truncate":
            os.truncate(live, 0)
        else:
            shutil.copyfile(new, live)
        if change == "same time":
            os.utime(live, ns=(before.st_atime_ns, before.st_mtime_ns))
        message = server.complete(max_tokens=4, temperature=0).error(500)["message"]
        assert f"{live} has changed since it was opened" in message


def test_every_shard_is_watched(aprhost, tmp_path):
    model = write_dense(tmp_path / "model")
    expected = aprhost("run", model, *RUN, "--raw", "--json").stdout
    (model / "model.safetensors").unlink()
    tensors = tiny_tensors(**SIZES)
    shards = {name: f"model-0000{1 + (MLP in name)}-of-00002.safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_file({name: values for name, values in tensors.items() if shards[name] == shard}, model / shard)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with Server(aprhost, model, "--backend", "cpu", "--weights", "mapped") as server:
        reply = server.complete("the fox", max_tokens=4, temperature=0).json()
        assert reply["choices"][0]["text"] == json.loads(expected)["text"]
        second = model / shards[MLP + "up_proj.weight"]
        os.truncate(second, 0)
        assert f"{second} has changed" in server.complete(max_tokens=4).error(500)["message"]


def test_the_choice_outlasts_backend_swaps(aprhost, tmp_path):
    model = write_dense(tmp_path / "model")
    swaps = ["--swap-backend", "reference@1", "--swap-backend", "cpu@2"]
    result = aprhost("run", model, *RUN, "--weights", "mapped", *swaps)
    assert result.stdout == aprhost("run", model, *RUN, *swaps).stdout
    assert [size_of(copied) < 4096 for _, copied in LINE.findall(result.stderr)] == [True] * 3


def test_the_library_has_the_option(build, tmp_path):
    weights = write_dense(tmp_path / "model") / "model.safetensors"
    request = {"messages": [{"role": "user", "content": "the fox"}], "max_tokens": 4, "temperature": 0}
    replies, resident = {}, {}
    for way in ["packed", "mapped"]:
        with Library(build, weights.parent, weights=way) as library:
            replies[way] = library.answer(request)["choices"][0]["token_ids"]
            mappings = Path(f"/proc/{library.process.pid}/smaps").read_text().split(str(weights))[1:]
            resident[way] = sum(int(re.search(r"Rss: +(\d+)", mapping)[1]) for mapping in mappings)
    assert replies["mapped"] == replies["packed"]
    assert resident["mapped"] > resident["packed"] + 1000  # In KiB.

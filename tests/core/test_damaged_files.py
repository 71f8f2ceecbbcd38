"""Every command refuses a tensor that differs from its hash, or a hole; zeros that follow the rows are legal.

Where the damage lies is taken from the `gguf` package and from the formats' own tables.
"""

import json
import os
import shutil
import struct
import subprocess
import zlib

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import files, logits
from support.program import SANITIZERS
from support.tiny import tiny_tensors, write_tiny

RUN = ["-p", "the fox", "-n", 2, "-t", 2]
SIZES = {"rows": 1024, "width": 256, "heads": 8, "key_heads": 8, "head_size": 32}
QUERIES = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("damaged") / "model", tiny_tensors(**SIZES), head_size=32)


@pytest.fixture
def converted(aprhost, folder, tmp_path):
    def convert(suffix, *options):
        aprhost("convert", folder, tmp_path / f"model.{suffix}", *options)
        return tmp_path / f"model.{suffix}"

    return convert


def place_of(path, values):
    """Where the bytes of a tensor start, in any format that keeps their order."""
    return path.read_bytes().index(values.tobytes())


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def without_hashes(path):
    """As `gguf` writes the same model."""
    keys = {name: None for name in gguf.GGUFReader(path).fields if name.startswith("aprhost.")}
    return files.rewrite_gguf(path, path.with_name("foreign.gguf"), keys)


def commands(model, tmp_path):
    (tmp_path / "text").write_text(logits.PROSE)
    return [
        ["run", model, *RUN, "--backend", "cpu"],
        ["run", model, *RUN, "--backend", "reference"],
        ["run", model, *RUN, "--quantize", "q8_0"],
        ["perplexity", model, "-f", tmp_path / "text", "--chunks", 1, "--context", 16],
        ["tensors", model, "--stats"],
        ["convert", model, tmp_path / "out.gguf"],
        ["validate", model],
    ]


@pytest.mark.parametrize("suffix", ["gguf", "safetensors", "apr"])
@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("model.layers.0.mlp.up_proj.weight", ["blk.0.ffn_up.weight"]),
        # The prompt has no token of the damaged row.
        ("model.embed_tokens.weight", ["token_embd.weight"]),
    ],
    ids=["matrix", "embedding"],
)
def test_a_flipped_bit_is_refused_by_the_name_of_its_tensor(
    aprhost, converted, tmp_path, suffix, source, names
):
    model, values = converted(suffix), tiny_tensors(**SIZES)[source]
    aprhost("run", model, *RUN)
    overwrite(model, place_of(model, values) + values.nbytes - 4, bytes([values.tobytes()[-4] ^ 1]))
    for command in commands(model, tmp_path):
        message = aprhost(*command, status=5).stderr
        assert any(f"tensor '{name}' does not match its hash" in message for name in [source, *names]), (
            command
        )
        assert str(model) in message
    assert not (tmp_path / "out.gguf").exists()


def test_a_server_does_not_start_on_a_damaged_embedding(aprhost, converted):
    model, values = converted("gguf"), tiny_tensors(**SIZES)["model.embed_tokens.weight"]
    overwrite(model, place_of(model, values) + values.nbytes - 4, b"oops")
    command = [aprhost.path, "serve", model, "--port", "0", "--backend", "reference"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | SANITIZERS) as server:
        verdict = next(line for line in server.stderr if line.startswith(("ready", "error")))
        if verdict.startswith("ready"):
            server.kill()
    assert "'token_embd.weight' does not match its hash" in verdict and server.returncode == 5


def test_only_what_is_read_is_checked(aprhost, converted):
    model, values = converted("gguf"), tiny_tensors(**SIZES)["lm_head.weight"]
    overwrite(model, place_of(model, values) + 100, bytes(100_000))
    aprhost("inspect", model)
    aprhost("tokenize", model, "-p", "the fox")
    aprhost("tensors", model, "--stats", "--filter", "blk.0")
    assert "'output.weight'" in aprhost("tensors", model, "--stats", "--filter", "output", status=5).stderr


def test_an_edited_file_runs_without_the_key_that_the_message_names(aprhost, converted, tmp_path):
    model = converted("gguf")
    norm = {"output_norm.weight": (np.ones(256, np.float32), gguf.GGMLQuantizationType.F32)}
    edited = files.rewrite_gguf(model, tmp_path / "edited.gguf", tensors=norm)
    assert "remove the metadata key aprhost.hashes" in aprhost.refusal("run", edited, *RUN, status=5)
    aprhost("run", files.rewrite_gguf(edited, tmp_path / "new.gguf", {"aprhost.hashes": None}), *RUN)


def test_a_hole_in_a_folder_is_refused_by_every_command(aprhost, folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    weights = model / "model.safetensors"
    overwrite(weights, place_of(weights, tiny_tensors(**SIZES)[QUERIES]) + 5000, bytes(1 << 16))
    for command in commands(model, tmp_path):
        assert f"a hole of 65536 zero bytes in tensor '{QUERIES}'" in aprhost(*command, status=5).stderr, (
            command
        )
    assert not (tmp_path / "out.gguf").exists()
    findings = aprhost.json("diff", model, model, "--no-run", status=1)["findings"]
    assert [finding["cause"] for finding in findings] == ["zeros", "zeros"]


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_1", "q2_k", "q4_k", "q6_k"])
def test_a_hole_is_refused_wherever_it_lies(aprhost, converted, kind):
    model = without_hashes(converted("gguf", "--quantize", kind))
    aprhost("run", model, *RUN)
    sound, start = model.read_bytes(), gguf.GGUFReader(model).data_offset
    random = np.random.default_rng(1)
    holes = [(len(sound) * 4 // 5, len(sound))]
    for begin in random.integers(start + 4096, len(sound) - 50_000, 4):
        holes.append((begin, begin + random.integers(20_000, 50_000)))
    for begin, end in holes:
        model.write_bytes(sound[:begin] + bytes(int(end - begin)) + sound[end:])
        assert "there is a hole" in aprhost.refusal("run", model, *RUN, status=5), (begin, end)


def test_a_hole_in_an_apr_file_without_hashes_is_refused(aprhost, converted):
    model = converted("apr")
    content = bytearray(model.read_bytes())
    # Another fingerprint makes the entry one that does not apply.
    at = content.index(b'"aprhost.hashes":"1:') + 20
    content[at : at + 16] = b"0" * 16
    at = place_of(model, tiny_tensors(**SIZES)["lm_head.weight"]) + 3000
    content[at : at + 70_000] = bytes(70_000)
    model.write_bytes(content[:-4] + struct.pack("<I", zlib.crc32(content[:-4])))
    for command in [
        ["run", model, *RUN],
        ["validate", model],
        ["convert", model, model.with_suffix(".gguf")],
    ]:
        assert "there is a hole" in aprhost(*command, status=5).stderr


def test_a_zeroed_tail_that_starts_at_a_row_is_refused(aprhost, folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    weights = model / "model.safetensors"
    start = place_of(weights, tiny_tensors(**SIZES)[QUERIES][100:])
    overwrite(weights, start, bytes(weights.stat().st_size - start))
    assert f"from tensor '{QUERIES}' to" in aprhost.refusal("run", model, *RUN, status=5)


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_a_zeroed_header_is_called_an_interrupted_download(aprhost, folder, tmp_path, name):
    model = shutil.copytree(folder, tmp_path / "model")
    overwrite(model / "model.safetensors", 0, bytes(1 << 16))
    assert "begins with zeros" in aprhost.refusal("run", model / name, *RUN, status=4)


def pad_the_vocabulary(tensors, random):
    tensors["model.embed_tokens.weight"][300:] = tensors["lm_head.weight"][300:] = 0


def add_an_empty_layer(tensors, random):
    for name, values in tensors.items():
        if "o_proj" in name or "down_proj" in name:
            values[...] = 0


def empty_the_whole_layer(tensors, random):
    for name, values in tensors.items():
        if "layers" in name:
            values[...] = 0


def pad_both_dimensions(tensors, random):
    for values in tensors.values():
        values[..., values.shape[-1] * 5 // 8 :] = 0
        values[len(values) // 2 :] = 0


def prune(share):
    def change(tensors, random):
        for values in tensors.values():
            if values.ndim == 2:
                values[random.random(values.shape) < share] = 0
                for row in random.integers(0, len(values), 4):
                    values[row : row + 40] = 0

    return change


@pytest.mark.parametrize(
    "change",
    [
        pad_the_vocabulary,
        add_an_empty_layer,
        empty_the_whole_layer,
        pad_both_dimensions,
        prune(0.5),
        prune(0.98),
    ],
    ids=["vocabulary", "merge", "layer", "padding", "pruned", "sparse"],
)
def test_zeros_that_follow_the_rows_are_legal(aprhost, tmp_path, change):
    tensors = tiny_tensors(**SIZES)
    change(tensors, np.random.default_rng(2))
    model = write_tiny(tmp_path / "model", tensors, head_size=32)
    for kind in ["f16", "q8_0", "q4_k"]:
        aprhost("convert", model, tmp_path / f"{kind}.gguf", "--quantize", kind)
    for path in [model, *tmp_path.glob("*.gguf")]:
        aprhost("validate", path)
        aprhost("run", path, *RUN)


def test_more_shards_than_the_soft_limit_on_open_files(aprhost, tmp_path):
    names = {f"w{i}": f"model-{i}.safetensors" for i in range(300)}
    for name, shard in names.items():
        save_file({name: np.ones(4, np.float32)}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    command = [
        "sh",
        "-c",
        'ulimit -Sn 128 && exec "$@"',
        "sh",
        aprhost.path,
        "tensors",
        tmp_path,
        "--stats",
        "--json",
    ]
    result = subprocess.run(command, capture_output=True, env=os.environ | SANITIZERS, check=True)
    assert len(json.loads(result.stdout)["tensors"]) == 300


def test_a_hole_is_refused_on_a_gpu_backend(aprhost, converted):
    model = without_hashes(converted("gguf"))
    overwrite(model, place_of(model, tiny_tensors(**SIZES)["lm_head.weight"]) + 3000, bytes(70_000))
    assert "in tensor 'output.weight'" in aprhost.refusal("run", model, *RUN, "--backend", "vulkan", status=5)

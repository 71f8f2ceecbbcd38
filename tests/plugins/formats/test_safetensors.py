"""The SafeTensors codec, against the `safetensors` package."""

import json
import random
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.files import decoded, raw_safetensors, stored_tensors, table

MATRIX = np.arange(24, dtype=np.float32).reshape(3, 8)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
INDEX = "model.safetensors.index.json"


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "sharded"
    folder.mkdir()
    save_file({"a": MATRIX}, folder / "one.safetensors")
    save_file({"b": MATRIX + 1}, folder / "two.safetensors")
    save_file({"a": MATRIX + 9, "stray": MATRIX}, folder / "consolidated.safetensors")
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}))
    return folder


def test_types_shapes_and_metadata_are_read_and_written(aprhost, tmp_path):
    names = {"f16": "f2", "f32": "f4", "f64": "f8", "bool": "?", "u8": "u1", "i16": "i2", "i64": "i8"}
    tensors = {name: MATRIX.astype(dtype)[:, :3].copy() for name, dtype in names.items()}
    tensors |= {"scalar": np.array(2.5, np.float32), "empty": np.zeros((0, 4), np.float32)}
    path = tmp_path / "weights.bin"
    save_file(tensors, path, {"note": "né\n"})
    assert table(aprhost, path) == {
        **{name: (name, [3, 3]) for name in names},
        "scalar": ("f32", []),
        "empty": ("f32", [0, 4]),
    }
    assert np.array_equal(decoded(aprhost, path, "f16"), MATRIX[:, :3])
    copy = tmp_path / "copy.safetensors"
    aprhost("convert", path, copy, "--weights-only")
    assert stored_tensors(copy) == stored_tensors(path)
    assert aprhost.json("inspect", copy)["metadata"]["note"]["value"] == "né\n"


def test_shards_follow_the_index(aprhost, sharded):
    for model in [sharded, sharded / INDEX]:
        assert list(table(aprhost, model)) == ["a", "b"]
        assert np.array_equal(decoded(aprhost, model, "a"), MATRIX)
    (sharded / INDEX).write_bytes(b"\xef\xbb\xbf\r\n" + (sharded / INDEX).read_bytes())
    assert list(table(aprhost, sharded / INDEX)) == ["a", "b"]

    save_file({"c": MATRIX}, sharded / "two.safetensors")
    assert "'b' in two.safetensors, which lacks it" in aprhost.refusal("tensors", sharded, status=4)
    save_file({"a": MATRIX, "b": MATRIX}, sharded / "two.safetensors")
    assert "two tensors named 'a'" in aprhost.refusal("tensors", sharded, status=4)
    (sharded / "two.safetensors").write_text(LFS_POINTER)
    assert "two.safetensors: this is a Git LFS pointer" in aprhost.refusal("tensors", sharded, status=4)
    (sharded / "two.safetensors").unlink()
    assert "two.safetensors" in aprhost.refusal("tensors", sharded, status=3)
    (sharded / INDEX).unlink()
    assert INDEX in aprhost.refusal("tensors", sharded, status=3)


def test_a_shard_cannot_lie_outside_the_folder(aprhost, sharded, tmp_path):
    save_file({"a": MATRIX}, tmp_path / "outside.safetensors")
    for name in ["../outside.safetensors", str(tmp_path / "outside.safetensors"), 7]:
        (sharded / INDEX).write_text(json.dumps({"weight_map": {"a": name}}))
        assert "not a file inside the folder" in aprhost.refusal("tensors", sharded, status=4)


def test_siblings_are_those_of_the_link_and_not_of_its_target(aprhost, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    save_file({"a": MATRIX}, blobs / "1")
    (blobs / "2").write_text("{}")
    (blobs / "vocab.txt").write_text("not this model's")
    for name, blob in {"model.safetensors": 1, "config.json": 2, "qwen.tiktoken": 2, "README.md": 2}.items():
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    for model in [snapshot, snapshot / "model.safetensors"]:
        assert aprhost.json("inspect", model)["assets"] == {"config.json": 2, "qwen.tiktoken": 2}


def test_folders_without_safetensors(aprhost, tmp_path):
    assert "not a model" in aprhost.refusal("tensors", tmp_path, status=4)
    (tmp_path / "tokenizer.json").write_text("{}")
    assert table(aprhost, tmp_path) == {}
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK\3\4")
    assert "PyTorch pickles (pytorch_model.bin)" in aprhost.refusal("tensors", tmp_path, status=6)


def test_a_file_cut_anywhere_is_refused(aprhost, tmp_path):
    path = tmp_path / "m.safetensors"
    save_file({"a": MATRIX, "b": MATRIX}, path)
    whole = path.read_bytes()
    for size in random.Random(2).sample(range(9, len(whole)), 40):
        path.write_bytes(whole[:size])
        assert "truncated" in aprhost.refusal("tensors", path, status=4), size


ONE = json.dumps(entry(0, 4))
BAD_FILES = {
    f"needs {2**64 - 1} bytes": struct.pack("<Q", 2**64 - 1) + b"{}",
    "not valid JSON": raw_safetensors(b'{"a":'),
    "nested deeper": raw_safetensors(b'{"a":' + b"[" * 100_000),
    "'dtype' is not a string": raw_safetensors({"a": 1}),
    "'shape' is not a list of sizes": raw_safetensors({"a": entry(0, 4, [-4])}, bytes(4)),
    "not a start and an end": raw_safetensors({"a": entry(4, 0, [4])}, bytes(4)),
    "impossible shape": raw_safetensors({"a": entry(0, 0, [2**32, 2**32])}),
    "has 4 bytes, but u8 [2] needs 2": raw_safetensors({"a": entry(0, 4, [2])}, bytes(4)),
    "'a' and 'b' overlap": raw_safetensors({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6)),
    "a name may occur twice": raw_safetensors(
        f'{{"a":{ONE},"a":{json.dumps(entry(4, 8))}}}'.encode(), bytes(8)
    ),
    "before tensor 'a' belong to no tensor": raw_safetensors({"a": entry(2**64 - 5, 2**64 - 1)}, bytes(4)),
    "the last 3 bytes": raw_safetensors({"a": entry(0, 4)}, bytes(7)),
    "key 'k' is not a string": raw_safetensors({"__metadata__": {"k": 1}}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(aprhost, tmp_path, cause):
    (tmp_path / "m.safetensors").write_bytes(BAD_FILES[cause])
    message = aprhost.refusal("inspect", tmp_path / "m.safetensors", status=4)
    assert cause in message and "m.safetensors" in message


def test_an_unknown_type_is_named(aprhost, tmp_path):
    (tmp_path / "m.safetensors").write_bytes(raw_safetensors({"a": entry(0, 4, dtype="F4")}, bytes(4)))
    assert "unknown tensor type 'F4'" in aprhost.refusal("tensors", tmp_path / "m.safetensors", status=6)

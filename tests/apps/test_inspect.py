"""`inspect` and `tensors`."""

import numpy as np
import pytest
from support.files import write_gguf
from support.seeded import write_gguf as write_model

VALUES = np.random.default_rng(0).normal(1000, 2, (700, 512)).astype(np.float32)


def test_inspect_gives_settings_tokenizer_types_and_memory(aprhost, seeded, tmp_path):
    model = seeded("qwen2").model
    path = write_model(model, tmp_path / "m.gguf", "Q8_0")
    report = aprhost.json("inspect", path)
    assert (report["format"], report["architecture"], report["network"]["kv_heads"]) == ("gguf", "qwen2", 2)
    assert (report["tokenizer"]["tokens"], report["tokenizer"]["chat_templates"]) == (300, ["default"])
    assert report["weights"]["values"] == model.num_parameters()
    assert report["weights"]["types"]["q8_0"]["bits_per_weight"] == 8.5
    # Keys and values of 2 layers, 2 heads of 64, 2 bytes, 1024 tokens.
    assert (
        report["network"]["memory"]["total_bytes"] == report["weights"]["bytes"] + 2 * 2 * 2 * 64 * 2 * 1024
    )
    text = aprhost("rosetta", "inspect", path, "--hexdump").stdout
    assert "memory needed" in text and "array of string (320)" in text and "00000000  47 47 55 46" in text


def test_inspect_explains_a_model_that_cannot_run_and_escapes_its_text(aprhost, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"t": VALUES}, lambda writer: writer.add_name("\x1b[2Jname"))
    text = aprhost("inspect", path).stdout
    assert "'test' is not supported" in text and "no tokenizer" in text and "\\x1b[2Jname" in text


def test_statistics_equal_numpys(aprhost, tmp_path):
    values = VALUES.copy()
    values[-1, :6] = [np.nan, np.inf, -np.inf, 0, 0, 0]
    path = write_gguf(tmp_path / "m.gguf", {"t": values, "ints": np.arange(4, dtype=np.int32)})
    floats, ints = aprhost.json("tensors", path, "--stats")["tensors"]
    finite = values[np.isfinite(values)].astype(np.float64)
    expected = {
        "min": 0,
        "max": finite.max(),
        "mean": finite.mean(),
        "std": finite.std(),
        "zeros": 3,
        "nan": 1,
        "inf": 2,
    }
    assert floats["stats"] == pytest.approx(expected, rel=1e-9) and ints["stats"] is None
    assert "cannot be decoded" in aprhost.refusal(
        "tensors", path, "--filter", "ints", "--save", tmp_path / "t.npy", status=6
    )
    assert list(tmp_path.iterdir()) == [path]


def test_filters(aprhost, seeded, tmp_path):
    def names(*options):
        return [
            line.split()[0]
            for line in aprhost("tensors", seeded("llama").gguf, *options).stdout.splitlines()[1:]
        ]

    assert names("--filter", "attn_q") == ["blk.0.attn_q.weight", "blk.1.attn_q.weight"]
    assert names("--filter", "blk.1.*norm", "--limit", 1) == ["blk.1.attn_norm.weight"]
    assert names("--filter", "output.weight") == ["output.weight"]
    aprhost.refusal("tensors", seeded("llama").gguf, "--save", tmp_path / "t.npy", status=2)

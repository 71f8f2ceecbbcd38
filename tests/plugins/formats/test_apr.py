"""The APR codec, against a reader and writer made from the format's description."""

import random
import struct

import gguf
import numpy as np
import pytest
from support import apr
from support.apr import Entry
from support.files import decoded, gguf_keys, random_blocks, stored_tensors, table
from support.logits import trace
from support.seeded import CHAT_TEMPLATE, TEXT, make_tokenizer, write_gguf

Type = gguf.GGMLQuantizationType
IDS = [1, 40, 299, 7, 150, 33]
GOLDEN_METADATA = {
    "model_type": "linear_regression",
    "name": "golden-v2",
    "license": None,
    "data_source": None,
    "data_license": None,
    "version": "0.0.0-golden",
    "created_at": "1700000000",
    "total_size": 0,
    "param_count": 8,
}
GOLDEN_WEIGHTS = np.array([1, 2, 0.5, -0.5, 4, -2, 0.25, 8], np.float32)
GOLDEN = {
    "bias": Entry(0, (1,), struct.pack("<f", 0.125)),
    "weights": Entry(0, (8,), GOLDEN_WEIGHTS.tobytes()),
}


def write(folder, metadata, tensors, **options):
    path = folder / "m.apr"
    path.write_bytes(apr.build(metadata, tensors, **options))
    return path


def imported(seeded, names):
    """Metadata and tensors as upstream's importers write them, with the rope_type that they get wrong."""
    config = seeded.model.config
    keys = {name: value for name, (_, value) in gguf_keys(seeded.gguf).items()}
    metadata = {
        "model_type": "Auto",
        "architecture": config.model_type,
        "hidden_size": config.hidden_size,
        "num_hidden_layers": config.num_hidden_layers,
        "num_attention_heads": config.num_attention_heads,
        "num_kv_heads": config.num_key_value_heads,
        "intermediate_size": config.intermediate_size,
        "max_position_embeddings": config.max_position_embeddings,
        "rope_theta": config.rope_parameters["rope_theta"],
        "rope_type": 0,
        "rms_norm_eps": config.rms_norm_eps,
        "head_dim": None,
        "chat_template": CHAT_TEMPLATE,
        "tokenizer.vocabulary": keys["tokenizer.ggml.tokens"],
        "tokenizer.merges": keys["tokenizer.ggml.merges"],
        "tokenizer.model_type": "BPE",
        "tokenizer.pre_type": "gpt-2",
        "tokenizer.eos_token_id": 2,
        "somebody.else": {"kept": [1, 2.5]},
    }
    stored = stored_tensors(seeded.gguf if names == "gguf" else seeded.folder)
    return metadata, {name: Entry(0, tuple(shape), data) for name, (_, shape, data) in stored.items()}


def test_the_test_vector(aprhost, tmp_path):
    path = write(tmp_path, GOLDEN_METADATA, GOLDEN)
    file = path.read_bytes()
    assert (len(file), file[40:44].hex(), file[-4:].hex()) == (516, "028cc03b", "353f0f55")
    assert table(aprhost, path) == {"bias": ("f32", [1]), "weights": ("f32", [8])}
    assert np.array_equal(decoded(aprhost, path, "weights"), GOLDEN_WEIGHTS)
    assert "checksum   passed" in aprhost("validate", path, "--weights-only").stdout


@pytest.mark.parametrize("options", [{"footer": False}, {"flags": 0}, {"flags": 0x20}, {"magic": b"APR2"}])
def test_variants_of_v2_are_read(aprhost, tmp_path, options):
    assert np.array_equal(decoded(aprhost, write(tmp_path, {}, GOLDEN, **options), "weights"), GOLDEN_WEIGHTS)


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
@pytest.mark.parametrize("names", ["gguf", "huggingface"])
def test_upstream_files_run_and_convert_under_either_naming(aprhost, seeded, tmp_path, architecture, names):
    model = seeded(architecture)
    metadata, tensors = imported(model, names)
    if names == "gguf" and "output.weight" in tensors:
        tensors["lm_head.weight"] = tensors.pop("output.weight")
    path = write(tmp_path, metadata, tensors)
    expected = trace(aprhost, model.gguf, IDS)
    text = f"<|im_start|>{TEXT}"
    for name in ["m.apr", "folder", "m.gguf"]:
        if name != "m.apr":
            aprhost("convert", path, tmp_path / name)
        assert np.array_equal(trace(aprhost, tmp_path / name, IDS), expected)
        assert aprhost.json("tokenize", tmp_path / name, "-p", text) == make_tokenizer().encode(text).ids
    aprhost("convert", tmp_path / "m.gguf", tmp_path / "back.apr")
    back, _ = apr.parse((tmp_path / "back.apr").read_bytes())
    assert (back["somebody.else"], back["model_type"]) == ({"kept": [1, 2.5]}, "Auto")


@pytest.mark.parametrize("names", ["gguf", "huggingface"])
@pytest.mark.parametrize("form", ["copy", "no bytes", "absent"])
def test_the_three_forms_of_a_tied_embedding(aprhost, seeded, tmp_path, names, form):
    metadata, tensors = imported(seeded("qwen2"), names)
    embedding = tensors["token_embd.weight" if names == "gguf" else "model.embed_tokens.weight"]
    if form != "absent":
        tensors["lm_head.weight"] = Entry(0, embedding.shape, embedding.data if form == "copy" else b"")
        metadata["tied_embeddings"] = True
    actual = trace(aprhost, write(tmp_path, metadata, tensors), IDS)
    assert np.array_equal(actual, trace(aprhost, seeded("qwen2").gguf, IDS))


@pytest.mark.parametrize(
    ("architecture", "names", "rope_type"),
    [("llama", "gguf", 0), ("llama", "huggingface", 2), ("qwen2", "gguf", 2)],
)
def test_what_is_written_has_what_upstream_needs(aprhost, seeded, tmp_path, architecture, names, rope_type):
    model = seeded(architecture)
    aprhost("convert", model.folder, tmp_path / "m.apr", "--dialect", names)
    metadata, tensors = apr.parse((tmp_path / "m.apr").read_bytes())
    expected_metadata, expected = imported(model, names)
    if architecture == "qwen2":
        expected["lm_head.weight"] = expected["token_embd.weight"]
    assert tensors == expected
    assert metadata.get("tied_embeddings", False) == (architecture == "qwen2")
    for key in (
        expected_metadata.keys()
        - apr.OTHER_SPELLINGS
        - {"model_type", "rope_type", "head_dim", "somebody.else"}
    ):
        assert metadata[key] == pytest.approx(expected_metadata[key]), key
    config = model.model.config
    assert (metadata["num_layers"], metadata["num_heads"]) == (2, config.num_attention_heads)
    assert (metadata["rope_type"], metadata["tokenizer.model"], metadata["vocab_size"]) == (
        rope_type,
        "gpt2",
        320,
    )

    aprhost("convert", tmp_path / "m.apr", tmp_path / "back")
    assert stored_tensors(tmp_path / "back") == stored_tensors(model.folder)
    assert (tmp_path / "back/tokenizer.json").read_bytes() == (model.folder / "tokenizer.json").read_bytes()


def test_portable_output_has_only_the_types_that_upstream_reads(aprhost, seeded, tmp_path):
    source = write_gguf(seeded("llama").model, tmp_path / "m.gguf", "Q8_0")
    assert "lossless: only aprhost" in aprhost("convert", source, tmp_path / "kept.apr").stderr
    assert (
        "portable: for aprhost, the apr tool"
        in aprhost("convert", source, tmp_path / "m.apr", "--portable").stderr
    )
    assert {e.type_id for e in apr.parse((tmp_path / "kept.apr").read_bytes())[1].values()} == {0, 8}
    _, tensors = apr.parse((tmp_path / "m.apr").read_bytes())
    for tensor in gguf.GGUFReader(source).tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert tensors[tensor.name] == Entry(0, values.shape, values.tobytes())


def test_keys_that_another_tool_changes_win(aprhost, seeded, tmp_path):
    aprhost("convert", seeded("qwen2").gguf, tmp_path / "ours.apr")
    metadata, tensors = apr.parse((tmp_path / "ours.apr").read_bytes())
    tensors["lm_head.weight"].data = b""
    stamped = aprhost("inspect", write(tmp_path, {**metadata, "license": "MIT"}, tensors))
    assert "MIT" in stamped.stdout and stamped.stderr == ""
    edited = aprhost("inspect", write(tmp_path, {**metadata, "rope_theta": 123.0}, tensors))
    assert " 123\n" in edited.stdout and "aprhost.container is ignored" in edited.stderr


@pytest.mark.parametrize(
    ("type_id", "name", "model_type"),
    [
        *[(t.value, t.name, "") for t in [Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.BF16]],
        *[(t.value, t.name, "") for t in [Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.F16]],
        *[(2, "BF16", ""), (8, "Q4_K", "transformer_lm_q4k"), (9, "Q6_K", ""), (10, "Q8_0", "")],
    ],
)
def test_the_size_decides_between_numberings(aprhost, tmp_path, type_id, name, model_type):
    blocks = random_blocks(Type[name], 3, 512)
    path = write(tmp_path, {"model_type": model_type}, {"t": Entry(type_id, (3, 512), blocks.tobytes())})
    assert np.array_equal(decoded(aprhost, path, "t"), gguf.dequantize(blocks, Type[name]))


@pytest.mark.parametrize(("type_id", "shape"), [(128, (3, 64)), (8, (3, 64)), (128, (5, 21))])
def test_apr_q4(aprhost, tmp_path, type_id, shape):
    count = np.prod(shape)
    levels = np.random.default_rng(3).integers(0, 16, (-(-count // 32), 32), dtype=np.uint8)
    scales = np.arange(1, len(levels) + 1, dtype=np.float16)[:, None] / 8
    data = np.hstack([scales.view(np.uint8), levels[:, ::2] | levels[:, 1::2] << 4]).tobytes()
    expected = ((levels.astype(np.float32) - 8) * scales).ravel()[:count].reshape(shape)
    assert np.array_equal(
        decoded(aprhost, write(tmp_path, {}, {"t": Entry(type_id, shape, data)}), "t"), expected
    )


@pytest.mark.parametrize("type_id", [129, 9])
def test_apr_q8(aprhost, tmp_path, type_id):
    levels = np.random.default_rng(4).integers(-127, 128, (3, 7), dtype=np.int8)
    path = write(tmp_path, {}, {"t": Entry(type_id, (3, 7), struct.pack("<f", 0.3) + levels.tobytes())})
    assert np.array_equal(decoded(aprhost, path, "t"), levels * np.float32(0.3))


def test_q4_k_rows_that_are_not_whole_blocks(aprhost, tmp_path):
    blocks = random_blocks(Type.Q4_K, 3, 1024)
    values = gguf.dequantize(blocks, Type.Q4_K)
    tensors = {
        "padded": Entry(12, (3, 896), blocks.tobytes()),
        "running": Entry(12, (3, 896), blocks.tobytes()[:-144]),
    }
    path = write(tmp_path, {}, tensors)
    assert np.array_equal(decoded(aprhost, path, "padded"), values[:, :896])
    assert np.array_equal(decoded(aprhost, path, "running").ravel(), values.ravel()[: 3 * 896])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mnist_784x2.apr", "APRN"),
        ("aprender-shell-base.apr", "APRN"),
        ("lookalikes/sentiment_mini.apr", "presentar's demo format"),
        ("lookalikes/sample-mlp.apr", "APR1"),
    ],
)
def test_other_layouts_are_refused_by_name(aprhost, test_data, name, layout):
    assert layout in aprhost.refusal("inspect", test_data(f"apr/{name}"), status=4)


GOOD = apr.build({}, GOLDEN)
BAD_FILES = {
    "obsolete wrapper": (4, b"APR\0\2" + struct.pack("<I", 99) + b"\x28\xb5\x2f\xfd" + bytes(80)),
    "does not match its checksum": (4, GOOD[:8] + b"\1" + GOOD[9:]),
    "tensors and checksum end at": (4, GOOD + b"more"),
    "not a JSON object": (4, apr.build([], GOLDEN)),
    "'hidden_size' has the wrong type": (4, apr.build({"hidden_size": 1.5}, GOLDEN)),
    "contradicts another spelling": (4, apr.build({"hidden_size": 8, "n_embd": 16}, GOLDEN)),
    "fits no type with id 8": (4, apr.build({}, {"t": Entry(8, (32,), bytes(20))})),
    "impossible shape": (4, apr.build({}, {"t": Entry(0, (2**32, 2**32), b"")})),
    "two tensors named 'bias'": (
        4,
        apr.build({}, {"bias": GOLDEN["bias"], "biat": GOLDEN["bias"]}).replace(b"biat", b"bias"),
    ),
    "overlap": (4, GOOD.replace(struct.pack("<QQ", 0, 4), struct.pack("<QQ", 64, 4))),
    "unknown tensor type id 77": (6, apr.build({}, {"t": Entry(77, (1,), bytes(4))})),
    "column-major": (6, apr.build({}, GOLDEN, flags=0x0800)),
    "zstd-compressed": (6, apr.build({}, GOLDEN, flags=0x0402)),
    "sharded": (6, apr.build({}, GOLDEN, flags=0x0410)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(aprhost, tmp_path, cause):
    status, content = BAD_FILES[cause]
    (tmp_path / "m.apr").write_bytes(content)
    assert cause in aprhost.refusal("inspect", tmp_path / "m.apr", status=status)


def test_a_file_cut_anywhere_is_refused(aprhost, tmp_path):
    aprhost("convert", write(tmp_path, GOLDEN_METADATA, GOLDEN), tmp_path / "ours.apr", "--weights-only")
    whole = (tmp_path / "ours.apr").read_bytes()
    for size in [*random.Random(5).sample(range(5, len(whole)), 40), len(whole) - 4, len(whole) - 1]:
        (tmp_path / "cut.apr").write_bytes(whole[:size])
        assert "truncated" in aprhost.refusal("tensors", tmp_path / "cut.apr", status=4), size

"""Seeded models against transformers, from both dialects."""

import copy
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import logits
from support.seeded import VOCABULARY, gguf_tensors, make_model, write_folder, write_gguf

IDS = np.random.default_rng(1).integers(VOCABULARY, size=256).tolist()
SHORT = IDS[:24]
ARCHITECTURES = ["llama", "qwen2", "gpt2"]
FEEDS = pytest.mark.parametrize("feed", [[], ["--stepwise"]], ids=["prompt", "stepwise"])


def reference(aprhost, model, ids, *options):
    return logits.trace(aprhost, model, ids, "--backend", "reference", *options)


def assert_matches(aprhost, path, model):
    difference = logits.largest_difference(logits.oracle(model, SHORT), reference(aprhost, path, SHORT))
    assert difference < logits.REFERENCE_BOUND


@FEEDS
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_float_weights_meet_the_bounds(aprhost, seeded, architecture, feed):
    s = seeded(architecture)
    exact = reference(aprhost, s.folder, IDS, *feed)
    assert logits.largest_difference(logits.oracle(s.model, IDS), exact) < logits.REFERENCE_BOUND
    fast = logits.trace(aprhost, s.folder, IDS, "--backend", "cpu", *feed)
    assert logits.mean_kl(exact, fast) < logits.FLOAT_KL_BOUND


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_both_dialects_give_the_same_bits(aprhost, seeded, architecture, backend):
    s = seeded(architecture)
    from_folder, from_gguf = (
        logits.trace(aprhost, path, SHORT, "--backend", backend) for path in (s.folder, s.gguf)
    )
    assert from_folder.tobytes() == from_gguf.tobytes()


@pytest.mark.parametrize(
    ("architecture", "matrix_type"),
    [
        ("qwen2", "Q8_0"),
        ("qwen2", "Q4_0"),
        ("llama", "Q5_1"),
        ("llama", "BF16"),
        ("gpt2", "Q5_0"),
        ("gpt2", "F16"),
    ],
)
def test_reference_computes_with_the_decoded_weights(aprhost, seeded, tmp_path, architecture, matrix_type):
    model = seeded(architecture).model
    path = write_gguf(model, tmp_path / "model.gguf", matrix_type)
    assert_matches(aprhost, path, logits.with_weights_of(copy.deepcopy(model), path))


def test_the_bound_catches_a_wrong_rope_pairing(aprhost, seeded, tmp_path):
    model = seeded("llama").model
    tensors = gguf_tensors(model)
    tensors["blk.1.attn_k.weight"] = model.model.layers[1].self_attn.k_proj.weight.detach().numpy()
    wrong = reference(aprhost, write_gguf(model, tmp_path / "wrong.gguf", tensors=tensors), SHORT)
    right = logits.oracle(model, SHORT)
    assert logits.largest_difference(right, wrong) > 10 * logits.REFERENCE_BOUND
    assert logits.mean_kl(right, wrong) > 10 * logits.FLOAT_KL_BOUND


def test_the_bound_catches_a_dropped_bias(aprhost, seeded, tmp_path):
    model = seeded("qwen2").model
    tensors = gguf_tensors(model)
    tensors["blk.1.attn_k.bias"] = np.zeros_like(tensors["blk.1.attn_k.bias"])
    wrong = reference(aprhost, write_gguf(model, tmp_path / "wrong.gguf", tensors=tensors), SHORT)
    right = logits.oracle(model, SHORT)
    assert logits.largest_difference(right, wrong) > 10 * logits.REFERENCE_BOUND
    assert logits.mean_kl(right, wrong) > 10 * logits.FLOAT_KL_BOUND


def test_llama_with_biases(aprhost, tmp_path):
    model = make_model("llama", attention_bias=True, mlp_bias=True)
    assert_matches(aprhost, write_folder(model, tmp_path / "folder"), model)
    assert_matches(aprhost, write_gguf(model, tmp_path / "model.gguf"), model)


def test_an_output_weight_is_used_even_if_the_config_ties_it(aprhost, seeded, tmp_path):
    s = seeded("llama")
    folder = shutil.copytree(s.folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": True}))
    assert_matches(aprhost, folder, s.model)


def test_an_older_config_saved_with_a_bom_and_crlf(aprhost, seeded, tmp_path):
    s = seeded("qwen2")
    folder = shutil.copytree(s.folder, tmp_path / "my modèle")
    config = json.loads((folder / "config.json").read_text())
    config.update(rope_theta=config.pop("rope_parameters")["rope_theta"], rope_scaling=None)
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert_matches(aprhost, folder, s.model)


def test_gpt2_without_its_prefix_and_with_masks(aprhost, seeded, tmp_path):
    s = seeded("gpt2")
    folder = shutil.copytree(s.folder, tmp_path / "model")
    tensors = {
        name.removeprefix("transformer."): t for name, t in load_file(folder / "model.safetensors").items()
    }
    tensors["h.0.attn.bias"] = np.tri(8, dtype=bool)[None, None]
    tensors["h.1.attn.masked_bias"] = np.array(-1e4, dtype=np.float32)
    save_file(tensors, folder / "model.safetensors")
    assert_matches(aprhost, folder, s.model)


@pytest.mark.heavy
def test_rope_holds_past_8192_positions(aprhost, tmp_path):
    sizes = {"num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1}
    model = make_model("llama", max_position_embeddings=16384, **sizes)
    ids = np.random.default_rng(2).integers(VOCABULARY, size=8400).tolist()
    folder = write_folder(model, tmp_path / "model")
    expected = logits.oracle(model, ids)
    assert logits.mean_kl(expected[-256:], logits.trace(aprhost, folder, ids)[-256:]) < logits.FLOAT_KL_BOUND

"""A model that cannot be computed exactly is refused, with the file, the cause and the right exit code."""

import json
import shutil

import gguf
import numpy as np
import pytest
from support.seeded import gguf_tensors, write_gguf

MISSING = object()


def refusal(aprhost, path, status):
    message = aprhost.refusal("run", path, "-p", "hello", status=status)
    assert str(path) in message
    return message


@pytest.mark.parametrize(
    ("architecture", "change", "status", "cause"),
    [
        ("llama", {"model_type": "mamba"}, 6, "'mamba' is not supported; these are: gpt2, llama, qwen2"),
        ("llama", {"model_type": MISSING}, 6, "config.json with a model_type"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, 6, "RoPE scaling 'llama3'"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, 6, "RoPE scaling 'yarn'"),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, 6, "RoPE scaling 'linear'"),
        ("llama", {"partial_rotary_factor": 0.5}, 6, "partial_rotary_factor"),
        ("llama", {"sliding_window": 2}, 6, "sliding_window = 2"),
        ("llama", {"hidden_act": "relu"}, 6, "activation 'relu'"),
        ("gpt2", {"activation_function": "gelu"}, 6, "activation 'gelu'"),
        ("gpt2", {"scale_attn_weights": False}, 6, "scale_attn_weights"),
        ("qwen2", {"use_sliding_window": True}, 6, "use_sliding_window"),
        ("qwen2", {"quantization_config": {"quant_method": "awq"}}, 6, "quantized by 'awq'"),
        ("llama", {"num_hidden_layers": 1}, 6, "has no use"),
        (
            "llama",
            {"num_hidden_layers": 3},
            4,
            "'model.layers.2.self_attn.k_proj.weight' is missing, and 8 more",
        ),
        ("llama", {"num_hidden_layers": 10**6}, 4, "limit of 1024"),
        ("llama", {"attention_bias": True}, 4, "k_proj.bias' is missing"),
        ("qwen2", {"tie_word_embeddings": False}, 4, "'lm_head.weight' is missing"),
        ("llama", {"head_dim": MISSING}, 4, "settings call for"),
        ("llama", {"hidden_size": MISSING}, 4, "config.json: the setting 'hidden_size' is missing"),
        ("llama", {"hidden_size": "96"}, 4, "expected an integer"),
        ("llama", {"num_attention_heads": 0}, 4, "'num_attention_heads' is 0"),
        ("llama", {"num_key_value_heads": 4}, 4, "6 heads do not divide among 4"),
    ],
)
def test_config(aprhost, seeded, tmp_path, architecture, change, status, cause):
    folder = shutil.copytree(seeded(architecture).folder, tmp_path / "model")
    config = {**json.loads((folder / "config.json").read_text()), **change}
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not MISSING}))
    assert cause in refusal(aprhost, folder, status)


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        (lambda w: w.add_string("general.architecture", "rwkv7"), 6, "'rwkv7' is not supported"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.YARN), 6, "RoPE scaling 'yarn'"),
        (lambda w: w.add_rope_scaling_factor(4), 6, "rope.scaling.factor = 4"),
        (lambda w: w.add_tensor("rope_freqs.weight", np.ones(16, np.float32)), 6, "rope_freqs.weight"),
        (lambda w: w.add_rope_dimension_count(16), 6, "rope.dimension_count = 16"),
        (lambda w: w.add_expert_count(8), 6, "expert_count = 8"),
        (
            lambda w: w.add_tensor("blk.0.attn_q_norm.weight", np.ones(32, np.float32)),
            6,
            "attn_q_norm.weight",
        ),
        (lambda w: w.add_string("llama.block_count", "2"), 4, "'llama.block_count' has type string"),
    ],
)
def test_gguf_metadata(aprhost, seeded, tmp_path, edit, status, cause):
    path = write_gguf(seeded("llama").model, tmp_path / "model.gguf", edit=edit)
    assert cause in refusal(aprhost, path, status)


def test_a_transposed_matrix(aprhost, seeded, tmp_path):
    model = seeded("qwen2").model
    tensors = gguf_tensors(model)
    tensors["blk.0.ffn_up.weight"] = tensors["blk.0.ffn_up.weight"].T.copy()
    message = refusal(aprhost, write_gguf(model, tmp_path / "model.gguf", tensors=tensors), 4)
    assert "'blk.0.ffn_up.weight' has shape [256, 512]" in message
    assert "[512, 256]" in message


def test_a_tensor_type_without_a_kernel(aprhost, seeded, tmp_path):
    model = seeded("qwen2").model
    tensors = gguf_tensors(model)
    name = "blk.1.ffn_up.weight"
    del tensors[name]

    def add(writer):
        writer.add_tensor(name, np.zeros((512, 66), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ2_XXS)

    message = refusal(aprhost, write_gguf(model, tmp_path / "model.gguf", tensors=tensors, edit=add), 6)
    assert f"'{name}' has the type iq2_xxs" in message


def test_a_missing_tokenizer(aprhost, seeded, tmp_path):
    s = seeded("llama")
    folder = shutil.copytree(s.folder, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    for path in (folder, write_gguf(s.model, tmp_path / "model.gguf", tokenizer=False)):
        assert "tokenizer" in refusal(aprhost, path, 6).replace(str(path), "")


def test_a_truncated_file(aprhost, seeded, tmp_path):
    whole = seeded("llama").gguf
    last = max(gguf.GGUFReader(whole).tensors, key=lambda tensor: tensor.data_offset)
    path = tmp_path / "cut.gguf"
    path.write_bytes(whole.read_bytes()[: last.data_offset + 100])
    message = refusal(aprhost, path, 4)
    assert f"'{last.name}' needs {last.n_bytes} bytes" in message
    assert "only 100 there" in message


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_weights_that_give_nan(aprhost, seeded, tmp_path, backend):
    model = seeded("llama").model
    tensors = gguf_tensors(model)
    tensors["blk.0.attn_v.weight"] = tensors["blk.0.attn_v.weight"].copy()
    tensors["blk.0.attn_v.weight"][3, 5] = np.nan
    path = write_gguf(model, tmp_path / "model.gguf", tensors=tensors)
    assert "nan" in aprhost.refusal("run", path, "-p", "hello", "--backend", backend, status=8)

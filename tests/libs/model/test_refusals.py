"""A model that cannot be computed exactly is refused, with the file, the cause and the right exit code."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.families import with_config
from support.seeded import gguf_tensors, write_gguf

MISSING = object()


def refusal(aprhost, path, status):
    message = aprhost.refusal("run", path, "-p", "hello", status=status)
    assert str(path) in message
    return message


@pytest.mark.parametrize(
    ("architecture", "change", "status", "cause"),
    [
        ("llama", {"model_type": "mamba"}, 6, "'mamba' is not supported; these are: gemma2, gemma3, "),
        ("llama", {"model_type": MISSING}, 6, "config.json with a model_type"),
        (
            "llama",
            {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}},
            4,
            "'low_freq_factor' is missing",
        ),
        ("qwen2", {"rope_scaling": {"type": "ntk", "factor": 4.0}}, 6, "RoPE scaling 'ntk'"),
        (
            "qwen2",
            {"rope_scaling": {"type": "yarn", "factor": 4.0, "truncate": False}},
            6,
            "truncate = false",
        ),
        ("qwen2", {"rope_parameters": {"full_attention": {}}}, 6, "RoPE settings by layer"),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 0}}, 4, "scaling factor is 0"),
        ("llama", {"partial_rotary_factor": 0.5}, 6, "partial_rotary_factor"),
        ("llama", {"sliding_window": 2}, 6, "sliding_window = 2"),
        ("llama", {"hidden_act": "relu"}, 6, "activation 'relu'"),
        ("gpt2", {"activation_function": "gelu"}, 6, "activation 'gelu'"),
        ("gpt2", {"scale_attn_weights": False}, 6, "scale_attn_weights"),
        ("llama", {"attention_chunk_size": 8}, 6, "attention_chunk_size = 8"),
        ("llama", {"hidden_size": 96.5}, 4, "'hidden_size' is 96.5; expected an integer"),
        ("llama", {"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, 6, "quantized by 'MLX'"),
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
        (lambda w: w.add_string("llama.rope.scaling.type", "ntk"), 6, "RoPE scaling 'ntk'"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), 4, "rope_factors_short.weight"),
        (lambda w: w.add_rope_scaling_attn_factors(4), 6, "rope.scaling.attn_factor = 4"),
        (lambda w: w.add_tensor("rope_freqs.weight", np.ones(8, np.float32)), 4, "has 16 frequencies"),
        (lambda w: w.add_tensor("rope_freqs.weight", np.zeros(16, np.float32)), 4, "frequency is 0"),
        (lambda w: w.add_head_count_kv([2, 6]), 6, "head_count_kv differs by layer"),
        (lambda w: w.add_final_logit_softcapping(30), 6, "final_logit_softcapping = 30"),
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


@pytest.mark.parametrize(
    ("name", "change", "status", "cause"),
    [
        ("gemma4", {"enable_moe_block": True}, 6, "enable_moe_block = true"),
        ("gemma4", {"attention_k_eq_v": True}, 6, "attention_k_eq_v = true"),
        ("gemma4", {"use_bidirectional_attention": "all"}, 6, 'use_bidirectional_attention = "all"'),
        ("gemma4", {"per_layer_config": {"2": {"sliding_window": 3}}}, 6, "'sliding_window' in per_layer"),
        ("gemma4", {"per_layer_config": {"2": {"head_dim": 64}}}, 6, "several head sizes"),
        ("gemma4", {"num_kv_shared_layers": 4}, 4, "no earlier layer of their kind"),
        ("gemma4", {"num_kv_shared_layers": 60}, 4, "no earlier layer of their kind"),
        ("gemma4", {"layer_types": ["full_attention"]}, 4, "layer_types lists 1 of 6"),
        ("gemma4", {"layer_types": ["chunked_attention"] * 6}, 6, "'chunked_attention'"),
        ("gemma4", {"sliding_window": None}, 4, "'sliding_window' is missing"),
        ("gemma4", {"final_logit_softcapping": -1}, 4, "a soft cap is -1"),
        ("gemma4", {"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}}, 6, "sliding-window"),
        ("qwen3-moe", {"decoder_sparse_step": 2}, 6, "decoder_sparse_step = 2"),
        ("qwen3-moe", {"mlp_only_layers": [0]}, 6, "mlp_only_layers = [0]"),
        ("qwen3-moe", {"num_experts_per_tok": 7}, 4, "7 of 6 experts"),
        ("qwen3-moe", {"num_local_experts": 7}, 4, "experts.6.down_proj.weight' is missing"),
        ("qwen3-moe", {"num_local_experts": 5}, 6, "experts.5.down_proj.weight' has no use"),
        ("qwen3-moe", lambda config: config.pop("norm_topk_prob"), 4, "'norm_topk_prob' is missing"),
        ("qwen3-moe", {"model_type": "smollm3", "no_rope_layers": [1, 0]}, 6, "no_rope_layers"),
        ("qwen3.5", {"linear_num_key_heads": 4}, 4, "6 value heads of size 32 and 4 key heads"),
        ("qwen3.5", {"linear_num_value_heads": 600}, 4, "does not hold 600 heads"),
        ("qwen3.5", {"model_type": "qwen3_5_moe"}, 6, "'qwen3_5_moe' is not supported"),
        ("qwen3.5", {"text_config": {"model_type": "other"}}, 6, "the text model 'other'"),
        ("phi4-mini", lambda config: config["rope_parameters"]["long_factor"].pop(), 4, "11 factors for 12"),
        (
            "phi4-mini",
            lambda config: config["rope_parameters"].update(partial_rotary_factor=2),
            6,
            "factor = 2",
        ),
    ],
)
def test_a_family_config(aprhost, family, tmp_path, name, change, status, cause):
    assert cause in refusal(aprhost, with_config(family(name).folder, tmp_path / "model", change), status)


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [(lambda t: t.astype(np.float16), 6, "another type"), (lambda t: t[1:], 4, "shape [31, 64]")],
)
def test_an_expert_unlike_the_others(aprhost, family, tmp_path, change, status, cause):
    folder = shutil.copytree(family("qwen3-moe").folder, tmp_path / "model")
    tensors, name = load_file(folder / "model.safetensors"), "model.layers.1.mlp.experts.4.up_proj.weight"
    save_file({**tensors, name: change(tensors[name])}, folder / "model.safetensors")
    assert f"'{name}' has {cause}" in refusal(aprhost, folder, status)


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

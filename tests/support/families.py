"""A tiny model of each family, made by transformers, with weights as seeded.py explains."""

import copy
import functools
import json
import shutil

import numpy as np

from support import logits
from support.seeded import VOCABULARY, write_folder

# Past every window and original length below, and into a third page of the cache.
IDS = np.random.default_rng(11).integers(300, size=150).tolist()
WINDOW = 21
ORIGINAL = 32

COMMON = {
    "vocab_size": VOCABULARY,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "pad_token_id": None,
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
}


def rope(kind="default", theta=5000.0, **more):
    if kind in {"llama3", "yarn", "longrope"}:
        more["original_max_position_embeddings"] = ORIGINAL
    return {"rope_type": kind, "rope_theta": theta, **more}


def long_rope(pairs, **more):
    factors = {"short_factor": np.linspace(1, 2, pairs), "long_factor": np.geomspace(1.1, 30, pairs)}
    return rope("longrope", **{key: values.tolist() for key, values in factors.items()}, **more)


PHI = {"model_type": "phi3", "num_attention_heads": 2, "original_max_position_embeddings": ORIGINAL}
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "rope_parameters": rope(),
}
HYBRID = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 32,
    "rope_parameters": rope(partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True),
}

CONFIGS = {
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "rope_parameters": rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0),
    },
    "llama-linear": {"model_type": "llama", "rope_parameters": rope("linear", factor=3.0)},
    "mistral": {"model_type": "mistral", "sliding_window": WINDOW, "rope_parameters": rope()},
    "nemo": {"model_type": "mistral", "sliding_window": None, "rope_parameters": rope(theta=1e6)},
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, "rope_parameters": rope()},
    "phi3": {**PHI, "sliding_window": WINDOW, "rope_parameters": long_rope(16)},
    "phi4-mini": {
        **PHI,
        "num_key_value_heads": 1,
        "tie_word_embeddings": True,
        "sliding_window": 262144,
        "rope_parameters": long_rope(12, partial_rotary_factor=0.75),
    },
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True, "rope_parameters": rope()},
    "qwen3-yarn": {"model_type": "qwen3", "rope_parameters": rope("yarn", factor=32.0)},
    "qwen3-moe": {**EXPERTS, "norm_topk_prob": True},
    "qwen3.5": {**HYBRID, "linear_num_value_heads": 6, "linear_value_head_dim": 32},
    "gemma2": {
        "model_type": "gemma2",
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 32,
        "attn_logit_softcapping": 4.0,
        "final_logit_softcapping": 8.0,
        "rope_parameters": rope(theta=10000.0),
    },
    "gemma3": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 32,
        "rope_parameters": {
            "full_attention": rope("linear", 1e5, factor=8.0),
            "sliding_attention": rope(theta=500.0),
        },
    },
    "gemma4": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 6,
        "num_key_value_heads": 1,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": VOCABULARY,
        "sliding_window": WINDOW,
        "final_logit_softcapping": 8.0,
        "rope_parameters": {
            "full_attention": rope("proportional", 1e5, partial_rotary_factor=0.25),
            "sliding_attention": rope(theta=500.0),
        },
    },
}
FAMILIES = list(CONFIGS)

# Settings that no published model has, or that llama.cpp does not read.
CONFIGS |= {
    "llama3-odd": {
        "model_type": "llama",
        "rope_parameters": rope("llama3", factor=5.0, low_freq_factor=0.5, high_freq_factor=3.0),
    },
    "qwen3-yarn-odd": {
        "model_type": "qwen3",
        "attention_bias": True,
        "rope_parameters": rope("yarn", factor=32.0, beta_fast=2.0, beta_slow=0.1, attention_factor=0.9),
    },
    "qwen3-moe-odd": {**EXPERTS, "norm_topk_prob": False},
    "qwen3.5-odd": {
        **HYBRID,
        "layer_types": ["linear_attention", "full_attention", "linear_attention", "linear_attention"],
        "linear_num_value_heads": 4,
        "linear_value_head_dim": 24,
        "linear_conv_kernel_dim": 3,
    },
    "gemma2-odd": {
        **CONFIGS["gemma2"],
        "layer_types": ["full_attention", "sliding_attention"],
        "query_pre_attn_scalar": 16,
        "attn_logit_softcapping": None,
    },
    "gemma4-odd": {
        **CONFIGS["gemma4"],
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
        "final_logit_softcapping": None,
    },
}
VARIANTS = list(CONFIGS)[len(FAMILIES) :]

# Rows of 256, so that K-quants apply, and heads that are smaller than their blocks.
CONFIGS |= {
    "qwen3-moe-wide": {**CONFIGS["qwen3-moe"], "hidden_size": 256, "moe_intermediate_size": 256},
    "qwen3.5-wide": {**CONFIGS["qwen3.5"], "hidden_size": 256, "linear_num_value_heads": 8},
    "gemma4-wide": {**CONFIGS["gemma4"], "hidden_size": 256, "hidden_size_per_layer_input": 128},
}


def seeded_values(name, shape, text_type, random):
    values = random.standard_normal(shape, dtype=np.float32)
    if name.endswith(("A_log", "dt_bias")):
        return values - 1.5  # Some heads remember for dozens of positions.
    if name.endswith(".bias"):
        return 0.3 * values
    if len(shape) > 1:
        gain = 3 if shape[0] == VOCABULARY or name.endswith("mlp.gate.weight") else 1.5
        return values * gain / np.sqrt(shape[-1])
    values = 1 + 0.3 * values
    if name.endswith("model.norm.weight"):  # Or a tied model would be sure to repeat each token.
        values *= random.choice([-1, 1], shape)
    if name.endswith("q_norm.weight"):  # Of these, only Gemma 4 does not divide its scores.
        values *= 0.3 if text_type == "gemma4_text" else 2
    adds_one = text_type in {"gemma2", "gemma3_text", "qwen3_5_text"} and "linear_attn" not in name
    return values - adds_one


def seed_weights(model, text_type):
    import torch

    random = np.random.default_rng(0)
    scalars = [(name, buffer) for name, buffer in model.named_buffers() if name.endswith("layer_scalar")]
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *scalars]:
            values = seeded_values(name, tuple(weight.shape), text_type, random)
            weight.copy_(torch.from_numpy(values).bfloat16())
    return model.eval()


def text_config(name):
    return copy.deepcopy({**COMMON, **CONFIGS[name]})


def with_config(folder, target, change):
    """A copy of a folder. `change` edits its config in place, or is a dictionary of new values."""
    shutil.copytree(folder, target)
    config = json.loads((target / "config.json").read_text())
    change(config) if callable(change) else config.update(change)
    (target / "config.json").write_text(json.dumps(config))
    return target


class Family:
    """One model, in transformers and in a folder. Tests copy what they change."""

    def __init__(self, name, root, **changes):
        import transformers

        config = transformers.AutoConfig.for_model(**text_config(name) | changes)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        self.model = seed_weights(model, config.model_type)
        self.folder = write_folder(self.model, root / name)

    @functools.cached_property
    def logits(self):
        """Of IDS, from transformers."""
        return logits.oracle(self.model, IDS)

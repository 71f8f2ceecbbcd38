"""Each key that transformers reads is changed in turn. aprhost must follow it, or refuse."""

import dataclasses
import inspect
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import logits
from support.families import IDS, Family

FEW_IDS = IDS[:40]

# By model type: a seeded model, and what makes it one of that type.
MODELS = {
    "llama": ("llama3", {}),
    "mistral": ("mistral", {}),
    "ministral": ("mistral", {"model_type": "ministral"}),
    "smollm3": ("smollm3", {}),
    "phi3": ("phi3", {}),
    "qwen2": ("qwen3-yarn", {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": ("qwen3-yarn", {}),
    "qwen3_moe": ("qwen3-moe", {}),
    "qwen3_5_text": ("qwen3.5", {}),
    "gemma2": ("gemma2", {}),
    "gemma3_text": ("gemma3", {}),
    "gemma4_text": ("gemma4", {}),
    "gpt2": None,
}
SAMPLE = {"llama", "qwen3_moe"}

# For keys whose present value does not suggest another one.
OTHER_VALUES = {
    **dict.fromkeys(["hidden_act", "hidden_activation", "activation_function"], "relu"),
    **dict.fromkeys(["sliding_window", "attention_chunk_size"], 7),
    **dict.fromkeys(["attn_logit_softcapping", "final_logit_softcapping"], 3.0),
    **dict.fromkeys(["num_experts", "top_k_experts", "moe_intermediate_size", "n_inner"], 2),
    **dict.fromkeys(["pad_token_id", "number_of_conv_states", "num_labels"], 3),
    **dict.fromkeys(["classifier_dropout", "hidden_dropout", "partial_rotary_factor"], 0.5),
    **dict.fromkeys(["attention_factor", "mscale", "mscale_all_dim", "beta_slow"], 0.25),
    **dict.fromkeys(["is_causal", "truncate"], False),
    "beta_fast": 2.0,
    "factor": 2.0,
    "head_dim": 16,
    "original_max_position_embeddings": 16,
    "use_bidirectional_attention": True,
    "mlp_only_layers": [0],
    "per_layer_config": {"0": {"sliding_window": 5}},
    "problem_type": "regression",
    "summary_type": "last",
    "summary_activation": "tanh",
}
# These say how to build and run the class.
PLUMBING = {"architectures", "dtype", "transformers_version", "id2label", "label2id", "return_dict"}
# transformers' shared code reads these from any config, and these from its RoPE settings.
SHARED_KEYS = ["is_causal", "sliding_window", "attention_chunk_size", "partial_rotary_factor"]
ROPE_KEYS = [
    *["factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"],
    *["partial_rotary_factor", "original_max_position_embeddings"],
]


def other_value(key, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value // 2 if value > 1 else value + 1
    if isinstance(value, float) and key not in OTHER_VALUES:
        return 0.01 if "eps" in key else value / 2 + 0.25
    if isinstance(value, list) and value:
        return value[::-1]
    return "default" if key == "rope_type" else OTHER_VALUES[key]


def other_groups(group):
    """Copies of RoPE's settings with one difference each."""
    nested = any(isinstance(value, dict) for value in group.values())
    for key in group if nested else sorted({*group, *ROPE_KEYS}):
        for value in other_groups(group[key]) if nested else [other_value(key, group.get(key))]:
            yield group | {key: value}


def changes_of(model):
    """For the config class's fields and their other names, and for what the model looks up besides."""
    config = model.config
    source = inspect.getsource(sys.modules[type(model).__module__])
    keys = {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
    keys |= {*SHARED_KEYS, *re.findall(r'getattr\((?:self\.)?config, "(\w+)"', source)}
    stated = config.to_dict()
    for key in sorted(keys - PLUMBING):
        value = stated.get(config.attribute_map.get(key, key), stated.get(key))
        for other in other_groups(value) if key == "rope_parameters" else [other_value(key, value)]:
            yield {key: other}


@pytest.mark.parametrize(
    "model_type", [pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.slow) for name in MODELS]
)
def test_a_key_that_transformers_reads_is_used_or_refused(aprhost, build, seeded, tmp_path, model_type):
    recipe = MODELS[model_type]
    source = (Family(recipe[0], tmp_path, **recipe[1]) if recipe else seeded(model_type)).folder
    folder = shutil.copytree(source, tmp_path / "changed")
    saved = json.loads((source / "config.json").read_text())

    def outcome(*command, stdin=""):
        """What the program prints, or None if it refuses the model."""
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        assert result.returncode in {0, 4, 6}, result.stderr
        return result.stdout if result.returncode == 0 else None

    describe = [build / "tests/bin/print_settings", folder]
    output = tmp_path / "logits.npy"
    trace = [aprhost.path, "trace", folder, "--ids", "-", "--logits", output, "--backend", "reference"]
    usual_logits = logits.trace(aprhost, folder, FEW_IDS, "--backend", "reference")

    differences, followed = {}, 0
    for change in changes_of(logits.load_oracle(source)):
        (folder / "config.json").write_text(json.dumps(saved | change))
        if outcome(*describe) is None:
            continue
        try:
            expected = logits.oracle(logits.load_oracle(folder), FEW_IDS)
        except Exception:  # transformers cannot run it, so there is no answer to differ from.
            continue
        if outcome(*trace, stdin=json.dumps(FEW_IDS)) is None:
            continue
        actual = np.load(output)
        differences[json.dumps(change)] = logits.largest_difference(expected, actual)
        followed += not np.array_equal(actual, usual_logits)
    assert {change: d for change, d in differences.items() if not d < logits.REFERENCE_BOUND} == {}
    assert followed > 0 and len(differences) > followed + 5

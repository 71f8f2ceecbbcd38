"""Models for which a plain F16 cache of keys and values has too little range, or too few bits."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers
from support import logits
from support.families import IDS, seed_weights, text_config
from support.generation import greedy_reply
from support.seeded import make_model, write_folder

SOME_IDS = IDS[:70]
# The root mean square of the logits' error, over their spread.
ERROR_BOUND = 1e-3
BACKENDS = ["cpu", *(pytest.param(name, marks=pytest.mark.heavy) for name in ("vulkan", "cuda"))]


def error_of(expected, actual):
    return np.sqrt(np.mean((expected - actual) ** 2)) / expected.std()


def rebalanced(model, grown, shrunk, exponent):
    """The same function, with one weight of each layer times a power of two and another over it."""
    model = copy.deepcopy(model)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.get_parameter(f"{grown}.weight").mul_(2.0**exponent)
            layer.get_parameter(f"{shrunk}.weight").mul_(2.0**-exponent)
    return model


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("grown", "shrunk", "exponent"),
    [
        ("self_attn.v_proj", "self_attn.o_proj", 15),
        ("self_attn.v_proj", "self_attn.o_proj", -24),
        ("self_attn.k_proj", "self_attn.q_proj", 24),
        ("self_attn.k_proj", "self_attn.q_proj", -24),
        ("mlp.up_proj", "mlp.down_proj", 24),
        ("mlp.up_proj", "mlp.down_proj", -24),
    ],
)
def test_values_outside_the_range_of_f16_give_the_right_logits(
    on_backend, family, tmp_path, backend, grown, shrunk, exponent
):
    model = rebalanced(family("nemo").model, grown, shrunk, exponent)
    options = ["--backend", backend, "--threads", 1, "--swap-backend", f"{backend}@66"]
    actual = logits.trace(on_backend, write_folder(model, tmp_path), SOME_IDS, *options)
    assert logits.mean_kl(logits.oracle(model, SOME_IDS), actual) < logits.FLOAT_KL_BOUND


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_huge_value_gives_the_right_reply_or_an_error(on_backend, family, tmp_path, backend):
    model = copy.deepcopy(family("nemo").model)
    attention = model.model.layers[0].self_attn
    with torch.no_grad():
        attention.v_proj.weight[1] *= 2.0**18
        # The two query heads that read the first head of values.
        attention.o_proj.weight[:, [1, 33]] *= 2.0**-18
    command = [
        "run",
        write_folder(model, tmp_path),
        "--raw",
        "-p",
        logits.PROSE[:40],
        "-n",
        8,
        "--ignore-eos",
    ]
    if backend == "cuda":  # It has one scale for a whole layer.
        assert "the logit nan" in on_backend(*command, "--backend", backend, status=8).stderr
        return
    result = json.loads(on_backend(*command, "--backend", backend, "--json").stdout)
    assert result["tokens"] == greedy_reply(model, result["prompt_tokens"], 8)


def test_keys_with_a_large_bias_meet_the_bound_on_cpu(aprhost, tmp_path):
    model = make_model("qwen2", hidden_size=64, intermediate_size=64)
    with torch.no_grad():
        # On each head's slowest pair, and in only one of the layers, as in Qwen2.5.
        model.model.layers[0].self_attn.k_proj.bias[7::16] = 300
    actual = logits.trace(
        aprhost, write_folder(model, tmp_path), SOME_IDS, "--backend", "cpu", "--threads", 1
    )
    assert logits.mean_kl(logits.oracle(model, SOME_IDS), actual) < logits.FLOAT_KL_BOUND


def test_a_gemma_4_with_all_35_layers_of_e2b_meets_the_bound_on_cpu(aprhost, tmp_path):
    config = text_config("gemma4") | {
        "num_hidden_layers": 35,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
        "num_kv_shared_layers": 20,
        "num_attention_heads": 8,
        "head_dim": 128,
        "global_head_dim": 256,
        "final_logit_softcapping": 30.0,
    }
    config = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    folder = write_folder(seed_weights(model, config.model_type), tmp_path)
    expected = logits.oracle(model, SOME_IDS)
    for feed in ([], ["--stepwise", "--swap-backend", "cpu@66"]):
        actual = logits.trace(aprhost, folder, SOME_IDS, "--backend", "cpu", "--threads", 1, *feed)
        assert error_of(expected, actual) < ERROR_BOUND
        assert logits.mean_kl(expected, actual) < logits.FLOAT_KL_BOUND

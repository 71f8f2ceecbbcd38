"""Models for which a plain F16 cache of keys and values has too little range, or too few bits."""

import copy

import numpy as np
import pytest
import torch
import transformers
from support import logits
from support.families import IDS, seed_weights, text_config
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


@pytest.mark.parametrize(
    ("backend", "exponent"),
    [
        ("cpu", 18),
        ("cpu", -18),
        *(
            pytest.param(name, exponent, marks=pytest.mark.heavy)
            for name in ("vulkan", "cuda")
            for exponent in (18, -24)
        ),
    ],
)
@pytest.mark.parametrize("cached", ["keys", "values"])
def test_one_huge_or_tiny_channel_gives_the_right_logits(
    on_backend, family, tmp_path, backend, cached, exponent
):
    model = copy.deepcopy(family("nemo").model)
    attention = model.model.layers[0].self_attn
    # Heads have 32 channels, RoPE pairs 1 with 17, and the first two query heads read the first KV head.
    with torch.no_grad():
        if cached == "keys":
            attention.k_proj.weight[[1, 17]] *= 2.0**exponent
            attention.q_proj.weight[[1, 17, 33, 49]] *= 2.0**-exponent
        else:
            attention.v_proj.weight[1] *= 2.0**exponent
            attention.o_proj.weight[:, [1, 33]] *= 2.0**-exponent
    options = ["--backend", backend, "--threads", 1, "--swap-backend", f"{backend}@66"]
    actual = logits.trace(on_backend, write_folder(model, tmp_path), SOME_IDS, *options)
    assert logits.mean_kl(logits.oracle(model, SOME_IDS), actual) < logits.FLOAT_KL_BOUND


@pytest.fixture(scope="module")
def large_key_bias(tmp_path_factory):
    model = make_model("qwen2", hidden_size=64, intermediate_size=64)
    with torch.no_grad():
        # On each head's slowest pair, and in only one of the layers, as in Qwen2.5.
        model.model.layers[0].self_attn.k_proj.bias[7::16] = 300
    return model, write_folder(model, tmp_path_factory.mktemp("bias"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_keys_with_a_large_bias_meet_the_bound(on_backend, large_key_bias, backend):
    model, folder = large_key_bias
    options = ["--backend", backend, "--threads", 1, "--swap-backend", f"{backend}@66"]
    actual = logits.trace(on_backend, folder, SOME_IDS, *options)
    assert logits.mean_kl(logits.oracle(model, SOME_IDS), actual) < logits.FLOAT_KL_BOUND


def test_inspect_counts_four_bytes_only_in_the_layer_with_a_large_key_bias(aprhost, large_key_bias):
    model, folder = large_key_bias
    memory = aprhost.json("inspect", folder)["network"]["memory"]
    layer_values = memory["context_tokens"] * 2 * model.model.layers[0].self_attn.k_proj.out_features
    assert memory["cache_bytes"] == layer_values * (4 + 2 * (len(model.model.layers) - 1))


@pytest.fixture(scope="module")
def deep_gemma_4(tmp_path_factory):
    """Folders with the same weights in two types, and the logits of transformers."""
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
    seed_weights(model, config.model_type)
    folders = {"bf16": write_folder(model.bfloat16(), tmp_path_factory.mktemp("bf16"))}
    model = logits.load_oracle(folders["bf16"])
    folders["f32"] = write_folder(model, tmp_path_factory.mktemp("f32"))
    return folders, logits.oracle(model, SOME_IDS)


@pytest.mark.parametrize(
    ("backend", "weights", "feed"),
    [
        ("cpu", "f32", []),
        ("cpu", "bf16", ["--stepwise"]),
        # Prefill is where a GPU would round activations and weights to F16.
        pytest.param("vulkan", "bf16", [], marks=pytest.mark.heavy),
        pytest.param("cuda", "bf16", [], marks=pytest.mark.heavy),
        pytest.param("cuda", "f32", [], marks=pytest.mark.heavy),
    ],
)
def test_a_gemma_4_with_all_35_layers_of_e2b_meets_the_bound(
    on_backend, deep_gemma_4, monkeypatch, backend, weights, feed
):
    monkeypatch.setenv("APRHOST_VULKAN_MATRICES", "1")
    folders, expected = deep_gemma_4
    options = ["--backend", backend, "--threads", 1, "--swap-backend", f"{backend}@66", *feed]
    actual = logits.trace(on_backend, folders[weights], SOME_IDS, *options)
    assert error_of(expected, actual) < ERROR_BOUND
    assert logits.mean_kl(expected, actual) < logits.FLOAT_KL_BOUND

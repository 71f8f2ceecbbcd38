"""Settings as trainers and converters really save them: each is used, is harmless, or is refused by name."""

import dataclasses
import json
import math

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import logits
from support.families import IDS, WINDOW, Family, rope, with_config
from support.foreign import SPARE, assert_gives, edited_gguf, plain_gguf, published_configs, with_tensors

SUPPORTED = {
    *[
        "llama",
        "mistral",
        "ministral",
        "mistral3",
        "smollm3",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "qwen3_5",
    ],
    *["qwen3_5_text", "gemma2", "gemma3", "gemma3_text", "gemma4", "gemma4_text", "gpt2"],
}


def what_is_lacking(config):
    """Words that the refusal of this config must hold; None if it needs nothing that aprhost lacks."""
    text = config.get("text_config") or config
    if config.get("model_type") not in SUPPORTED:
        return f"'{config['model_type']}' is not supported" if "model_type" in config else "model_type"
    if "quantization_config" in config:
        quantization = config["quantization_config"]
        return f"quantized by '{quantization.get('quant_method') or quantization['quant_algo']}'"
    if config["architectures"][0].endswith("Classification"):
        return "ends in a classifier"
    if text.get("is_causal") is False:
        return "is_causal = false"
    return "attention_k_eq_v = true" if text.get("attention_k_eq_v") else None


def test_each_published_config_is_accepted_or_told_what_it_needs(aprhost, test_data, tmp_path):
    configs = published_configs(test_data("configs/published"))
    assert len(configs) == 154
    # Only settings that were accepted lead on to the tensors.
    save_file({"a.tensor": np.ones(1, np.float32)}, tmp_path / "model.safetensors")
    for name, config in configs.items():
        (tmp_path / "config.json").write_text(json.dumps(config))
        message = aprhost.refusal(
            "trace", tmp_path, "--ids", "-", "--logits", tmp_path / "l", stdin="[1]", status=6
        )
        assert (what_is_lacking(config) or "the tensor 'a.tensor' has no use") in message, name


@pytest.mark.parametrize(
    "name",
    ["llama3", "mistral", "smollm3", "phi3", "qwen3", "qwen3-moe", "qwen3.5", "gemma2", "gemma3", "gemma4"],
)
def test_every_key_that_transformers_knows_is_known(aprhost, family, tmp_path, name):
    config = family(name).model.config
    fields = {field.name for field in dataclasses.fields(config)}
    everything = {key: value for key, value in vars(config).items() if key in fields}
    saved = json.loads((family(name).folder / "config.json").read_text())
    model = with_config(
        family(name).folder, tmp_path / "m", json.loads(json.dumps(everything, default=str)) | saved
    )
    assert "ignores keys" not in aprhost("run", model, "-p", "a", "-n", 1).stderr


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("nemo", {"max_position_embeddings": 1024.0, "num_hidden_layers": 2.0, "head_dim": 32.0}),
        ("nemo", {"model_max_length": math.inf, "clip": [-math.inf, math.nan], "note": 'Infinity \\" NaN'}),
        ("nemo", {"architectures": "MistralForCausalLM", "per_layer_config": {}, "pruned_heads": {}}),
        ("nemo", {"attention_bias": True, "mlp_bias": True, "rope_interleaved": True}),
        ("nemo", {"rope_parameters": rope("dynamic", 1e6, factor=2.0)}),
        ("nemo", {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 1024}),
        ("nemo", {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 4, "layer_types": None}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": None, "max_window_layers": 0}),
        ("qwen3", lambda config: (config.pop("use_sliding_window"), config.update(sliding_window=4))),
        ("qwen3", {"rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]}, "quantization_config": {}}),
        ("qwen3", lambda config: config.pop("max_position_embeddings")),
        ("qwen3", {"layer_types": ["full_attention"] * 28}),  # After mergekit has cut out layers.
        ("phi4-mini", lambda config: config.pop("sliding_window")),
        ("gemma3", {"attn_logit_softcapping": 1.0, "use_sliding_window": True, "mlp_bias": True}),
    ],
)
def test_a_setting_without_effect_is_no_reason_to_refuse(aprhost, family, tmp_path, name, change):
    assert_gives(family(name).logits, aprhost, with_config(family(name).folder, tmp_path / "m", change))


def test_infinity_passes_through_every_format(aprhost, family, tmp_path):
    change = {"model_max_length": math.inf, "max_position_embeddings": 1024.0}
    folder = with_config(family("qwen3").folder, tmp_path / "m", change)
    for name in ["tokenizer_config.json", "generation_config.json"]:
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    expected = aprhost.json("run", family("qwen3").folder, "-p", "a", "-n", 3)["tokens"]
    for output in ["m.gguf", "m.apr", "folder"]:
        aprhost("convert", folder, tmp_path / output)
    for model in ["m", "m.gguf", "m.apr", "folder"]:
        assert aprhost.json("run", tmp_path / model, "-p", "a", "-n", 3)["tokens"] == expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3", {"use_sliding_window": True, "max_window_layers": 1}),
        ("qwen3", {"use_sliding_window": True, "max_window_layers": 0}),
        ("qwen3-moe", {"use_sliding_window": True}),
        ("smollm3", {"use_sliding_window": True}),
        ("mistral", {"model_type": "ministral", "layer_types": ["full_attention", "sliding_attention"]}),
    ],
)
def test_a_window_in_some_layers(aprhost, tmp_path, name, settings):
    windowed = Family(name, tmp_path, sliding_window=WINDOW, **settings)
    model = windowed.folder
    if "use_sliding_window" in settings:
        model = with_config(model, tmp_path / "older", {"layer_types": None})
    assert_gives(windowed.logits, aprhost, model)
    foreign = edited_gguf(plain_gguf(aprhost, model, tmp_path / "plain.gguf"), tmp_path / "m.gguf")
    aprhost("convert", foreign, tmp_path / "back")
    theirs = logits.oracle(logits.load_oracle(tmp_path / "back"), IDS)
    assert logits.largest_difference(windowed.logits, theirs) < logits.REFERENCE_BOUND


def test_an_unknown_key_of_a_config_is_named(aprhost, family, tmp_path):
    change = {"unsloth_version": "2025.1", "_name_or_path": "a/b", "residual_multiplier": 0.5}
    model = with_config(family("nemo").folder, tmp_path / "m", change)
    assert_gives(logits.oracle(logits.load_oracle(model), IDS), aprhost, model)
    assert "for this family: residual_multiplier\n" in aprhost("run", model, "-p", "a", "-n", 1).stderr
    own_code = with_config(
        model, tmp_path / "n", {"auto_map": {"AutoModelForCausalLM": "own.OwnForCausalLM"}}
    )
    assert "not supported: residual_multiplier" in aprhost.refusal("run", own_code, "-p", "a", status=6)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: "_orig_mod." + name,
        lambda name: name.replace("model.", "model." + 3 * "language_model."),
        lambda name: name.removeprefix("model."),
        lambda name: "base_model.model." + name,
    ],
)
def test_tensors_as_trainers_name_them(aprhost, family, tmp_path, rename):
    extra = {"v_head.summary.weight": SPARE, "model.rotary_emb.inv_freq": SPARE[0]}
    model = with_tensors(
        family("qwen3").folder,
        tmp_path / "m",
        lambda tensors: {rename(k): t for k, t in tensors.items()} | extra,
    )
    assert_gives(family("qwen3").logits, aprhost, model)


@pytest.fixture(scope="module")
def nemo_gguf(aprhost, family, tmp_path_factory):
    return plain_gguf(aprhost, family("nemo").folder, tmp_path_factory.mktemp("nemo") / "m.gguf")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope.freq_scale", 0.5),
        ("attention.temperature_scale", 0.1),
        ("attention.output_scale", 2.0),
        ("attention.key_length_swa", 16),
        ("hidden_activation", "gelu"),
        ("swiglu_clamp_exp", [7.0, 7.0]),
        ("swin_norm", True),
    ],
)
def test_a_gguf_key_that_is_not_used_is_refused_by_name(aprhost, nemo_gguf, tmp_path, key, value):
    model = edited_gguf(nemo_gguf, tmp_path / "m.gguf", {f".{key}": value})
    assert f"llama.{key}" in aprhost.refusal("run", model, "-p", "a", status=6)


def test_gguf_keys_without_effect_are_accepted(aprhost, family, nemo_gguf, tmp_path):
    keys = {
        ".tensor_data_layout": "Meta AI original pth",
        ".use_parallel_residual": True,
        ".rope.scaling.finetuned": True,
        ".rope.scaling.original_context_length": 512,
        ".attention.layer_norm_epsilon": 1e-5,
        ".attention.scale": 32**-0.5,
        ".logit_scale": 1.0,
        ".pooling_type": 3,
        ".expert_count": 0,
        ".expert_used_count": 0,
    }
    assert_gives(family("nemo").logits, aprhost, edited_gguf(nemo_gguf, tmp_path / "m.gguf", keys))


def test_mistral_small_under_its_own_architecture(aprhost, family, nemo_gguf, tmp_path):
    model = edited_gguf(nemo_gguf, tmp_path / "m.gguf", architecture="mistral3")
    assert_gives(family("nemo").logits, aprhost, model)
    for output in ["folder", "m.apr"]:
        aprhost("convert", model, tmp_path / output)
        assert_gives(family("nemo").logits, aprhost, tmp_path / output)


def test_deepseeks_attn_factor_is_ignored_as_transformers_does(aprhost, tmp_path):
    factor = 0.8782488562869419
    scaled = Family("qwen3-yarn", tmp_path, rope_parameters=rope("yarn", factor=4.0, attn_factor=factor))
    assert_gives(scaled.logits, aprhost, scaled.folder)
    source = plain_gguf(aprhost, scaled.folder, tmp_path / "plain.gguf")
    model = edited_gguf(source, tmp_path / "m.gguf", {".rope.scaling.yarn_attn_factor": factor})
    assert_gives(scaled.logits, aprhost, model)


def test_any_other_yarn_factor_is_asked_about(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("qwen3-yarn-odd").folder, tmp_path / "plain.gguf")
    keys = {".rope.scaling.attn_factor": None, ".rope.scaling.yarn_attn_factor": 0.9}
    model = edited_gguf(source, tmp_path / "m.gguf", keys)
    message = aprhost.refusal("run", model, "-p", "a", status=6)
    (tmp_path / "m.gguf.manifest.toml").write_text(message[message.index("[model.settings]") :])
    assert_gives(family("qwen3-yarn-odd").logits, aprhost, model)


def test_yarns_log_multiplier_is_mscale_all_dim(aprhost, tmp_path):
    scaled = Family(
        "nemo", tmp_path, rope_parameters=rope("yarn", factor=32.0, mscale=1.0, mscale_all_dim=0.7)
    )
    source = plain_gguf(aprhost, scaled.folder, tmp_path / "plain.gguf")
    keys = {".rope.scaling.attn_factor": None, ".rope.scaling.yarn_log_multiplier": 0.7}
    assert_gives(
        scaled.logits, aprhost, edited_gguf(source, tmp_path / "m.gguf", keys, architecture="mistral3")
    )


def test_gemma3_without_a_window_key_has_full_layers_only(aprhost, tmp_path):
    full = Family("gemma3", tmp_path, layer_types=["full_attention"] * 6)
    keys = {".attention.sliding_window": None, ".attention.sliding_window_pattern": None}
    model = edited_gguf(plain_gguf(aprhost, full.folder, tmp_path / "plain.gguf"), tmp_path / "m.gguf", keys)
    assert_gives(full.logits, aprhost, model)

"""Settings that the apr tool, or llama.cpp's converter, leaves out of a file."""

import json
import subprocess

import gguf
import numpy as np
import pytest
from support import apr
from support.families import CONFIGS, ORIGINAL, WINDOW, Family, rope, with_config
from support.foreign import (
    apr_keys,
    assert_gives,
    edited_gguf,
    error_against,
    imported_apr,
    plain_gguf,
    published_configs,
)
from support.seeded import add_tokenizer


@pytest.fixture(scope="module")
def published(test_data):
    return published_configs(test_data("configs/published"))


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps("none" if value is None else value)


def suggested_lines(message):
    return message[message.index("  [model.settings]") :]


def write_manifest(model, lines):
    model.with_name(model.name + ".manifest.toml").write_text(lines)


@pytest.fixture(scope="module")
def thin_llama32(published, tmp_path_factory):
    """All the sizes by which Llama 3.2 1B is known, and its RoPE, with as few weights as those allow."""
    real = published["ome-llama3_2_1b.json"]
    kept = [
        "num_hidden_layers",
        "hidden_size",
        "num_attention_heads",
        "num_key_value_heads",
        "max_position_embeddings",
    ]
    return Family(
        "llama3",
        tmp_path_factory.mktemp("llama32"),
        **{key: real[key] for key in kept},
        head_dim=4,
        intermediate_size=2,
        rope_parameters={**real["rope_scaling"], "rope_theta": real["rope_theta"]},
    )


def test_llama_32_gets_its_rope_scaling_back(aprhost, thin_llama32, tmp_path):
    model = imported_apr(thin_llama32.folder, tmp_path / "m.apr")
    assert_gives(thin_llama32.logits, aprhost, model)
    assert "takes from Llama 3.2 1B" in aprhost("run", model, "-p", "a", "-n", 1).stderr
    aprhost("convert", model, tmp_path / "folder")
    assert json.loads((tmp_path / "folder/config.json").read_text())["rope_scaling"]["factor"] == 32


def test_so_does_its_gguf_unless_that_says_it_is_unscaled(aprhost, thin_llama32, tmp_path):
    unscaled = with_config(thin_llama32.folder, tmp_path / "u", {"rope_parameters": rope(theta=5e5)})
    ours = plain_gguf(aprhost, unscaled, tmp_path / "ours.gguf")
    assert error_against(thin_llama32.logits, aprhost, ours) > 0.01
    theirs = edited_gguf(ours, tmp_path / "m.gguf", {".rope.scaling.type": None})
    assert_gives(thin_llama32.logits, aprhost, theirs)


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        # Qwen1.5 from llama.cpp's converter of its day.
        (
            {"model_type": "qwen2", "rope_parameters": rope(theta=1e6)},
            {".rope.freq_base": None, ".use_parallel_residual": True},
        ),
        # mlx-lm's export of a config that has rope_parameters.
        (
            {"model_type": "llama", "rope_parameters": rope(theta=5e5)},
            {".rope.freq_base": None, ".rope.scaling.type": None, "general.quantization_version": 1},
        ),
        # Ollama's converter.
        (
            {"rope_parameters": rope("yarn", 1e6, factor=4.0) | {"original_max_position_embeddings": 32768}},
            {".rope.scaling.original_context_length": None},
        ),
    ],
)
def test_a_gguf_that_has_lost_a_part_of_rope_asks_for_it(aprhost, tmp_path, settings, keys):
    original = Family("qwen3", tmp_path, max_position_embeddings=131072, **settings)
    source = plain_gguf(aprhost, original.folder, tmp_path / "plain.gguf")
    model = edited_gguf(source, tmp_path / "m.gguf", keys)
    write_manifest(model, suggested_lines(aprhost.refusal("run", model, "-p", "a", status=4)))
    assert_gives(original.logits, aprhost, model)


def test_gemma4_without_a_key_for_it_has_the_usual_soft_cap(aprhost, tmp_path):
    capped = Family("gemma4", tmp_path, final_logit_softcapping=30.0)
    source = plain_gguf(aprhost, capped.folder, tmp_path / "plain.gguf")
    model = edited_gguf(source, tmp_path / "m.gguf", {".final_logit_softcapping": None})
    assert_gives(capped.logits, aprhost, model)


@pytest.mark.parametrize(
    ("name", "width", "heads", "head_size", "layers", "scalar"),
    [("gemma2", 4608, 32, 2, 2, 144), ("gemma3", 5376, 32, 2, 2, 168), ("gemma2", 8, 1, 256, 46, 256)],
)
def test_gemma_keeps_its_attention_scale_with_another_number_of_layers(
    aprhost, tmp_path, name, width, heads, head_size, layers, scalar
):
    merged = Family(
        name,
        tmp_path,
        hidden_size=width,
        num_attention_heads=heads,
        num_key_value_heads=1,
        head_dim=head_size,
        num_hidden_layers=layers,
        query_pre_attn_scalar=scalar,
        intermediate_size=2,
    )
    source = plain_gguf(aprhost, merged.folder, tmp_path / "plain.gguf")
    aprhost(
        "convert", edited_gguf(source, tmp_path / "m.gguf", {".attention.scale": None}), tmp_path / "back"
    )
    assert json.loads((tmp_path / "back/config.json").read_text())["query_pre_attn_scalar"] == scalar


def settings_only_apr(path, config):
    path.write_bytes(apr.build(apr_keys(config), {"model.norm.weight": apr.Entry(0, (1,), b"abcd")}))
    return path


def test_ministral_3_is_not_taken_for_mistral_small(aprhost, tmp_path):
    sizes = {
        "num_hidden_layers": 40,
        "hidden_size": 5120,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }
    config = {"model_type": "mistral3", "intermediate_size": 16384, "vocab_size": 131072, "head_dim": 128}
    config |= {**sizes, "rope_theta": 1e9, "rms_norm_eps": 1e-5, "max_position_embeddings": 262144}
    model = settings_only_apr(tmp_path / "m.apr", config)
    command = ["trace", model, "--ids", "-", "--logits", tmp_path / "l"]
    lines = suggested_lines(aprhost.refusal(*command, stdin="[1]", status=4))
    assert "rope_scaling" in lines
    write_manifest(model, lines)
    assert "llama_4_scaling_beta = 0.1" in aprhost.refusal(*command, stdin="[1]", status=6)


def test_a_half_renamed_import_of_qwen35_says_so(aprhost, tmp_path):
    model = settings_only_apr(tmp_path / "m.apr", {"model_type": "qwen35"})
    message = aprhost.refusal("trace", model, "--ids", "-", "--logits", tmp_path / "l", stdin="[1]", status=6)
    assert "has renamed only some tensors of this qwen35 GGUF file" in message


def test_a_published_model_gets_its_own_settings_or_is_asked_about(build, published, tmp_path):
    def settings(path):
        result = subprocess.run(
            [build / "tests/bin/print_settings", path], capture_output=True, text=True, check=False
        )
        return result.returncode, result.stdout or result.stderr

    identified, asked = set(), set()
    for name, whole in published.items():
        (tmp_path / "config.json").write_text(json.dumps(whole))
        status, expected = settings(tmp_path)
        if status != 0:
            continue
        config = whole.get("text_config", whole)
        status, actual = settings(settings_only_apr(tmp_path / "m.apr", {"rms_norm_eps": 1e-6, **config}))
        assert actual == expected or (status == 4 and "[model.settings]" in actual), name
        (asked if status else identified).add(name)
    # The factors of long RoPE, and the sizes of recurrent layers, are in no table.
    assert asked == {"ome-phi3.json", "ome-qwen3_5_27b.json", "aic-Qwen--Qwen3.5-27B_config.json"}
    assert len(identified) > 35


PHI4_ROPE = CONFIGS["phi4-mini"]["rope_parameters"]
ANSWERS = {
    "mistral": {"sliding_window": WINDOW},
    "nemo": {"sliding_window": None},
    "phi4-mini": {
        "sliding_window": None,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {key: value for key, value in PHI4_ROPE.items() if key != "partial_rotary_factor"},
    },
    "qwen3-moe-odd": {"norm_topk_prob": False},
    "gemma2": {
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 32,
        "final_logit_softcapping": 8.0,
        "attn_logit_softcapping": 4.0,
    },
    "gemma3": {
        "sliding_window": WINDOW,
        "sliding_window_pattern": 6,
        "query_pre_attn_scalar": 32,
        "rope_local_base_freq": 500.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma4": {
        key: value
        for key, value in CONFIGS["gemma4"].items()
        if key not in {"model_type", "num_hidden_layers", "num_key_value_heads", "vocab_size_per_layer_input"}
    },
}
GGUF_ANSWERS = {
    "phi4-mini": {
        "attention.sliding_window": 0,
        "rope.scaling.original_context_length": ORIGINAL,
        "rope.scaling.attn_factor": float(np.sqrt(1 + np.log(1024 / ORIGINAL) / np.log(ORIGINAL))),
    },
    "gemma2": {"attention.sliding_window": WINDOW, "final_logit_softcapping": 8, "attn_logit_softcapping": 4},
    "gemma3": {
        "attention.sliding_window": WINDOW,
        "rope.freq_base_swa": 500,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8,
    },
}


@pytest.mark.parametrize(
    ("name", "from_gguf"), [*((name, False) for name in ANSWERS), *((name, True) for name in GGUF_ANSWERS)]
)
def test_an_unknown_model_runs_with_the_lines_that_it_asks_for(aprhost, family, tmp_path, name, from_gguf):
    source = family(name).folder
    if from_gguf:
        source = plain_gguf(aprhost, source, tmp_path / "m.gguf")
    model = imported_apr(source, tmp_path / "m.apr")
    lines = suggested_lines(aprhost.refusal("run", model, "-p", "a", status=4))
    answers = (GGUF_ANSWERS if from_gguf else ANSWERS)[name]
    asked = {line.split(" = ")[0].strip(' "') for line in lines.splitlines()[1:]}
    assert asked == answers.keys() - {"rope.scaling.factor"}

    write_manifest(model, lines)
    if name != "gemma4":  # Its usual values are sizes, which these weights do not have.
        aprhost("run", model, "-p", "a", "-n", 1)
    manifest = tmp_path / "right.toml"
    manifest.write_text(
        "[model.settings]\n" + "".join(f'"{key}" = {toml(v)}\n' for key, v in answers.items())
    )
    assert_gives(family(name).logits, aprhost, model, "--manifest", manifest)
    # The answers go with the model, also where the other dialect has no key for "none".
    converted = tmp_path / ("folder" if from_gguf else "out.gguf")
    aprhost("convert", model, converted, "--manifest", manifest)
    assert_gives(family(name).logits, aprhost, converted)


def test_a_long_llama_of_unknown_size_does_not_run_unscaled(aprhost, tmp_path):
    scaling = {
        **CONFIGS["llama3"]["rope_parameters"],
        "rope_theta": 5e5,
        "original_max_position_embeddings": 8192,
    }
    long = Family("llama3", tmp_path, max_position_embeddings=131072, rope_parameters=scaling)
    model = imported_apr(long.folder, tmp_path / "m.apr")
    write_manifest(model, suggested_lines(aprhost.refusal("run", model, "-p", "a", status=4)))
    assert_gives(long.logits, aprhost, model)

    plain = plain_gguf(aprhost, long.folder, tmp_path / "m.gguf")
    assert_gives(long.logits, aprhost, imported_apr(plain, tmp_path / "with-factors.apr"))
    unscaled = with_config(long.folder, tmp_path / "unscaled", {"rope_parameters": {"rope_theta": 5e5}})
    model = imported_apr(plain_gguf(aprhost, unscaled, tmp_path / "unscaled.gguf"), tmp_path / "n.apr")
    write_manifest(model, suggested_lines(aprhost.refusal("run", model, "-p", "a", status=4)))
    assert_gives(long.logits, aprhost, model)


def test_stacked_experts_keep_the_shape_that_gguf_lists(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("qwen3-moe").folder, tmp_path / "m.gguf")
    assert_gives(family("qwen3-moe").logits, aprhost, imported_apr(source, tmp_path / "m.apr"))


def test_a_manifest_supplies_a_window_but_does_not_replace_one(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("mistral").folder, tmp_path / "plain.gguf")
    model = edited_gguf(source, tmp_path / "m.gguf", {".attention.sliding_window": None})
    assert error_against(family("mistral").logits, aprhost, model) > 0.01
    write_manifest(model, f'[model.settings]\n"attention.sliding_window" = {WINDOW}\n')
    assert_gives(family("mistral").logits, aprhost, model)
    write_manifest(source, '[model.settings]\n"attention.sliding_window" = 5\n')
    message = aprhost.refusal("run", source, "-p", "a", status=5)
    assert "plain.gguf.manifest.toml: it contradicts the model" in message


def write_thin_mistral(path, config, names):
    """As llama.cpp's converter writes it, with the real sizes wherever those cost no weights."""
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    for key, name in names.items():
        writer.add_string(key, name)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(1)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(2)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer)
    rows = {"attn_q": 2 * heads, "attn_k": 2 * key_heads, "attn_v": 2 * key_heads, "ffn_gate": 1, "ffn_up": 1}
    block = {name: (count, width) for name, count in rows.items()}
    block |= {
        "attn_output": (width, 2 * heads),
        "ffn_down": (width, 1),
        "attn_norm": (width,),
        "ffn_norm": (width,),
    }
    shapes = {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    for name, shape in {"token_embd": (320, width), "output_norm": (width,), **shapes}.items():
        writer.add_tensor(f"{name}.weight", np.full(shape, 0.01, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("config_name", "names", "is_identified"),
    [
        ("ome-mistral.json", {"general.name": "mistralai_mistral-7b-instruct-v0.1"}, True),
        ("ome-mistral.json", {"general.name": "Tuned", "general.base_model.0.name": "Mistral 7B v0.1"}, True),
        ("ome-mistral.json", {"general.name": "Another"}, False),
        ("ome-mistral_7b_instruct.json", {"general.name": "Mistral 7B Instruct v0.2"}, True),
    ],
)
def test_mistrals_gguf_gets_the_window_of_its_config(
    aprhost, published, tmp_path, config_name, names, is_identified
):
    config = published[config_name]
    model = write_thin_mistral(tmp_path / "m.gguf", config, names)
    aprhost("convert", model, tmp_path / "folder")
    window = json.loads((tmp_path / "folder/config.json").read_text()).get("sliding_window")
    assert window == (config["sliding_window"] if is_identified else None)

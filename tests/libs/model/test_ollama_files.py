"""GGUF files with the keys and tensors that Ollama's converter writes."""

import pytest
from support import logits
from support.families import CONFIGS, IDS, Family, rope
from support.files import gguf_keys
from support.foreign import SPARE, assert_gives, edited_gguf, plain_gguf

NO_ROPE_KEYS = dict.fromkeys(
    [".rope.freq_base", ".rope.freq_base_swa", ".rope.scaling.type", ".rope.scaling.factor"]
)
OLLAMAS_BASES = {**NO_ROPE_KEYS, ".rope.global.freq_base": 1e6, ".rope.local.freq_base": 1e4}


@pytest.fixture(scope="module")
def gemma3(aprhost, tmp_path_factory):
    """Gives logits and a GGUF file of a Gemma 3 with the constants of the real 1B or 4B."""
    root = tmp_path_factory.mktemp("gemma3")
    made = {}
    for size, context, full in [
        ("1b", 32768, rope(theta=1e6)),
        ("4b", 131072, rope("linear", 1e6, factor=8.0)),
    ]:
        constants = {
            "max_position_embeddings": context,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {"full_attention": full, "sliding_attention": rope(theta=1e4)},
        }
        model = Family("gemma3", root / size, **constants)
        made[size] = model.logits, plain_gguf(aprhost, model.folder, root / f"{size}.gguf")
    return made


def test_gemma3_has_its_two_rope_bases_under_other_names(aprhost, gemma3, tmp_path):
    expected, source = gemma3["1b"]
    model = edited_gguf(source, tmp_path / "m.gguf", OLLAMAS_BASES)
    assert_gives(expected, aprhost, model)
    aprhost("convert", model, tmp_path / "folder")
    theirs = logits.oracle(logits.load_oracle(tmp_path / "folder"), IDS)
    assert logits.largest_difference(expected, theirs) < logits.REFERENCE_BOUND
    aprhost("convert", model, tmp_path / "copy.gguf")
    assert gguf_keys(tmp_path / "copy.gguf")["gemma3.rope.freq_base"][1] == 1e6


def test_two_names_for_one_base_must_agree(aprhost, gemma3, tmp_path):
    model = edited_gguf(gemma3["1b"][1], tmp_path / "m.gguf", {".rope.global.freq_base": 5e5})
    assert "gemma3.rope.global.freq_base" in aprhost.refusal("run", model, "-p", "a", status=6)


def test_gemma3_1b_states_a_soft_cap_that_it_does_not_use(aprhost, gemma3, tmp_path):
    expected, source = gemma3["1b"]
    model = edited_gguf(source, tmp_path / "m.gguf", {**OLLAMAS_BASES, ".final_logit_softcapping": 30.0})
    assert_gives(expected, aprhost, model)
    assert "drops the soft cap of 30" in aprhost("run", model, "-p", "a", "-n", 1).stderr


def test_a_soft_cap_in_another_converters_gemma3_is_used(aprhost, tmp_path):
    capped = Family("gemma3", tmp_path, final_logit_softcapping=30.0)
    source = plain_gguf(aprhost, capped.folder, tmp_path / "plain.gguf")
    assert_gives(capped.logits, aprhost, edited_gguf(source, tmp_path / "m.gguf"))


def test_gemma3_4b_lacks_its_epsilon_bases_and_scaling(aprhost, gemma3, tmp_path):
    expected, source = gemma3["4b"]
    keys = {
        **NO_ROPE_KEYS,
        ".attention.layer_norm_rms_epsilon": None,
        ".attention.sliding_window_pattern": None,
        ".mm.tokens_per_image": 256,
        ".vision.block_count": 27,
        ".vision.attention.layer_norm_epsilon": 1e-6,
    }
    vision = {"v.blk.0.attn_q.weight": SPARE, "mm.mm_input_projection.weight": SPARE}
    model = edited_gguf(source, tmp_path / "m.gguf", keys, vision)
    assert_gives(expected, aprhost, model)
    said = aprhost("run", model, "-p", "a", "-n", 1).stderr
    assert "scales RoPE by 8" in said and "the vision encoder (2 tensors)" in said


def test_gemma3_has_more_tokens_than_rows(aprhost, gemma3, tmp_path):
    expected, source = gemma3["1b"]
    stated = {name: value for name, (_, value) in gguf_keys(source).items()}
    keys = {
        **OLLAMAS_BASES,
        ".vocab_size": None,
        "tokenizer.ggml.tokens": [*stated["tokenizer.ggml.tokens"], "<image_soft_token>"],
        "tokenizer.ggml.token_type": [*stated["tokenizer.ggml.token_type"], 4],
    }
    model = edited_gguf(source, tmp_path / "m.gguf", keys)
    assert_gives(expected, aprhost, model)
    aprhost("run", model, "-p", "a", "-n", 1)


def test_gemma4_holds_its_encoders(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("gemma4").folder, tmp_path / "plain.gguf")
    keys = {".vision.projector.scale_factor": 3, ".audio.conv_kernel_size": 5}
    names = ["v.clamp_data", "a.blk.0.conv_dw.weight", "mm.a.fc.weight", "model.vision_tower.std_bias"]
    model = edited_gguf(source, tmp_path / "m.gguf", keys, dict.fromkeys(names, SPARE))
    assert_gives(family("gemma4").logits, aprhost, model)


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-odd"])
def test_qwen35_lists_its_key_heads_by_layer(aprhost, family, tmp_path, name):
    source = plain_gguf(aprhost, family(name).folder, tmp_path / "plain.gguf")
    keys = {
        ".attention.head_count_kv": [
            2 * (kind == "full_attention") for kind in family(name).model.config.layer_types
        ],
        ".attention.recurrent_layers": None,
        ".full_attention_interval": 4,
        ".image_token_id": 7,
        ".vision_start_token_id": 8,
        ".vision.block_count": 12,
        **dict.fromkeys([".mrope_sections", ".rope.mrope_section", ".rope.dimension_sections"], [2, 1, 1]),
        ".rope.mrope_interleaved": True,
        ".ssm.v_head_reordered": True,
    }
    others = {"v.pos_embed.weight": SPARE, "mtp.fc.weight": SPARE}
    bare = {"rename": lambda tensor: tensor.replace("ssm_dt.bias", "ssm_dt")}
    assert_gives(family(name).logits, aprhost, edited_gguf(source, tmp_path / "m.gguf", keys, others, **bare))
    other_order = edited_gguf(source, tmp_path / "n.gguf", {**keys, ".ssm.v_head_reordered": False}, **bare)
    assert "qwen35.ssm.v_head_reordered" in aprhost.refusal("run", other_order, "-p", "a", status=6)


@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3-moe-odd"])
def test_qwen3_moe_has_another_key_for_normalizing(aprhost, family, tmp_path, name):
    source = plain_gguf(aprhost, family(name).folder, tmp_path / "plain.gguf")
    keys = {".expert_weights_norm": None, ".norm_top_k_prob": CONFIGS[name]["norm_topk_prob"]}
    assert_gives(family(name).logits, aprhost, edited_gguf(source, tmp_path / "m.gguf", keys))


def test_mistral_small_has_empty_keys_for_scaling(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("nemo").folder, tmp_path / "plain.gguf")
    keys = {
        **dict.fromkeys(
            [".rope.scaling.factor", ".rope.scaling.yarn_beta_fast", ".rope.scaling.beta_slow"], 0.0
        ),
        ".rope.scaling.type": "",
        ".image_token_index": 10,
        ".spatial_merge_size": 2,
        ".mm.projector_bias": False,
    }
    model = edited_gguf(source, tmp_path / "m.gguf", keys, {"v.patch_conv.weight": SPARE}, "mistral3")
    assert_gives(family("nemo").logits, aprhost, model)


def test_llama_with_heads_of_their_own_size_states_the_wrong_width_for_rope(aprhost, family, tmp_path):
    source = plain_gguf(aprhost, family("nemo").folder, tmp_path / "plain.gguf")
    keys = {".attention.head_dim": 32, ".rope.dimension_count": 64 // 4}
    assert_gives(family("nemo").logits, aprhost, edited_gguf(source, tmp_path / "m.gguf", keys))


@pytest.mark.parametrize("key", ["attention.temperature_scale", "rope.scaling_beta"])
def test_ministral_3_is_told_what_it_needs(aprhost, family, tmp_path, key):
    source = plain_gguf(aprhost, family("nemo").folder, tmp_path / "plain.gguf")
    model = edited_gguf(source, tmp_path / "m.gguf", {f".{key}": 0.1}, architecture="mistral3")
    message = aprhost.refusal("run", model, "-p", "a", status=6)
    assert f"scaled by the position (mistral3.{key}), as in Ministral 3" in message
    model = edited_gguf(source, tmp_path / "off.gguf", {f".{key}": 0.0}, architecture="mistral3")
    assert_gives(family("nemo").logits, aprhost, model)

"""`diff` on seeded models. A is a GGUF file by the `gguf` package, and B a folder by transformers."""

import json

import gguf
import numpy as np
import pytest
from support import faults, files, vocabularies
from support.families import FAMILIES
from support.seeded import CHAT_TEMPLATE, gguf_tensors, write_gguf


def first(report):
    finding = report["findings"][0]
    return finding["area"], finding["cause"], finding["place"]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_formats_and_dialects_do_not_count(diff, seeded, architecture):
    model = seeded(architecture)
    report = diff(model.gguf, model.folder, status=0)
    assert (report["verdict"], report["findings"]) == ("same", [])
    assert report["tensors"]["same"] == len(gguf_tensors(model.model))
    assert report["run"]["kl_divergence"] == 0


@pytest.mark.parametrize("stored", ["F16", "Q8_0", "Q4_0"])
def test_rounding_is_no_fault(diff, seeded, tmp_path, stored):
    model = seeded("qwen2")
    rounded = write_gguf(model.model, tmp_path / "rounded.gguf", stored)
    report = diff(model.folder, rounded)
    assert (report["verdict"], report["findings"]) == ("rounding", [])
    diff(model.folder, rounded, "--allow-rounding", "--no-run", status=0)


@pytest.mark.parametrize("mix", ["q2_k", "q3_k_m", "q4_k_m", "q6_k"])
def test_nor_is_quantizing_while_loading(diff, seeded, mix):
    assert diff(seeded("qwen2").gguf, "--quantize", mix, "--no-run")["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("stored", "scale_at", "factor", "rows", "cause"),
    [
        ("Q3_K", 108, 0, 64, "zeros"),
        ("Q3_K", 108, 0, 2, ""),
        ("Q3_K", 108, 0.6, 64, "scaled"),
        ("Q4_0", 0, 1.45, 64, "scaled"),
        ("Q4_0", 0, 0.8, 64, "scaled"),
        ("Q4_0", 0, 1.4, 2, ""),
    ],
)
def test_a_factor_is_not_the_rounding_of_a_coarse_type(diff, tmp_path, stored, scale_at, factor, rows, cause):
    stored = gguf.GGMLQuantizationType[stored]
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[stored]
    blocks = np.random.default_rng(0).integers(0, 256, (64, 1024 // block_values, block_bytes), np.uint8)
    scales = blocks.view(np.float16)[..., scale_at // 2]
    scales[:] = 0.01
    a = files.write_gguf(tmp_path / "a.gguf", {"w": (blocks.reshape(64, -1), stored)})
    scales[-rows:] *= factor
    b = files.write_gguf(tmp_path / "b.gguf", {"w": (blocks.reshape(64, -1), stored)})
    assert first(diff(a, b, "--allow-rounding")) == ("tensor", cause, "w")
    assert diff(b, a, "--allow-rounding")["verdict"] == "different"


@pytest.mark.parametrize(
    ("suffix", "change", "cause", "place"),
    [
        ("1.self_attn.o_proj.weight", np.transpose, "transposed", "blk.1.attn_output.weight"),
        ("1.mlp.up_proj.weight", np.transpose, "transposed", "blk.1.ffn_up.weight"),
        ("q_proj.weight", faults.interleave(64), "permuted_qk", "blk.0.attn_q.weight"),
        ("k_proj.weight", faults.interleave(32), "permuted_qk", "blk.0.attn_k.weight"),
        ("1.self_attn.k_proj.bias", faults.interleave(64), "permuted_qk", "blk.1.attn_k.bias"),
        ("embed_tokens.weight", lambda w: np.roll(w, 1, axis=0), "permuted", "token_embd.weight"),
        ("input_layernorm.weight", lambda w: w + 1, "offset", "blk.0.attn_norm.weight"),
        ("1.mlp.down_proj.weight", lambda w: w * 16, "scaled", "blk.1.ffn_down.weight"),
        ("1.mlp.down_proj.weight", np.zeros_like, "zeros", "blk.1.ffn_down.weight"),
        ("1.mlp.down_proj.weight", faults.with_value(np.nan, 3, 5), "not_finite", "blk.1.ffn_down.weight"),
        ("1.mlp.down_proj.weight", faults.with_value(30, 3, 5), "damaged", "blk.1.ffn_down.weight"),
    ],
)
@pytest.mark.parametrize("stored", ["F32", "Q4_0"])
def test_a_spoilt_tensor_is_named_with_its_cause(
    diff, seeded, copy, tmp_path, suffix, change, cause, place, stored
):
    model = seeded("qwen2")
    folder = copy(model.folder)
    faults.edit_tensors(folder, suffix, change)
    other = model.gguf if stored == "F32" else write_gguf(model.model, tmp_path / "other.gguf", stored)
    report = diff(other, folder, "--no-run")
    assert first(report) == ("tensor", cause, place)
    assert len(report["findings"]) == 1


def test_the_run_parts_where_the_weights_do(aprhost, diff, seeded, copy):
    folder = copy(seeded("llama").folder)
    faults.edit_tensors(folder, "1.mlp.down_proj.weight", lambda w: -w)
    run = diff(seeded("llama").gguf, folder, "--backend", "reference")["run"]
    assert run["first_differing_node"] == "blk.1.ffn_down (matmul)"
    assert [layer["difference"] > 0 for layer in run["layers"]] == [False, False, True, True]
    text = aprhost("diff", seeded("llama").gguf, folder, "--layers", status=1).stdout
    assert text.startswith("different")
    assert "B is A times -1" in text
    assert "blk.0" in text


def test_tensors_that_changed_places(diff, seeded, tmp_path):
    model = seeded("llama")
    tensors = gguf_tensors(model.model)
    gate, up = "blk.0.ffn_gate.weight", "blk.0.ffn_up.weight"
    tensors[gate], tensors[up] = tensors[up], tensors[gate]
    del tensors["output.weight"]
    report = diff(model.folder, write_gguf(model.model, tmp_path / "b.gguf", tensors=tensors))
    assert first(report) == ("tensor", "swapped", gate)
    assert up in report["findings"][0]["detail"]
    assert report["findings"][1]["cause"] == "tied"


@pytest.mark.parametrize("turn", [np.transpose, lambda w: w.reshape(w.shape[::-1])], ids=["values", "shape"])
def test_a_transposed_shape_that_does_not_load(diff, seeded, tmp_path, turn):
    model, name = seeded("llama"), "blk.1.ffn_up.weight"
    tensors = gguf_tensors(model.model)
    tensors[name] = np.ascontiguousarray(turn(tensors[name]))
    turned = write_gguf(model.model, tmp_path / "b.gguf", tensors=tensors)
    assert first(diff(model.gguf, turned)) == ("tensor", "transposed", name)
    assert first(diff(model.folder, turned)) == ("tensor", "transposed", name)


def test_another_rope_base(diff, seeded, tmp_path):
    model = seeded("llama")
    other = files.rewrite_gguf(model.gguf, tmp_path / "b.gguf", {"llama.rope.freq_base": None})
    report = diff(model.folder, other, "--backend", "reference")
    assert first(report) == ("setting", "rope_base", "rope.freq_base")
    assert "50000 in A and 10000 in B" in report["findings"][0]["detail"]
    assert report["run"]["first_differing_node"] == "blk.0 (rope)"


def replace_token(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


def set_template(template):
    return lambda folder: faults.edit_json(
        folder, "tokenizer_config.json", lambda c: c.update(chat_template=template)
    )


@pytest.mark.parametrize(
    ("plant", "area", "cause"),
    [
        (lambda folder: faults.keep_merges(folder, 0), "merges", "lost_merges"),
        (lambda folder: faults.keep_merges(folder, 0.5), "merges", "lost_merges"),
        (lambda folder: faults.edit_json(folder, "tokenizer.json", replace_token), "vocabulary", ""),
        (
            lambda folder: faults.edit_json(
                folder, "tokenizer.json", lambda t: t.update(normalizer={"type": "NFC"})
            ),
            "tokenizer",
            "other_ids",
        ),
        (lambda folder: faults.set_eos(folder, 0, "<|endoftext|>"), "stop", "wrong_eos"),
        (set_template(None), "template", "lost_template"),
        (set_template(CHAT_TEMPLATE.replace("assistant", "model")), "template", "other_prompt"),
        (set_template("{# #}" + CHAT_TEMPLATE), "template", ""),
        (lambda folder: (folder / "tokenizer.json").unlink(), "load", ""),
    ],
)
def test_a_changed_tokenizer_is_named(diff, seeded, copy, plant, area, cause):
    folder = copy(seeded("llama").folder)
    plant(folder)
    assert first(diff(seeded("llama").gguf, folder, "--no-run"))[:2] == (area, cause)


def test_rules_that_change_one_word_make_a_difference(diff, tmp_path):
    keys = {"model": "gpt2", "tokens": ["q", "x", "z", "qx", "qxz"], "merges": ["q x"]}
    a, b = (vocabularies.write_gguf(tmp_path / pre, keys | {"pre": pre}) for pre in ["dbrx", "smaug-bpe"])
    report = diff(a, b)
    assert first(report)[:2] == ("tokenizer", "other_ids")
    assert '"qxz"' in report["findings"][0]["detail"]


def test_merges_from_scores_are_those_of_the_list(aprhost, tokenizer_source):
    command = ["diff", tokenizer_source("phi-3"), tokenizer_source("phi-3.gguf"), "--json"]
    # The two were published with different templates.
    areas = {finding["area"] for finding in json.loads(aprhost(*command, status=1).stdout)["findings"]}
    assert "template" in areas and not areas & {"vocabulary", "merges"}


def test_merges_in_another_order_differ(diff, tmp_path):
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab", "ba"]}
    a = vocabularies.write_gguf(tmp_path / "a.gguf", keys | {"merges": ["a b", "b a"]})
    b = vocabularies.write_gguf(tmp_path / "b.gguf", keys | {"merges": ["b a", "a b"]})
    assert first(diff(a, b))[0] == "merges"


def test_tokenizers_that_cannot_be_read_are_compared_as_stored(diff, seeded, tmp_path):
    a = files.rewrite_gguf(seeded("llama").gguf, tmp_path / "a.gguf", {"tokenizer.ggml.pre": "novel"})
    b = files.rewrite_gguf(a, tmp_path / "b.gguf", {"tokenizer.ggml.eos_token_id": 0})
    diff(a, a, "--no-run", status=0)
    assert "eos_token_id" in diff(a, b, "--no-run")["findings"][0]["detail"]


def test_what_cannot_be_looked_at_is_not_the_same(aprhost, seeded, copy):
    folder = copy(seeded("llama").folder)
    faults.edit_tensors(folder, "model.norm.weight", faults.with_value(np.nan, 0))
    backends = ["--backend-a", "reference", "--backend-b", "cpu"]
    assert "not finite on reference" in aprhost.refusal("diff", folder, *backends, status=8)
    faults.edit_json(folder, "config.json", lambda config: config.update(hidden_act="relu"))
    assert "relu" in aprhost.refusal("diff", folder, "--quantize", "q8_0", status=6)


def test_a_tokenizer_that_drops_all_text(diff, gates, seeded, copy):
    folder = copy(seeded("llama").folder)
    step = {"type": "Replace", "pattern": {"Regex": "."}, "content": ""}
    faults.edit_json(folder, "tokenizer.json", lambda tokenizer: tokenizer.update(normalizer=step))
    assert first(diff(folder, seeded("llama").gguf))[:2] == ("tokenizer", "other_ids")
    report = gates(folder, "tokenizer reference_parity activations", status=5)
    assert [name for name, gate in report.items() if gate["outcome"] == "failed"] == ["tokenizer"]


def test_any_flipped_bit_of_the_weights_is_named(aprhost, diff, seeded, tmp_path):
    source, good, bad = seeded("qwen2").folder, tmp_path / "good.gguf", tmp_path / "bad.gguf"
    aprhost("convert", source, good, "--quantize", "q8_0")
    random = np.random.default_rng(3)
    for _ in range(6):
        bad.write_bytes(good.read_bytes())
        faults.flip_bit(bad, int(random.integers(64, 1_000_000)), int(random.integers(8)))
        findings = diff(good, bad, "--no-run")["findings"]
        assert [finding["cause"] for finding in findings] in (["flipped_bit", "hash"], ["not_finite", "hash"])
        assert findings[0]["place"] in diff(source, bad, "--no-run")["findings"][-1]["detail"]


def test_models_that_cannot_run_are_compared_as_stored(diff, tmp_path):
    values = np.random.default_rng(0).standard_normal((16, 16), dtype=np.float32)
    a = files.write_gguf(tmp_path / "a.gguf", {"w": values})
    assert diff(a, a, status=0)["tensors"]["same"] == 1
    assert first(diff(a, files.write_gguf(tmp_path / "b.gguf", {"w": values.T.copy()})))[1] == "transposed"
    assert first(diff(a, files.write_gguf(tmp_path / "c.gguf", {"w": values, "v": values})))[1] == "missing"
    keyed = files.write_gguf(tmp_path / "d.gguf", {"w": values}, lambda writer: writer.add_block_count(3))
    assert "block_count" in diff(a, keyed)["findings"][0]["detail"]


@pytest.mark.parametrize("options", [[], ["--quantize", "q4_k_m"]], ids=["float", "quantized"])
def test_a_sound_backend_is_not_flagged(aprhost, diff, seeded, tmp_path, options):
    aprhost("convert", seeded("qwen2").folder, tmp_path / "model.gguf", *options)
    report = diff(tmp_path / "model.gguf", "--backend-a", "reference", "--backend-b", "cpu", status=0)
    assert report["verdict"] == "same"
    assert report["run"]["kl_divergence"] > 0


@pytest.mark.parametrize("shown", ["", "-fused", "-mute"])
@pytest.mark.parametrize(
    ("op", "node"),
    [
        ("silu", "blk.0 (silu)"),
        ("rope", "blk.0 (rope)"),
        ("attention", "blk.1 (attention)"),
        ("matmul", "blk.0.attn_q"),
    ],
)
def test_a_wrong_op_is_named_even_if_it_is_fused(diff, seeded, faulty, op, node, shown):
    report = diff(seeded("llama").gguf, *faulty, "--backend-a", "cpu", "--backend-b", f"faulty:{op}{shown}")
    assert first(report) == ("layer", "wrong_op", op)
    assert [f"faulty:{op}" in finding["detail"] for finding in report["findings"]] == [True]
    assert node in report["findings"][0]["detail"]


@pytest.mark.heavy
@pytest.mark.parametrize("name", FAMILIES)
def test_no_family_is_flagged(aprhost, diff, gates, family, tmp_path, name):
    folder, rounded = family(name).folder, tmp_path / "rounded.gguf"
    aprhost("convert", folder, rounded, "--quantize", "q4_k_m")
    assert diff(folder, rounded, "--backend-a", "reference", "--backend-b", "cpu")["findings"] == []
    assert gates(rounded, "activations")["activations"]["passed"]


def test_refusals(aprhost, seeded, tmp_path):
    model, cut = seeded("llama").gguf, tmp_path / "cut.gguf"
    cut.write_bytes(model.read_bytes()[:-1000])
    assert "cut.gguf" in aprhost.refusal("diff", model, cut, status=4)
    assert "B is missing" in aprhost.refusal("diff", model, status=2)
    assert "256" in aprhost.refusal("diff", model, model, "-p", "x " * 300, status=2)
    assert "nowhere" in aprhost.refusal("diff", model, "--backend-b", "nowhere", status=9)

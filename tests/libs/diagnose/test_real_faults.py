"""Sound real models are not flagged, and each classic fault, planted in SmolLM2, is named."""

import os
import platform
import shutil

import numpy as np
import pytest
import transformers
from support import faults, logits

pytestmark = pytest.mark.heavy

SOUNDNESS = "integrity tokenizer stop_token reference_parity activations perplexity"


@pytest.fixture(scope="module")
def converted(aprhost, smollm2, tmp_path_factory):
    """SmolLM2 as a quantized GGUF file, so that each fault is found across dialects and through rounding."""
    path = tmp_path_factory.mktemp("converted") / "smollm2.gguf"
    aprhost("convert", smollm2, path, "--quantize", "q8_0")
    yield path
    path.unlink()


def causes(report):
    return [(finding["cause"], finding["place"]) for finding in report["findings"]]


def test_a_sound_chat_model_passes(gates, diff, smollm2, converted):
    report = gates(converted, SOUNDNESS)
    assert all(report[name]["passed"] for name in SOUNDNESS.split())
    assert diff(smollm2, converted, "--no-run")["verdict"] == "rounding"
    assert gates(smollm2, "golden_output")["golden_output"]["passed"]


@pytest.mark.parametrize("isa", ["avx2", ""])
def test_a_sound_quantized_model_passes_whichever_way_its_ties_turn(gates, smollm2, isa):
    """So small a model rambles before it gives the sum, and each instruction set leads it elsewhere."""
    if isa and platform.machine() != "x86_64":
        pytest.skip("the processor has no AVX2")
    report = gates(smollm2, "golden_output", "--quantize", "q4_k_m", "--cpu", env={"APRHOST_CPU_ISA": isa})
    assert report["golden_output"]["passed"]


def test_a_sound_base_model_passes(gates, gpt2):
    report = gates(gpt2, "tokenizer stop_token activations perplexity golden_output")
    assert [name for name, gate in report.items() if gate["passed"]] == [
        "load",
        "tokenizer",
        "activations",
        "perplexity",
    ]


def test_a_template_that_the_model_never_learnt_makes_no_chat_model(gates, smollm2, copy):
    def change(config):
        config["chat_template"] = config["chat_template"].replace("<|im_end|>", "<jupyter_code>")

    folder = copy(smollm2)
    faults.edit_json(folder, "tokenizer_config.json", change)
    assert "base model" in gates(folder, "golden_output")["golden_output"]["message"]


def test_a_transposed_matrix(diff, smollm2, converted, copy):
    folder = copy(smollm2)
    faults.edit_tensors(folder, ".17.self_attn.o_proj.weight", np.transpose)
    assert causes(diff(converted, folder, "--no-run")) == [("transposed", "blk.17.attn_output.weight")]


def test_swapped_qk_order(diff, gates, smollm2, converted, copy):
    folder = copy(smollm2)
    faults.edit_tensors(folder, ("q_proj.weight", "k_proj.weight"), faults.interleave(64))
    report = diff(converted, folder, "--no-run")
    assert causes(report) == [("permuted_qk", "blk.0.attn_k.weight")]
    assert report["tensors"]["different"] == 60
    report = gates(folder, "perplexity golden_output", status=5)
    assert report["golden_output"]["outcome"] == "failed"
    assert "the Q/K rows are permuted" in report["perplexity"]["message"]


def test_dropped_merges(diff, gates, smollm2, copy):
    folder = copy(smollm2)
    faults.keep_merges(folder, 0)
    assert causes(diff(smollm2, folder, "--no-run")) == [("lost_merges", "")]
    assert "merges are lost" in gates(folder, "tokenizer", status=5)["tokenizer"]["message"]


def test_a_wrong_eos(diff, gates, smollm2, copy):
    folder = copy(smollm2)
    faults.set_eos(folder, 0, "<|endoftext|>")
    assert causes(diff(smollm2, folder, "--no-run")) == [("wrong_eos", "")]
    assert gates(folder, "stop_token")["stop_token"]["passed"]  # The template's <|im_end|> stops a reply too.

    def write_any_eos(config):
        config["chat_template"] = config["chat_template"].replace("<|im_end|>", "' + eos_token + '")

    faults.edit_json(folder, "tokenizer_config.json", write_any_eos)
    message = gates(folder, "stop_token", status=5)["stop_token"]["message"]
    assert message.startswith("wrong EOS: the model ends its reply with 2 '<|im_end|>'")


def test_a_nan(diff, gates, smollm2, copy):
    folder = copy(smollm2)
    faults.edit_tensors(folder, ".12.mlp.down_proj.weight", faults.with_value(np.nan, 100, 200))
    assert causes(diff(smollm2, folder, "--no-run")) == [("not_finite", "blk.12.ffn_down.weight")]
    report = gates(folder, "integrity activations", status=5)
    assert "model.layers.12.mlp.down_proj.weight" in report["integrity"]["message"]
    assert report["activations"]["message"].startswith("blk.12")


def test_a_flipped_bit_and_a_truncated_file(aprhost, diff, gates, converted, tmp_path):
    bad = shutil.copyfile(converted, tmp_path / "bad.gguf")
    faults.flip_bit(bad, 50_000_000)
    (cause, tensor), (other_cause, _) = causes(diff(converted, bad, "--no-run"))
    assert (cause, other_cause) == ("flipped_bit", "hash")
    assert f"'{tensor}' does not match its hash" in gates(bad, "integrity", status=5)["integrity"]["message"]

    os.truncate(bad, 100_000_000)
    for command in [["diff", converted, bad], ["qa", bad, "--skip-ollama"]]:
        message = aprhost.refusal(*command, status=4)
        assert "bad.gguf" in message
        assert "truncated" in message
    bad.unlink()


def test_a_backend_with_one_wrong_op(gates, converted, faulty):
    report = gates(converted, "reference_parity", *faulty, "--backend", "faulty:silu-fused", status=5)
    assert "the op silu of faulty:silu-fused is wrong: blk.0" in report["reference_parity"]["message"]


def test_perplexity_is_that_of_transformers(aprhost, smollm2):
    ids = transformers.AutoTokenizer.from_pretrained(smollm2)(logits.PROSE)["input_ids"][:96]
    rows = logits.log_probabilities(logits.oracle(logits.load_oracle(smollm2), ids))
    expected = np.exp(-rows[np.arange(95), ids[1:]].mean())
    options = ["-f", "-", "--context", 96, "--chunks", 1, "-t", 1]
    assert aprhost.json("perplexity", smollm2, *options, stdin=logits.PROSE)["perplexity"] == pytest.approx(
        expected, rel=1e-3
    )

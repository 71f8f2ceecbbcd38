"""bench/shapes.py: seeded models from configs."""

import collections
import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from support import logits

SCRIPT = Path(__file__).resolve().parents[2] / "bench/shapes.py"
shapes = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
Shape = shapes.Shape

SMALL = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "moe_intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "global_head_dim": 128,
    "vocab_size": 512,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
PUBLISHED = {
    "llama": "ome-llama3_1.json",
    "phi3": "ome-phi3.json",
    "qwen2": "ome-qwen2.5_7b.json",
    "qwen3": "aic-Qwen--Qwen3-32B-FP8_config.json",
    "qwen3moe": "aic-Qwen--Qwen3-30B-A3B_config.json",
    "qwen35": "aic-Qwen--Qwen3.5-27B_config.json",
    "gemma2": "ome-gemma_2_9b.json",
    "gemma3": "ome-gemma3.json",
}
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 256, "n_head": 4, "vocab_size": 512}


@pytest.fixture(scope="module")
def generator(build):
    return shapes.Generator(build / "bench/seeded_model")


def small(shape, **keys):
    config = json.loads(shape.config)
    text = config.get("text_config", config)
    text |= {key: size for key, size in SMALL.items() if key in text} | keys
    return replace(shape, config=json.dumps(config))


def types_of(path, part):
    tensors = gguf.GGUFReader(path).tensors
    return {tensor.name: tensor.tensor_type.name for tensor in tensors if part in tensor.name}


def command(build, *arguments):
    return subprocess.run(
        [sys.executable, SCRIPT, *map(str, arguments), "--build", build], capture_output=True, text=True
    )


@pytest.mark.parametrize("family", [*PUBLISHED, "gemma4", "smollm3", "gpt2"])
def test_every_family_runs_with_logits_of_a_usual_size(generator, aprhost, request, tmp_path, family):
    if family in PUBLISHED:
        published = request.getfixturevalue("test_data")(f"configs/published/{PUBLISHED[family]}")
        shape = Shape.of(str(published))
    else:
        smollm3 = Shape.of("smollm2-135m").changed(model_type="smollm3")
        shape = {"gemma4": Shape.of("gemma-4-e2b"), "smollm3": smollm3, "gpt2": Shape("", json.dumps(GPT2))}[
            family
        ]
    shape = small(shape, hidden_size=4 * 96) if family == "phi3" else small(shape)  # RoPE's factors need 96.
    path = generator.write(replace(shape, layers=2), "q4_k_m", tmp_path / "model.gguf")
    assert gguf.GGUFReader(path).fields["general.architecture"].contents() == family
    rows = logits.trace(aprhost, path, [3, 141, 59, 265], "--backend", "cpu")
    assert 1 < np.std(rows) < 4
    assert len(set(np.argmax(rows, axis=1))) > 1


@pytest.mark.parametrize(
    ("name", "mix", "file_megabytes"),
    [("smollm2-135m", "q8_0", 145), ("qwen2.5-0.5b", "q4_k_m", 396), ("qwen2.5-1.5b", "q4_k_m", 984)],
)
def test_the_weights_take_what_they_do_in_files_from_llama_quantize(generator, name, mix, file_megabytes):
    """Those files also hold a tokenizer of 2 to 4 MB."""
    assert 1 < file_megabytes - generator.describe(Shape.of(name), mix).weight_bytes / 1e6 < 5


def test_a_width_that_is_no_multiple_of_256_gets_the_fallbacks(generator, tmp_path):
    shape = small(Shape.of("qwen2.5-0.5b"), hidden_size=128, num_hidden_layers=4)
    types = types_of(generator.write(shape, "q4_k_m", tmp_path / "model.gguf"), ".weight")
    assert (types["token_embd.weight"], types["blk.0.attn_q.weight"]) == ("Q8_0", "Q5_0")
    assert [types[f"blk.{layer}.attn_v.weight"] for layer in range(4)] == ["Q5_0", "Q5_0", "Q8_0", "Q8_0"]
    assert [types[f"blk.{layer}.ffn_down.weight"] for layer in range(4)] == ["Q4_K", "Q4_K", "Q6_K", "Q6_K"]


def test_a_cut_keeps_the_share_of_each_type(generator, tmp_path):
    """By the places of its own layers, a model of six would have Q6_K in only two."""
    path = generator.write(small(Shape.of("llama-3-8b.6")), "q4_k_m", tmp_path / "model.gguf")
    assert collections.Counter(types_of(path, "ffn_down").values()) == {"Q4_K": 3, "Q6_K": 3}


@pytest.mark.parametrize(
    ("name", "layers"), [("llama-3-8b", 5), ("qwen3-30b-a3b", 5), ("qwen3.5-2b", 8), ("gemma-4-e2b", 10)]
)
def test_a_cut_model_is_a_fair_part_of_the_whole(generator, name, layers):
    whole, part = (generator.describe(replace(Shape.of(name), layers=count), "q4_k_m") for count in (0, 5))
    assert part.layers == layers
    for length in (0, 8192):
        assert part.step_bytes(length) / whole.step_bytes(length) == pytest.approx(
            layers / whole.layers, rel=0.04
        )


def test_a_step_reads_only_the_chosen_experts_and_no_table_that_it_looks_up(generator):
    # Qwen3-30B-A3B uses 3.35 billion of its weights for a token, 0.31 billion of them in the embedding.
    experts = generator.describe(Shape.of("qwen3-30b-a3b"), "f16")
    assert experts.step_bytes(0) / 2 == pytest.approx(3.04e9, rel=0.01)
    # Llama 3 8B caches 128 KiB for each token.
    llama = generator.describe(Shape.of("llama-3-8b"), "q4_k_m")
    assert llama.step_bytes(1000, 2) - llama.step_bytes(0, 2) == 2 * 1000 * 2**17
    # Of Gemma's layers, 7 read float32 keys and values of 512 for all positions, and the rest only a window.
    gemma = generator.describe(Shape.of("gemma-4-e2b"), "q4_k_m")
    assert gemma.step_bytes(2000) - gemma.step_bytes(1000) == 1000 * 7 * 2 * 512 * 4


def test_the_command_writes_the_same_model_each_time_and_can_add_a_tokenizer(build, aprhost, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text(json.dumps(GPT2))
    first, second = (
        Path(command(build, tmp_path / "mine", "Q8_0", folder, "--layers", 1, "--tokenizer").stdout.strip())
        for folder in (tmp_path / "a", tmp_path / "b")
    )
    assert first.name == "mine.1-q8_0.gguf"
    assert first.read_bytes() == second.read_bytes()
    assert aprhost("run", first, "--backend", "cpu", "--raw", "-p", "a rose", "-n", 4).stdout


@pytest.mark.parametrize(
    ("config", "mix", "message"),
    [
        (None, "q8_0", "is neither a config.json nor one of gemma-4-e2b"),
        ("{", "q8_0", "odd.json is not JSON"),
        ('{"model_type": "mamba"}', "q8_0", "'mamba' is not supported"),
        (json.dumps(GPT2), "q9", "the types are q2_k"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(build, tmp_path, config, mix, message):
    if config:
        (tmp_path / "odd.json").write_text(config)
    ended = command(build, tmp_path / "odd.json", mix, tmp_path / "out")
    assert ended.returncode == 1
    assert message in ended.stderr
    assert not list(tmp_path.glob("out/*"))

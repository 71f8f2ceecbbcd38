"""Real weights from end to end. The slow tests use GGUF files that llama.cpp's tools make."""

import numpy as np
import pytest
import transformers
from support import logits
from support.seeded import VOCABULARY

pytestmark = pytest.mark.heavy

QUESTION = "What is the capital of France?"
POSITIONS = 256


def prose_ids(folder):
    ids = transformers.AutoTokenizer.from_pretrained(folder)(logits.PROSE)["input_ids"]
    assert len(ids) >= POSITIONS
    return ids[:POSITIONS]


def assert_answers(aprhost, model, smollm2):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    expected = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True
    )
    result = aprhost.json("run", model, "-p", QUESTION)
    assert result["prompt_tokens"] == expected["input_ids"]
    assert "Paris" in result["text"]
    assert result["finish_reason"] == "stop"

    chatml = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    ids = aprhost.json("tokenize", model, "-p", chatml)
    assert ids == tokenizer(chatml)["input_ids"]
    assert len(ids) == 16


def test_smollm2_answers_from_the_hub(aprhost, smollm2):
    assert_answers(aprhost, "hf://HuggingFaceTB/SmolLM2-135M-Instruct", smollm2)


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
@pytest.mark.parametrize(
    "feed", [[], pytest.param(["--stepwise"], marks=pytest.mark.slow)], ids=["prompt", "stepwise"]
)
def test_float_weights_meet_the_bounds(aprhost, request, name, feed):
    folder = request.getfixturevalue(name)
    ids = prose_ids(folder)
    exact = logits.trace(aprhost, folder, ids, "--backend", "reference", *feed)
    difference = logits.largest_difference(logits.oracle(logits.load_oracle(folder), ids), exact)
    divergence = logits.mean_kl(exact, logits.trace(aprhost, folder, ids, "--backend", "cpu", *feed))
    print(f"{name}: reference differs by {difference:.2e}; cpu has a KL of {divergence:.2e}")
    assert difference < logits.REFERENCE_BOUND
    assert divergence < logits.FLOAT_KL_BOUND


@pytest.mark.slow
def test_smollm2_answers_from_a_q8_0_gguf(aprhost, smollm2, peer_gguf):
    assert_answers(aprhost, peer_gguf("smollm2", "Q8_0"), smollm2)


@pytest.mark.slow
@pytest.mark.parametrize("feed", [[], ["--stepwise"]], ids=["prompt", "stepwise"])
@pytest.mark.parametrize(
    ("name", "mix"),
    [("smollm2", "Q8_0"), ("smollm2", "Q4_K_M"), ("gpt2", "Q4_K_M"), ("qwen2", "Q4_K_M"), ("qwen2", "Q8_0")],
)
def test_quantized_weights_meet_the_bounds(aprhost, request, seeded, peer_gguf, peer_logits, name, mix, feed):
    if name == "qwen2":
        folder, ids = (
            seeded(name).folder,
            np.random.default_rng(1).integers(VOCABULARY, size=POSITIONS).tolist(),
        )
    else:
        folder = request.getfixturevalue(name)
        ids = prose_ids(folder)
    path = peer_gguf(name, mix)
    exact = logits.trace(aprhost, path, ids, "--backend", "reference", *feed)
    difference = logits.largest_difference(
        logits.oracle(logits.with_weights_of(logits.load_oracle(folder), path), ids), exact
    )
    ours = logits.mean_kl(exact, logits.trace(aprhost, path, ids, "--backend", "cpu", *feed))
    theirs = logits.mean_kl(exact, peer_logits(path, ids, stepwise=bool(feed)))
    print(f"{name} {mix}: reference is within {difference:.2e}; KL of cpu {ours:.2e}, of peer {theirs:.2e}")
    assert difference < logits.REFERENCE_BOUND
    assert ours <= 1.5 * theirs

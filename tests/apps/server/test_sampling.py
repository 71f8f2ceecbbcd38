"""Sampling fields and log-probabilities, against transformers on a seeded model."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import logits
from support.seeded import TEXT, make_tokenizer
from support.server import Server

PROMPT = make_tokenizer().encode("the quick brown fox").ids
LENGTH = 12


@pytest.fixture(scope="module")
def exact(aprhost, seeded):
    with Server(aprhost, seeded("llama").gguf, "--backend", "reference") as running:
        yield running


def greedy(model, adjust=lambda row, tokens: None):
    """The log-probabilities at each step, and the tokens taken after `adjust` has changed them."""
    rows, tokens = [], []
    for _ in range(LENGTH):
        row = np.array(logits.oracle(model, PROMPT + tokens)[-1], np.float64)
        rows.append(row - np.logaddexp.reduce(row))
        adjust(row, tokens)
        tokens.append(int(row.argmax()))
    return rows, tokens


def chosen_logprobs(server, **fields):
    reply = server.complete(PROMPT, max_tokens=LENGTH, ignore_eos=True, logprobs=0, **fields).json()
    return [choice["logprobs"]["token_logprobs"] for choice in reply["choices"]]


def penalise_counts(row, tokens):
    for token, count in collections.Counter(tokens).items():
        row[token] += 2 * count + 1.5


def penalise_repeats(row, tokens):
    for token in set(PROMPT + tokens):
        row[token] = row[token] / 0.3 if row[token] > 0 else row[token] * 0.3


def favour_one(row, tokens):
    row[40] += 7


@pytest.mark.parametrize(
    ("fields", "adjust"),
    [
        ({"frequency_penalty": -2, "presence_penalty": -1.5}, penalise_counts),
        ({"repetition_penalty": 0.3}, penalise_repeats),
        ({"logit_bias": {"40": 7}}, favour_one),
    ],
)
def test_penalties_and_biases_change_the_choice_but_not_the_reported_probabilities(
    exact, seeded, fields, adjust
):
    rows, tokens = greedy(seeded("llama").model, adjust)
    assert tokens != [int(row.argmax()) for row in rows]
    expected = [row[token] for row, token in zip(rows, tokens, strict=True)]
    assert chosen_logprobs(exact, temperature=0, **fields) == [pytest.approx(expected, abs=1e-3)]


@pytest.mark.parametrize("fields", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0.001}, {"min_p": 1}])
def test_each_way_to_take_the_likeliest_token(exact, seeded, fields):
    rows, _ = greedy(seeded("llama").model)
    assert chosen_logprobs(exact, **fields) == [pytest.approx([row.max() for row in rows], abs=1e-3)]


def test_top_logprobs_are_those_of_transformers(exact, seeded):
    ids = make_tokenizer().encode("<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n").ids
    row = np.array(logits.oracle(seeded("llama").model, ids)[-1], np.float64)
    reply = exact.chat(max_tokens=1, logprobs=True, top_logprobs=5, temperature=0).json()
    (entry,) = reply["choices"][0]["logprobs"]["content"]
    expected = np.sort(row - np.logaddexp.reduce(row))[::-1][:5]
    assert [top["logprob"] for top in entry["top_logprobs"]] == pytest.approx(expected, abs=1e-3)
    assert entry["top_logprobs"][0] == {name: entry[name] for name in ["token", "logprob", "bytes"]}


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echoed_prompts_are_scored_as_by_transformers(exact, seeded, max_tokens):
    long = make_tokenizer().encode(TEXT * 5).ids[:100]
    prompts = [long, PROMPT, long[:70], PROMPT[:1], long]
    reply = exact.complete(prompts, echo=True, logprobs=2, max_tokens=max_tokens, temperature=0).json()
    for ids, choice in zip(prompts, reply["choices"], strict=True):
        rows = np.array(logits.oracle(seeded("llama").model, ids), np.float64)
        rows -= np.logaddexp.reduce(rows, axis=1, keepdims=True)
        following = ids[1:] + [rows[-1].argmax()] * max_tokens
        first, *scores = choice["logprobs"]["token_logprobs"]
        assert first is None
        assert scores == pytest.approx([rows[i, token] for i, token in enumerate(following)], abs=1e-3)
        best = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][1:]]
        assert best == pytest.approx(rows.max(axis=1)[: len(following)], abs=1e-3)


def test_a_seed_repeats_a_reply(exact):
    first, second = chosen_logprobs(exact, seed=-7, n=2)
    assert first != second
    assert chosen_logprobs(exact, seed=-7) == [first]
    assert chosen_logprobs(exact, seed=8) != [first]
    assert chosen_logprobs(exact) != chosen_logprobs(exact)


def test_a_reproducible_reply_is_the_same_cold_cached_and_in_a_full_batch(aprhost, seeded):
    def ask(prompt):
        reply = server.complete(prompt, max_tokens=24, temperature=0, ignore_eos=True, logprobs=5).json()
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    prompt = TEXT * 5
    with Server(aprhost, seeded("qwen2").gguf, "--reproducible", "--parallel", 8) as server:
        (cold, none), (warm, cached) = ask(prompt), ask(prompt)
        assert (none, warm) == (0, cold) and cached >= 64
        # One request, so that all eight are in the engine at once.
        batch, _ = ask([TEXT[i:] * 2 for i in range(1, 8)] + [prompt])
        assert batch[7] == cold[0] | {"index": 7}
        with ThreadPoolExecutor(8) as pool:
            assert [choices for choices, _ in pool.map(ask, [prompt] * 8)] == [cold] * 8
    with Server(aprhost, seeded("qwen2").gguf, "--reproducible", "--parallel", 8) as server:
        assert ask([TEXT[i:] * 2 for i in range(1, 8)] + [prompt])[0] == batch

"""LongRoPE against transformers: the short factors until a sequence passes the original length."""

import json
import shutil

import numpy as np
import pytest
from support import logits
from support.abi import proxy
from support.families import IDS, ORIGINAL
from support.server import Server

PROMPT = "the quick brown fox jumps"


@pytest.fixture(scope="module")
def phi(family):
    return family("phi4-mini")


def plain_reply(model, ids, count):
    """Greedy, with each token from a pass over all the text before it."""
    text = list(ids)
    for _ in range(count):
        text.append(int(logits.oracle(model, text)[-1].argmax()))
    return text[len(ids) :]


@pytest.mark.parametrize("context", [[], ["--context", ORIGINAL + 1]])
@pytest.mark.parametrize("length", [ORIGINAL, ORIGINAL + 1])
def test_the_length_of_the_sequence_chooses_the_factors(aprhost, phi, length, context):
    short = logits.oracle(phi.model, IDS[:ORIGINAL])
    assert logits.largest_difference(short, phi.logits[:ORIGINAL]) > 10 * logits.REFERENCE_BOUND
    actual = logits.trace(aprhost, phi.folder, IDS[:length], "--backend", "reference", *context)
    assert logits.largest_difference(logits.oracle(phi.model, IDS[:length]), actual) < logits.REFERENCE_BOUND


@pytest.mark.parametrize(
    "options",
    [
        ["--backend", "reference"],
        ["--backend", "cpu", "--draft", "lookup"],
        ["--backend", "cpu", "--swap-backend", "reference@3", "--swap-backend", "cpu@36"],
        ["--backend", "cpu", "--swap-backend", "reference@3", "--swap-backend", "cpu@36", "--swap-replay"],
        pytest.param(["--backend", "vulkan"], marks=pytest.mark.heavy),
        pytest.param(["--backend", "cuda"], marks=pytest.mark.heavy),
    ],
    ids=["reference", "drafts", "moved", "replayed", "vulkan", "cuda"],
)
def test_a_reply_that_crosses_the_original_length_is_computed_again(on_backend, phi, options):
    command = ["run", phi.folder, "--raw", "-p", PROMPT, "-n", 40, "--ignore-eos", "--threads", 1, "--json"]
    result = json.loads(on_backend(*command, *options).stdout)
    assert len(result["prompt_tokens"]) < ORIGINAL - 3
    assert result["tokens"] == plain_reply(phi.model, result["prompt_tokens"], 40)


def test_a_backend_without_the_op_runs_only_where_the_short_factors_are_enough(aprhost, build, phi, tmp_path):
    # It is built from the headers of version 1, so it does not learn which sequences are long.
    folder, env = proxy(build, "backend", "lacks-long-rope")
    folder = shutil.copytree(folder, tmp_path / "preferred")
    with (folder / "aprhost-proxy.plugin.toml").open("a") as manifest:
        manifest.write("priority = 99\n")
    command = ["--add-plugins", folder, "run", phi.folder, "--raw", "-p", PROMPT, "--ignore-eos", "--json"]

    assert "no such op here" in aprhost(*command, "--backend", "proxy", env=env, status=6).stderr
    for options, is_chosen in ((["-n", 40], False), (["-n", 3, "--context", ORIGINAL], True)):
        result = aprhost(*command, *options, env=env)
        assert ("backend: proxy" in result.stderr) == is_chosen
        assert ("no such op here" in result.stderr) != is_chosen
        reply = json.loads(result.stdout)
        assert reply["tokens"] == plain_reply(phi.model, reply["prompt_tokens"], options[1])


def test_the_server_batches_sequences_on_both_sides(aprhost, phi):
    prompts = [IDS[:length] for length in (5, ORIGINAL - 3, ORIGINAL, ORIGINAL + 1, 70)]
    with Server(aprhost, phi.folder, "--parallel", len(prompts)) as server:
        # The second time, the cache holds the same beginning with each set of factors.
        for _ in range(2):
            answer = server.complete(prompts, max_tokens=6, temperature=0, logprobs=0, ignore_eos=True).json()
            for prompt, choice in zip(prompts, answer["choices"], strict=True):
                text = prompt + plain_reply(phi.model, prompt, 6)
                rows = [logits.oracle(phi.model, text[:end])[-1] for end in range(len(prompt), len(text))]
                expected = logits.log_probabilities(np.array(rows)).max(axis=-1)
                assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("context", [ORIGINAL, ORIGINAL + 1])
def test_perplexity_scores_each_chunk_by_its_own_length(aprhost, phi, tmp_path, context):
    (tmp_path / "text").write_text(logits.PROSE[:70])
    ids = aprhost.json("tokenize", phi.folder, "-p", logits.PROSE[:70])
    chunks = [ids[start : start + context] for start in range(0, len(ids), context)]
    assert len(chunks) > 1 and 1 < len(chunks[-1]) < ORIGINAL
    scores = [
        logits.log_probabilities(logits.oracle(phi.model, chunk))[np.arange(len(chunk) - 1), chunk[1:]]
        for chunk in chunks
    ]
    options = ["-f", tmp_path / "text", "--context", context, "--backend", "reference"]
    report = aprhost.json("perplexity", phi.folder, *options)
    assert np.log(report["perplexity"]) == pytest.approx(-np.concatenate(scores).mean(), abs=1e-3)


def test_a_model_does_not_diverge_from_itself(aprhost, phi, tmp_path):
    (tmp_path / "text").write_text(PROMPT)
    report = aprhost.json("perplexity", phi.folder, "-f", tmp_path / "text", "--against", phi.folder)
    assert report["kl_divergence"] == 0


def test_the_payload_of_a_trace_has_the_short_factors(aprhost, phi):
    options = ["--raw", "-p", PROMPT, "--payload", "-n", 40, "--backend", "reference"]
    report = aprhost.json("trace", phi.folder, *options)
    expected = logits.oracle(phi.model, [token["id"] for token in report["tokens"]])[-1]
    for token in report["top_tokens"]:
        assert token["logit"] == pytest.approx(expected[token["id"]], abs=1e-3)

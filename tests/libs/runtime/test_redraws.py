"""A reply that breaks a keyword which no mask enforces is drawn again, unless it is streamed."""

import json

import jsonschema
import pytest
from support.scripted import write_scripted
from support.server import Server

LETTERS = "abcdefghijklmnopqrstuvwxyz"
SCHEMA = {
    "type": "array",
    "items": {"type": "array", "items": {"enum": list(LETTERS)}, "minItems": 1, "maxItems": 1},
    "minItems": 2,
    "maxItems": 2,
    "uniqueItems": True,  # The mask does not compare arrays.
}
NO_SPACES = dict.fromkeys(b" \t\r\n", -100)


@pytest.fixture(scope="module")
def server(aprhost, tmp_path_factory):
    """Its one word cannot be part of a valid reply, and all other tokens are equally likely."""
    model = write_scripted(tmp_path_factory.mktemp("redraws") / "m.gguf", ["Hello"])
    with Server(aprhost, model, "--reproducible") as running:
        yield running


def ask(server, liking_for_a, **fields):
    return server.chat(json_schema=SCHEMA, logit_bias=NO_SPACES | {ord("a"): liking_for_a}, **fields)


def valid_content(choice):
    jsonschema.validate(json.loads(choice["message"]["content"]), SCHEMA)
    return choice["message"]["content"]


def read_stream(answer):
    """Its text, and the error that ended it, if any."""
    events = [line.removeprefix("data: ") for line in answer.body.decode().splitlines() if line[:1] == "d"]
    last = events.pop()
    text = "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in events)
    return text, None if last == "[DONE]" else json.loads(last)["error"]


def test_a_streamed_reply_that_is_invalid_ends_in_an_error_that_names_the_keyword(server):
    answer = ask(server, 0.1, temperature=0, stream=True)
    text, error = read_stream(answer)
    assert (text, error["code"]) == ('[["a"],["a"]]', "invalid_reply")
    assert "uniqueItems" in error["message"] and b'"finish_reason":"' not in answer.body


def test_a_greedy_reply_that_is_invalid_is_drawn_again_and_always_alike(server):
    answers = [ask(server, 0.1, temperature=0, n=2, seed=seed).json() for seed in [-1, -1, 5]]
    assert len({valid_content(choice) for answer in answers for choice in answer["choices"]}) == 1


def test_a_sampled_reply_is_drawn_again_only_if_it_is_invalid_and_its_seed_repeats_it(server):
    redrawn_count = 0
    for seed in range(40):
        fields = {"temperature": 1, "seed": seed}
        first_attempt, error = read_stream(ask(server, 3.2, stream=True, **fields))
        whole, again = (ask(server, 3.2, **fields) for _ in range(2))
        if error and whole.status == again.status == 422:
            continue
        content = valid_content(whole.json()["choices"][0])
        assert content == valid_content(again.json()["choices"][0])
        assert (content == first_attempt) == (error is None)
        redrawn_count += error is not None
    assert redrawn_count >= 3  # About a quarter of the first attempts have the same letter twice.


def test_nothing_of_a_rejected_attempt_is_in_the_response(server):
    messages = [{"role": "user", "content": "never seen before " * 20}]
    answer = ask(server, 0.1, messages=messages, temperature=0, logprobs=True, user="new").json()
    (choice,) = answer["choices"]
    tokens = [entry["token"] for entry in choice["logprobs"]["content"]]
    assert tokens == list(valid_content(choice))
    assert answer["usage"]["completion_tokens"] == len(tokens)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_a_reply_that_stays_invalid_is_given_up(server):
    before = server.metric("aprhost_generated_tokens_total")
    error = ask(server, 100, temperature=0).error(422)
    assert "after 4 attempts" in error["message"] and "uniqueItems" in error["message"]
    assert server.metric("aprhost_generated_tokens_total") == before

"""A small request is answered while a large one, which came first, is still far from its end."""

import contextlib
import random

import pytest
from support.large_cache import write_large_cache
from support.scripted import write_scripted
from support.server import COMPLETIONS, Server, eventually

SHORT = {"prompt": "b", "max_tokens": 1, "ignore_eos": True}


@pytest.mark.parametrize("headers", [{}, {"X-Forwarded-For": "192.0.2.1"}], ids=["same", "other"])
def test_a_request_does_not_wait_behind_the_choices_of_its_own_or_another_client(aprhost, greeter, headers):
    many = {"prompt": "a", "n": 128, "max_tokens": 4000, "ignore_eos": True}
    with (
        Server(aprhost, greeter, "--parallel", 4) as server,
        contextlib.closing(server.start(COMPLETIONS, many)),
    ):
        server.wait_for("aprhost_sequences_running", 4)
        assert server(COMPLETIONS, SHORT, headers).json()["usage"]["completion_tokens"] == 1
        assert server.metric("aprhost_sequences_waiting") > 64


def test_a_request_does_not_wait_behind_a_long_prompt(aprhost, tmp_path):
    long = {"prompt": "a" * 8000, "max_tokens": 1, "ignore_eos": True}
    model = write_large_cache(tmp_path / "model.gguf")
    with Server(aprhost, model) as server, contextlib.closing(server.start(COMPLETIONS, long)):
        server.wait_for("aprhost_sequences_running", 1)
        assert server(COMPLETIONS, SHORT).json()["usage"]["completion_tokens"] == 1
        assert server.metric("aprhost_generated_tokens_total") <= 1


@pytest.mark.slow  # It needs a mask that is slower than a step. The engine's own test injects a clock.
@pytest.mark.heavy
def test_a_reply_is_not_held_to_the_pace_of_a_schema_with_500_branches(aprhost, tmp_path):
    """Some branch always ends within the next token, so each mask is new, and takes as long as many steps."""
    seeded = random.Random(1)
    words = {"".join(seeded.choices("abcdefghijklmnop", k=seeded.randrange(2, 8))) for _ in range(20_000)}
    model = write_scripted(tmp_path / "model.gguf", ["Hello"], unused=sorted(words))
    schema = {"anyOf": [{"type": "string", "minLength": 2 * i, "maxLength": 2 * i} for i in range(1, 501)]}
    slow = {"type": "json_schema", "json_schema": {"name": "slow", "schema": schema}}
    plain = {"prompt": "a", "max_tokens": 8000, "temperature": 0, "ignore_eos": True}
    with Server(aprhost, model) as server, contextlib.closing(server.start(COMPLETIONS, plain)):
        eventually(lambda: server.metric("aprhost_generated_tokens_total"))
        reply = server.chat(response_format=slow, max_tokens=120, temperature=1, seed=1).json()
        assert reply["usage"]["completion_tokens"] == 120
        # In step, the other reply would have 120 tokens, and some from before. A late test only sees more.
        assert server.metric("aprhost_generated_tokens_total") > 1200

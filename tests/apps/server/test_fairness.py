"""A small request is answered while a large one, which came first, is still far from its end."""

import contextlib

import pytest
from support.large_cache import write_large_cache
from support.server import COMPLETIONS, Server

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

"""Streams as real clients and proxies read them."""

import contextlib
import json

import httpx2
import openai
import pytest
import requests
from support.scripted import CONTEXT, write_scripted
from support.server import CHAT, COMPLETIONS, HELLO, PATIENCE, Server, nginx

# Every character at which Python ends a line, and some that are not ASCII.
PIECES = ["café 😀", *(f"{end}." for end in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"), "\n\ndata: [DONE]\n\n"]
STREAM = {"messages": HELLO, "stream": True}
CUT_JSON = {
    "model": "m",
    "messages": HELLO,
    "response_format": {"type": "json_schema", "json_schema": {"name": "word", "schema": {"const": "a!b"}}},
    "stop": "!",
}
ONE_SLOW_SLOT = ["--parallel", 1, "--context", CONTEXT, "--backend", "reference"]


def text_of(lines):
    data = [line.removeprefix("data: ") for line in lines if line and not line.startswith(":")]
    assert data.pop() == "[DONE]"
    return "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in data)


@contextlib.contextmanager
def busy(server):
    """With prompts that take minutes, until the block is left."""
    with contextlib.ExitStack() as stack:
        for letter in "bcdefghi":
            request = {"prompt": letter * (CONTEXT - 1)}
            stack.enter_context(contextlib.closing(server.start(COMPLETIONS, request)))
        server.wait_for("aprhost_sequences_waiting", 7)
        yield


def read_across_a_wait(server, url, ping_count):
    """The text of a stream that waits in the queue until it has had so many pings."""
    with httpx2.Client(trust_env=False, timeout=PATIENCE) as client, contextlib.ExitStack() as stack:
        with busy(server):
            lines = stack.enter_context(client.stream("POST", url + CHAT, json=STREAM)).iter_lines()
            seen = []
            while sum(line.startswith(":") for line in seen) < ping_count:
                seen.append(next(lines))
            assert "Hello" not in "".join(seen)
        return text_of([*seen, *lines])


def test_clients_that_split_lines_as_python_does_get_every_character(aprhost, tmp_path):
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", PIECES)) as server:
        with requests.Session() as session:
            session.trust_env = False
            with session.post(server.url + CHAT, json=STREAM | {"logprobs": True}, stream=True) as response:
                assert text_of(response.iter_lines(decode_unicode=True)) == "".join(PIECES)
        with httpx2.stream("POST", server.url + CHAT, json=STREAM, trust_env=False) as response:
            assert text_of(response.iter_lines()) == "".join(PIECES)


def test_a_stream_that_waits_longer_than_the_idle_timeout_gets_pings_and_then_its_reply(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOW_SLOT, "--sse-ping-interval", 0.05, "--idle-timeout", 1) as server:
        assert read_across_a_wait(server, server.url, 25) == "Hello there, world"


@pytest.mark.slow
def test_pings_are_on_by_default(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOW_SLOT) as server:
        assert read_across_a_wait(server, server.url, 1) == "Hello there, world"


@pytest.mark.slow
def test_pings_keep_nginx_from_dropping_a_stream(aprhost, greeter, reserved_port, tmp_path):
    with Server(aprhost, greeter, *ONE_SLOW_SLOT, "--sse-ping-interval", 0.1) as server:
        location = f"location / {{ proxy_pass {server.url}; proxy_read_timeout 5s; }}"
        with nginx(tmp_path, f"server {{ listen 127.0.0.1:{reserved_port}; {location} }}"):
            assert read_across_a_wait(server, f"http://127.0.0.1:{reserved_port}", 70) == "Hello there, world"


def test_the_openai_client_raises_for_an_invalid_reply_and_does_not_ask_again(aprhost, greeter):
    with (
        Server(aprhost, greeter) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client,
    ):
        with pytest.raises(openai.UnprocessableEntityError, match="stop string") as whole:
            client.chat.completions.create(**CUT_JSON)
        with pytest.raises(openai.APIError, match="stop string") as streamed:
            list(client.chat.completions.create(**CUT_JSON, stream=True))
        assert (whole.value.code, streamed.value.code) == ("invalid_reply", "invalid_reply")
        assert server.metric("aprhost_responses_total", path=CHAT) == 2


def test_the_openai_client_raises_if_the_server_stops_before_the_reply_ends(aprhost, greeter):
    with (
        Server(aprhost, greeter, *ONE_SLOW_SLOT, "--drain-timeout", 0) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client,
        busy(server),
        contextlib.closing(server.start(CHAT, {"messages": HELLO})) as whole,
    ):
        stream = client.chat.completions.create(model="m", **STREAM)
        server.wait_for("aprhost_sequences_waiting", 9)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="the server stopped"):
            list(stream)
        assert whole.getresponse().status == 503
        assert server.process.wait() == 0

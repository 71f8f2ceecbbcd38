"""While requests are slow to read, or a backend to load. A plugin holds that work until the test lets go."""

import contextlib
import json

import openai
import pytest
from support.abi import proxy
from support.server import CHAT, COMPLETIONS, HELLO, PATIENCE, Answer, Server, eventually

GREETING = "Hello there, world"
HELD = {"prompt": "held"}
LARGEST, LONG = 600_000, 70_000
OTHER_CLIENT = {"X-Forwarded-For": "192.0.2.1"}


class HeldServer(Server):
    """Until `let_go`, the plugin does not tokenize a text that starts with "held", nor compile a model."""

    def __init__(self, aprhost, build, model, sign, kind, *options):
        folder, env = proxy(build, kind)
        env["APRHOST_TEST_WAITS_WHILE"] = str(sign)
        super().__init__(aprhost, model, "--add-plugins", folder, *options, env=env)
        self.sign = sign
        sign.touch()

    def wait_until_held(self, count):
        eventually(lambda: self.sign.stat().st_size >= count)

    def let_go(self):
        self.sign.unlink()


@pytest.fixture
def held_server(aprhost, build, greeter, tmp_path):
    return lambda kind, *options: HeldServer(aprhost, build, greeter, tmp_path / "sign", kind, *options)


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda server, *request: stack.enter_context(contextlib.closing(server.start(*request)))


def padded(request, size):
    return json.dumps(request).encode().ljust(size)


def text_of(connection):
    return Answer.of(connection.getresponse()).json()["choices"][0]["text"]


def test_a_small_request_passes_the_large_ones_that_wait_to_be_read(held_server, start):
    with held_server("tokenizer") as server:
        large = [start(server, COMPLETIONS, padded(HELD, LONG)) for _ in range(8)]
        server.wait_for("aprhost_requests_in_progress", 8)
        server.wait_until_held(2)
        assert server.chat().status == 200
        server.let_go()
        assert [text_of(connection) for connection in large] == [GREETING] * 8


def test_bodies_that_wait_to_be_read_have_a_limit_that_spares_other_clients_and_shorter_prompts(
    held_server, start
):
    malformed = b"?" * LARGEST
    with held_server("tokenizer", "--max-body", LARGEST) as server:
        held = [start(server, COMPLETIONS, padded(HELD, LONG)) for _ in range(2)]
        server.wait_until_held(2)
        waiting = [start(server, COMPLETIONS, malformed) for _ in range(32)]
        server.wait_for("aprhost_requests_in_progress", 34)
        assert "wait to be read" in server(COMPLETIONS, malformed).error(429)["message"]
        spared = [
            start(server, COMPLETIONS, padded({"prompt": "a"}, LARGEST), OTHER_CLIENT),
            start(server, COMPLETIONS, padded({"prompt": "a"}, LONG)),
        ]
        eventually(lambda: server.metric("aprhost_requests_in_progress") == 36 or refusals(server) > 1)
        server.let_go()
        assert [text_of(connection) for connection in held + spared] == [GREETING] * 4
        assert [connection.getresponse().status for connection in waiting] == [400] * 32
        assert server(COMPLETIONS, malformed).status == 400


def refusals(server):
    return server.metric("aprhost_responses_total", status="429")


def test_a_client_that_fills_the_queue_does_not_shut_another_out(held_server, start):
    with held_server("tokenizer", "--parallel", 1, "--queue", 3) as server:
        held = [start(server, COMPLETIONS, padded(HELD, LONG)) for _ in range(4)]
        server.wait_for("aprhost_requests_in_progress", 4)
        assert server.chat().error(429)["code"] == "queue_full"
        assert server(CHAT, {"messages": HELLO}, OTHER_CLIENT).status == 200
        server.let_go()
        assert [text_of(connection) for connection in held] == [GREETING] * 4


def test_a_stream_that_is_slow_to_prepare_gets_comments_and_then_its_reply(held_server, start):
    with held_server("tokenizer", "--sse-ping-interval", 0.01) as server:
        response = start(server, COMPLETIONS, HELD | {"stream": True}).getresponse()
        comment = response.readline() + response.readline()
        # Continue takes a line that starts with ": ping" for the end of what has arrived.
        assert comment.startswith(b":") and not comment.startswith(b": ping")
        server.let_go()
        assert "".join(event["choices"][0]["text"] for event in Answer.of(response).events()) == GREETING


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of completions.
def test_the_openai_client_raises_for_a_refusal_that_comes_after_the_first_comment(held_server):
    with (
        held_server("tokenizer", "--sse-ping-interval", 0.01, "--context", 100) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client,
    ):
        stream = client.completions.create(model="m", prompt="held" + "a" * 100, stream=True)
        server.let_go()
        with pytest.raises(openai.APIError, match="maximum context length") as raised:
            list(stream)
        assert raised.value.code == "context_length_exceeded"


def test_a_stream_that_is_still_being_prepared_when_the_server_stops_gets_a_status(held_server, start):
    with held_server("tokenizer", "--sse-ping-interval", 0, "--drain-timeout", 0) as server:
        connection = start(server, COMPLETIONS, HELD | {"stream": True})
        server.wait_until_held(1)
        server.process.terminate()
        assert Answer.of(connection.getresponse()).error(503)["code"] == "draining"
        server.let_go()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("seconds", "status"), [(PATIENCE, 200), (0, 503)])
def test_a_swap_that_is_under_way_when_the_server_stops_is_answered(held_server, start, seconds, status):
    with held_server("backend", "--drain-timeout", seconds) as server:
        swap = start(server, "/backend", {"backend": "proxy"})
        server.wait_until_held(1)
        server.process.terminate()
        eventually(lambda: ("stopping after" if seconds else "--drain-timeout") in server.log())
        server.let_go()
        assert swap.getresponse().status == status
        assert server.process.wait(PATIENCE) == 0

"""Queueing, disconnects, slow readers, swaps, start and stop. No test depends on how long anything takes."""

import contextlib
import signal
import socket

import pytest
from support.abi import proxy
from support.scripted import CONTEXT
from support.server import CHAT, COMPLETIONS, HELLO, PATIENCE, Answer, Server, eventually

# Millions of tokens: it ends only because its client leaves.
ENDLESS = {"prompt": "a", "ignore_eos": True, "max_tokens": CONTEXT, "n": 128}
ONE_SLOT = ["--parallel", 1, "--context", CONTEXT]


def wait_until_idle(server):
    for name in ["requests_in_progress", "sequences_running", "sequences_waiting", "cache_pages_in_use"]:
        server.wait_for(f"aprhost_{name}", 0)


@contextlib.contextmanager
def occupied(server, request=ENDLESS):
    wait_until_idle(server)  # An earlier reply can reach its client while the gauges still count it.
    with contextlib.closing(server.start(COMPLETIONS, request)) as connection:
        server.wait_for("aprhost_sequences_running", 1)
        yield connection


def test_a_full_queue_gives_429_while_health_answers_and_no_accepted_request_is_lost(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOT, "--queue", 2) as server:
        with occupied(server):
            waiting = [server.start(CHAT, {"messages": HELLO}) for _ in range(2)]
            server.wait_for("aprhost_requests_in_progress", 3)
            refused = server.chat()
            assert (refused.error(429)["type"], refused.headers["Retry-After"]) == ("rate_limit_error", "1")
            assert server("/health").json() == {"status": "ok"}
            assert server("/tokenize", {"content": "a"}).json()["tokens"] == [97]
        for connection in waiting:
            assert Answer.of(connection.getresponse()).json()["usage"]["completion_tokens"] == 3
            connection.close()
        assert server.metric("aprhost_responses_total", path=CHAT, status="429") == 1


def test_a_client_that_has_its_answer_has_left_the_queue(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOT, "--queue", 0) as server:
        for _ in range(20):
            assert [server.chat().status, server.chat(n=0).status, server.chat(stream=True).status] == [
                200,
                400,
                200,
            ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_the_sequence_and_its_pages(aprhost, greeter, stream):
    with Server(aprhost, greeter, *ONE_SLOT, "--backend", "reference") as server:
        with occupied(server, ENDLESS | {"stream": stream}):
            assert server.metric("aprhost_cache_pages_in_use") > 0
            with contextlib.closing(server.start(CHAT, {"messages": HELLO, "stream": stream})):
                server.wait_for("aprhost_sequences_waiting", 128)
            server.wait_for("aprhost_replies_total", 1)
        wait_until_idle(server)
        assert server.metric("aprhost_replies_total", finish="cancelled") == 129

        generated = server.metric("aprhost_generated_tokens_total")
        with occupied(server, {"prompt": "b" * (CONTEXT - 1), "stream": stream}):
            pass
        wait_until_idle(server)
        assert server.metric("aprhost_generated_tokens_total") == generated


def test_a_stopped_reply_leaves_its_conversation_in_the_cache(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOT) as server:
        generated = server.complete("a" * 200).json()["usage"]["completion_tokens"]
        with occupied(server, ENDLESS | {"prompt": "a" * 210}):
            eventually(lambda: server.metric("aprhost_generated_tokens_total") > generated)
        wait_until_idle(server)
        assert server.complete("a" * 220).json()["usage"]["prompt_tokens_details"]["cached_tokens"] >= 192


@pytest.mark.heavy
def test_a_client_that_stops_reading_is_dropped_and_holds_up_nobody(aprhost, greeter):
    request = ENDLESS | {"stream": True, "logprobs": 20}
    with Server(aprhost, greeter, "--parallel", 2, "--context", CONTEXT, "--idle-timeout", 3600) as server:
        with contextlib.closing(server.start(COMPLETIONS, request)) as connection:
            assert connection.getresponse().status == 200
            assert server.chat().status == 200
            wait_until_idle(server)
        assert server.metric("aprhost_replies_total", finish="cancelled") > 0


def test_a_swap_keeps_replies_going_and_a_failed_one_changes_nothing(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOT) as server:
        assert {"cpu", "reference"} <= set(server("/backend").json()["backends"])
        assert "abacus" in server("/backend", {"backend": "abacus"}).error(400)["message"]
        assert server("/backend", {"backend": "cpu:7"}).error(400)["param"] == "backend"
        assert server("/backend", {}).error(400)["param"] == "backend"
        assert server.chat().json()["backend"] == "cpu"
        with occupied(server):
            waiting = server.start(CHAT, {"messages": HELLO})
            assert server("/backend", {"backend": "Reference"}).json()["backend"] == "reference"
            assert server.metric("aprhost_backend_info", backend="reference") == 1
        with contextlib.closing(waiting):
            reply = Answer.of(waiting.getresponse()).json()
        assert (reply["choices"][0]["message"]["content"], reply["backend"]) == (
            "Hello there, world",
            "reference",
        )


def test_a_backend_that_fails_every_step_is_not_ready_until_it_recovers_or_is_swapped(
    aprhost, build, greeter, tmp_path
):
    folder, env = proxy(build, "backend")
    fault = tmp_path / "fault"
    env["APRHOST_TEST_FAILS_WHILE"] = str(fault)
    with Server(aprhost, greeter, "--add-plugins", folder, "--backend", "proxy", env=env) as server:

        def break_it():
            fault.touch()
            assert "the device is lost" in server.chat().error(500)["message"]
            eventually(lambda: server("/health").status == 503)
            for answer in [server("/health"), server.chat(stream=True)]:
                assert answer.error(503)["code"] == "backend_failing"
            assert "the device is lost" in server.chat().error(503)["message"]

        break_it()
        fault.unlink()
        eventually(lambda: server("/health").status == 200)
        assert server.chat().json()["backend"] == "proxy"
        break_it()
        assert server("/backend", {"backend": "cpu"}).status == 200
        assert (server("/health").status, server.chat().json()["backend"]) == (200, "cpu")
        assert server.log().count("not ready, because every step fails on proxy") == 2


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGTERM, 0), (signal.SIGINT, -signal.SIGINT), (signal.SIGHUP, -signal.SIGHUP)],
)
def test_a_signal_finishes_what_was_accepted_and_refuses_the_rest(aprhost, greeter, request, number, status):
    # The server would inherit the setting of nohup.
    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, earlier))
    with Server(aprhost, greeter, *ONE_SLOT, status=status) as server, server.connect():
        with occupied(server):
            waiting = server.start(CHAT, {"messages": HELLO, "stream": True})
            response = waiting.getresponse()
            server.process.send_signal(number)
            eventually(lambda: server("/health").status == 503)
            assert server.chat().error(503)["code"] == "draining"
        with contextlib.closing(waiting):
            assert Answer.of(response).events()[-1]["choices"][0]["finish_reason"] == "stop"
        assert server.process.wait() == status


def test_a_second_signal_ends_it_at_once(aprhost, greeter):
    with Server(aprhost, greeter, *ONE_SLOT, status=-signal.SIGINT) as server, occupied(server):
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: server("/health").status == 503)
        server.process.send_signal(signal.SIGINT)
        server.process.wait()


def test_health_is_not_ready_while_the_model_loads(aprhost, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        env |= {"HF_HUB_ETAG_TIMEOUT": str(PATIENCE)}
        with Server(aprhost, "hf://org/model", env=env, until="listening", status=-signal.SIGTERM) as server:
            for answer in [server("/health"), server("/v1/models"), server.chat()]:
                assert answer.error(503)["code"] == "loading"
            assert server("/").status == 200


def test_metrics_count_what_was_served(aprhost, greeter):
    with Server(aprhost, greeter) as server:
        usages = [server.complete("a" * 200, max_tokens=limit).json()["usage"] for limit in [2, 9]]
        cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
        assert cached[0] == 0 and 192 <= cached[1] < 200
        server('/"odd')
        assert server.metric("aprhost_prompt_tokens_total") == 400
        assert server.metric("aprhost_cached_prompt_tokens_total") == cached[1]
        assert server.metric("aprhost_generated_tokens_total") == 5
        assert [server.metric("aprhost_replies_total", finish=name) for name in ["length", "stop"]] == [1, 1]
        assert server.metric("aprhost_responses_total", path="other", status="404") == 1
        assert server.metric("aprhost_first_token_seconds_bucket", le="+Inf") == 2
        assert server.metric("aprhost_request_seconds_count") == 2


def test_drafts_do_not_change_a_reply(aprhost, greeter):
    request = {"max_tokens": 100, "ignore_eos": True, "logprobs": 1}
    with Server(aprhost, greeter, "--draft", "lookup", "--reproducible") as drafting:
        (choice,) = drafting.complete(**request).json()["choices"]
    assert choice["text"] == "Hello there, world<|im_end|>" * 25
    assert len(choice["logprobs"]["tokens"]) == 100

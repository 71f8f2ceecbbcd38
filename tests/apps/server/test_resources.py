"""No client, and no reader of the log, can exhaust the server's memory or hold it up."""

import contextlib
import fcntl
import http.client
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.program import SANITIZERS
from support.scripted import write_scripted
from support.server import CHAT, COMPLETIONS, HELLO, PATIENCE, Answer, Client, Server, eventually

WORD = "x" * 4000
# 128 times 96 kB, for the work of 24 tokens.
LARGE = {"prompt": [257] * 24, "echo": True, "max_tokens": 0, "n": 128}
LARGE_MIB = 128 * 24 * len(WORD) / 2**20


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    """Token 257 is WORD."""
    return write_scripted(tmp_path_factory.mktemp("wordy") / "wordy.gguf", [WORD])


def resident_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024


def stall(server, stack, count):
    """Clients that have asked for LARGE, and read only the headers."""
    connections = [
        stack.enter_context(contextlib.closing(server.start(COMPLETIONS, LARGE))) for _ in range(count)
    ]
    return [connection.getresponse() for connection in connections]


def assert_whole(response):
    assert [choice["text"] for choice in Answer.of(response).json()["choices"]] == [WORD * 24] * 128


@pytest.mark.heavy
def test_responses_that_wait_for_slow_readers_take_a_fraction_of_their_size(aprhost, wordy):
    with Server(aprhost, wordy) as server, contextlib.ExitStack() as stack:
        stall(server, stack, 1)
        before = resident_mib(server)
        responses = stall(server, stack, 6)
        assert resident_mib(server) - before < 2 * LARGE_MIB
        assert_whole(responses[0])


def test_past_the_budget_slow_readers_are_dropped_and_others_are_served(aprhost, wordy):
    with Server(aprhost, wordy, "--max-unsent", "1kB", "-v") as server, contextlib.ExitStack() as stack:
        responses = stall(server, stack, 2)
        assert server.chat().json()["choices"][0]["message"]["content"] == WORD
        eventually(lambda: server.log().count("does not keep up") == 2)
        with pytest.raises(http.client.IncompleteRead):
            responses[0].read()


@pytest.mark.parametrize("options", [["--drain-timeout", 0.1], pytest.param([], marks=pytest.mark.slow)])
def test_a_client_that_does_not_read_cannot_keep_the_server_from_stopping(aprhost, wordy, options):
    with Server(aprhost, wordy, "--idle-timeout", 86400, *options) as server, contextlib.ExitStack() as stack:
        stall(server, stack, 1)
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert "--drain-timeout" in server.log()


@pytest.mark.parametrize("fate", ["closed", "full"])
def test_the_server_outlives_the_reader_of_its_log(aprhost, greeter, fate):
    command = [aprhost.path, "serve", greeter, "--port", "0", "--threads", "1", "--backend", "cpu", "-v"]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | SANITIZERS, **pipes) as process:
        try:
            log = b""
            while b"\nready" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            server = Client(int(re.search(rb"listening on http://127\.0\.0\.1:(\d+)", log)[1]))
            capacity = fcntl.fcntl(process.stderr, fcntl.F_GETPIPE_SZ)
            process.stdout.close()
            if fate == "closed":
                process.stderr.close()
            for _ in range(2 * capacity // 10_000):  # Each path is logged.
                assert server("/" + "a" * 10_000).status == 404
            assert server.chat().status == 200
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


@pytest.mark.heavy
def test_memory_returns_after_large_requests(aprhost, greeter):
    body = json.dumps({"messages": HELLO, "metadata": ["m" * 200] * 10_000}).encode()
    with Server(aprhost, greeter) as server, contextlib.ExitStack() as stack:
        server.chat()
        before = resident_mib(server)
        connections = [stack.enter_context(contextlib.closing(server.start(CHAT, body))) for _ in range(8)]
        assert [connection.getresponse().status for connection in connections] == [200] * 8
        eventually(lambda: resident_mib(server) - before < 8)

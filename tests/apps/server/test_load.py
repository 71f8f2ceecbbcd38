"""Many clients at once: on one server, and on two replicas behind the nginx configuration of the manual."""

import collections
import contextlib
import itertools
import os
import random
import re
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.seeded import make_tokenizer
from support.server import CHAT, PATIENCE, Client, Server, eventually, nginx

pytestmark = pytest.mark.heavy

LETTERS = {letter: make_tokenizer().token_to_id(letter) for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}


def make_request(chooser):
    """A request and its reply, which a bias fixes, so that a token that is lost or misdelivered shows."""
    letter, length = chooser.choice(list(LETTERS)), chooser.randint(1, 12)
    messages = [{"role": "user", "content": "the quick " * chooser.randint(1, 20) + letter}]
    request = {"messages": messages, "max_tokens": length, "logit_bias": {LETTERS[letter]: 100}}
    return request | {"stream": chooser.random() < 0.5}, letter * length


def text_of(answer, request):
    if request["stream"]:
        return "".join(event["choices"][0]["delta"].get("content", "") for event in answer.events())
    return answer.json()["choices"][0]["message"]["content"]


def one_client_action(server, number):
    chooser = random.Random(number)
    request, expected = make_request(chooser)
    if number % 50 == 0:
        backend = "reference" if number % 200 == 100 else "cpu"
        assert server("/backend", {"backend": backend}).json()["backend"] == backend
        return "swap"
    if number % 10 == 1:
        body = chooser.choice([b'{"messages": [', b"[" * 1000, b"\xff", {"messages": 1}, request | {"n": -1}])
        answer = server(CHAT, body)
        assert answer.error(400)
        return "malformed"
    if number % 10 == 2:
        with contextlib.closing(server.start(CHAT, request | {"max_tokens": 900})) as connection:
            if request["stream"]:
                connection.getresponse().read(chooser.choice([0, 600]))
        return "disconnect"
    assert text_of(server(CHAT, request), request) == expected
    return "answered"


def test_64_clients_lose_no_accepted_request_and_memory_stays_flat(aprhost, seeded):
    outcomes, memory = collections.Counter(), []
    # The queue has room for all, however late the server notices those who left.
    with (
        Server(aprhost, seeded("llama").gguf, "--parallel", 8, "--queue", 500) as server,
        ThreadPoolExecutor(64) as pool,
    ):
        for start in range(0, 8000, 500):
            outcomes.update(
                pool.map(lambda number: one_client_action(server, number), range(start, start + 500))
            )
            for name in ["requests_in_progress", "sequences_running", "cache_pages_in_use"]:
                server.wait_for(f"aprhost_{name}", 0)
            assert server("/backend", {"backend": "cpu"}).status == 200
            memory.append(server.metric("process_resident_memory_bytes") / 2**20)
        print(dict(outcomes), "resident MiB:", memory)
        assert server.metric("aprhost_replies_total", finish="error") == 0
        assert server.metric("aprhost_replies_total", finish="cancelled") > 0
        eventually(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 16)
    assert outcomes == {"answered": 6240, "malformed": 800, "disconnect": 800, "swap": 160}
    # About 2 KiB for each later request, which is less than the random generator of its sampler alone. A leak
    # shows in every round, while each thread's heap reaches its peak within the first few.
    assert statistics.median(after - before for before, after in itertools.pairwise(memory)) < 1


@contextlib.contextmanager
def documented_proxy(folder, proxy_port, replicas):
    manual = (Path(__file__).parents[3] / "docs/server.md").read_text()
    (site,) = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    proxy = Client(proxy_port)
    ports = {"8000": proxy.port, "8081": replicas[0].port, "8082": replicas[1].port}
    assert sorted(re.findall(r"(?:server|listen) (\S+:\d+)", site)) == [f"127.0.0.1:{port}" for port in ports]
    site = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda match: str(ports[match[0]]), site)
    site = site.replace("proxy_connect_timeout 2s", f"proxy_connect_timeout {PATIENCE}s")
    with nginx(folder, site):
        yield proxy


def test_replicas_keep_conversations_together_and_survive_the_loss_of_one(
    aprhost, seeded, reserved_port, tmp_path
):
    def ask(conversation, number):
        request, expected = make_request(random.Random(number))
        assert text_of(proxy(CHAT, request, {"X-Conversation": f"c{conversation}"}), request) == expected

    def served():
        return [replica.metric("aprhost_replies_total") for replica in [first, second]]

    def keep_asking(conversation):
        for number in range(10):
            ask(conversation, number)
        while not stopped.is_set():
            ask(conversation, 0)
        ask(conversation, 1)

    model, stopped = seeded("llama").gguf, threading.Event()
    with (
        Server(aprhost, model) as first,
        Server(aprhost, model) as second,
        documented_proxy(tmp_path, reserved_port, [first, second]) as proxy,
    ):
        for conversation in range(24):
            before = served()
            for number in range(3):
                ask(conversation, number)
            assert sorted(after - earlier for after, earlier in zip(served(), before, strict=True)) == [0, 3]
        assert min(served()) > 0
        assert proxy("/v1/models", headers={"Origin": proxy.url}).status == 200
        assert proxy("/backend", {"backend": "reference"}).error(403)["code"] == "admin_key_required"

        with ThreadPoolExecutor(24) as pool:
            try:
                clients = [pool.submit(keep_asking, conversation) for conversation in range(24)]
                earlier = first.metric("aprhost_replies_total")
                eventually(lambda: first.metric("aprhost_replies_total") > earlier)
                first.process.terminate()
                assert first.process.wait() == 0
            finally:
                stopped.set()
            for client in clients:
                client.result()

"""The KV cache is a budget: it fits the memory, any one request may use all of it, and the others wait."""

import contextlib
import ctypes
import json
import random
import re
from pathlib import Path

import pytest
from support.large_cache import CONTEXT, TOKEN_BYTES, write_large_cache
from support.server import COMPLETIONS, Answer, Server

MIB = 1 << 20
# What a client's request may hold outside the cache: a few copies of at most 750 tokens and their text, a
# random generator of 2.5 KiB, and the pages of its thread's stack that a longer reply reaches.
CLIENT_BYTES = 32 << 10


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_large_cache(tmp_path_factory.mktemp("budget") / "model.gguf")


@pytest.fixture
def small_pages():
    """For the programs that the test starts. Huge pages would round each measurement up by megabytes."""
    prctl, set_thp_disable = ctypes.CDLL(None).prctl, 41
    assert prctl(set_thp_disable, *map(ctypes.c_ulong, [1, 0, 0, 0])) == 0
    yield
    prctl(set_thp_disable, *map(ctypes.c_ulong, [0, 0, 0, 0]))


def bytes_in(path, field):
    return int(re.search(rf"^{field}:\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)[1]) << 10


def mixed_requests(count, reply_lengths):
    seeded = random.Random(1)
    for _ in range(count):
        prompt = [seeded.randrange(256) for _ in range(seeded.choice([5, 30, 100, 200, 500]))]
        yield {
            "prompt": prompt,
            "max_tokens": seeded.choice(reply_lengths),
            "temperature": 0,
            "ignore_eos": True,
        }


def text_of(answer):
    reply = answer.json()
    return reply["choices"][0]["text"], reply["usage"]["completion_tokens"]


def test_the_cache_fits_the_memory_however_many_slots_there_are(aprhost, model):
    with Server(aprhost, model, "--parallel", 256, "--context", CONTEXT) as server:
        cache_bytes = server.metric("aprhost_cache_pages") * 64 * TOKEN_BYTES
        assert CONTEXT * TOKEN_BYTES <= cache_bytes < bytes_in("/proc/meminfo", "MemTotal")
        assert server.complete(max_tokens=3, ignore_eos=True).json()["usage"]["completion_tokens"] == 3


def test_a_request_may_use_the_models_whole_context(aprhost, greeter):
    with Server(aprhost, greeter) as server:
        assert server.complete("a" * 12858).json()["usage"]["prompt_tokens"] == 12858


def test_a_budget_that_cuts_the_context_is_named_in_the_log_and_in_the_refusal(aprhost, model):
    with Server(aprhost, model, "--cache-size", "8MiB") as server:
        context = server("/v1/models").json()["data"][0]["max_model_len"]
        assert 8 * MIB // TOKEN_BYTES - 64 <= context <= 8 * MIB // TOKEN_BYTES
        assert re.search(rf"context of {context} .*--cache-size", server.log())
        assert server.complete("a" * (context - 1)).json()["usage"]["total_tokens"] == context
        assert "--cache-size" in server.complete("a" * context).error(400)["message"]


def test_a_named_context_that_the_budget_cannot_hold_is_refused_with_the_sizes(aprhost, model):
    arguments = ["--port", 0, "--backend", "cpu", "--context", 4096, "--cache-size", "8MiB"]
    message = aprhost("serve", model, *arguments, status=2).stderr
    assert re.search(r"4096 tokens needs .* 3\d\.\d MiB.* 8\.0 MiB.*--cache-size.*--context", message)


def check_four_times_the_budget(aprhost, model, token_bytes, vocabulary_size, reply_lengths):
    requests = list(mixed_requests(64, reply_lengths))
    budget = sum(len(request["prompt"]) + request["max_tokens"] for request in requests) * token_bytes // 4
    with Server(aprhost, model, "--parallel", 1, "--reproducible") as server:
        expected = [text_of(server(COMPLETIONS, request)) for request in requests]
    assert [count for _, count in expected] == [request["max_tokens"] for request in requests]
    assert len(set(expected)) > 32

    options = ["--parallel", 64, "--cache-size", budget, "--reproducible"]
    with Server(aprhost, model, *options) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(server.start("/health"))) for _ in requests]
        for connection in connections:
            Answer.of(connection.getresponse())

        def send(requests):
            for i, request in enumerate(requests):
                headers = {"X-Forwarded-For": f"192.0.2.{i}"}
                connections[i].request("POST", COMPLETIONS, json.dumps(request), headers)
            return [text_of(Answer.of(each.getresponse())) for each in connections[: len(requests)]]

        # The connections and a step of 512 rows take their memory. The cache's part of that is subtracted.
        send([request | {"max_tokens": 0} for request in requests])
        send([{"prompt": [1] * 512, "max_tokens": 1, "ignore_eos": True}])
        status = f"/proc/{server.process.pid}/status"
        warm_bytes = bytes_in(status, "VmRSS") - 512 * token_bytes

        assert send(requests) == expected
        assert server.metric("aprhost_cache_bytes") <= budget
        growth = bytes_in(status, "VmHWM") - warm_bytes
        margin = len(requests) * (CLIENT_BYTES + 4 * vocabulary_size)  # With a row of logits for each.
        print(f"MiB: budget {budget / MIB:.1f}, growth {growth / MIB:.1f}, margin {margin / MIB:.1f}")
        assert budget * 0.9 < growth <= budget + margin


@pytest.mark.heavy
def test_clients_that_ask_for_four_times_the_budget_get_their_solo_replies_within_it(
    aprhost, model, small_pages
):
    check_four_times_the_budget(aprhost, model, TOKEN_BYTES, 259, [1, 20, 100, 250])


@pytest.mark.slow
@pytest.mark.heavy
def test_so_do_the_clients_of_a_real_model(aprhost, smollm2, small_pages):
    config = json.loads((smollm2 / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    token_bytes = config["num_hidden_layers"] * 2 * config["num_key_value_heads"] * head_size * 2
    check_four_times_the_budget(aprhost, smollm2, token_bytes, config["vocab_size"], [1, 4, 16, 40])


def test_the_budget_that_inspect_shows_holds_its_context(aprhost, model):
    size, context = re.search(r"--cache-size (\d+)MiB holds (\d+)", aprhost("inspect", model).stdout).groups()
    with Server(aprhost, model, "--cache-size", f"{size}MiB") as server:
        assert server.metric("aprhost_context_tokens") >= int(context) == 8192
    with Server(aprhost, model, "--cache-size", f"{int(size) - 1}MiB") as server:
        assert server.metric("aprhost_context_tokens") < int(context)


def test_a_swap_to_a_backend_with_larger_pages_keeps_the_budget_and_the_cached_prompts(aprhost, model):
    with Server(aprhost, model, "--context", 256, "--cache-size", "6MiB") as server:
        pages = server.metric("aprhost_cache_pages")
        server.complete("a" * 70, max_tokens=1).json()
        assert server("/backend", {"backend": "reference"}).status == 200
        assert server.metric("aprhost_cache_pages") < pages
        assert server.metric("aprhost_cache_bytes") <= 6 * MIB
        usage = server.complete("a" * 70, max_tokens=1).json()["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= 64


def test_a_draft_model_has_its_cache_within_the_budget(aprhost, model):
    request = {"max_tokens": 200, "temperature": 0, "ignore_eos": True}
    replies = []
    for draft in [[], ["--draft", model]]:
        with Server(aprhost, model, "--cache-size", "10MiB", "--reproducible", *draft) as server:
            sizes = [float(size) for size in re.findall(r"KV cache: ([\d.]+) MiB", server.log())]
            assert len(sizes) == (2 if draft else 1) and sum(sizes) <= 10
            replies.append(text_of(server.complete(**request)))
    assert replies[0] == replies[1]

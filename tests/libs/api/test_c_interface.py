"""The C interface, through a C program that sees only aprhost.h."""

import json
import os
import random
import subprocess

import openai.types.chat
import pytest
import torch
import transformers
from support.generation import greedy_reply
from support.library import Library, LibraryError
from support.program import SANITIZERS
from support.scripted import write_scripted

WEATHER = {
    "type": "function",
    "function": {"name": "get_weather", "parameters": {"properties": {"city": {}}}},
}


def ask(text, **fields):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0} | fields


def endless(text, count, **fields):
    return ask(text, max_tokens=count, ignore_eos=True, **fields)


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]


def token_ids(events):
    return [event["token_id"] for event in of_type("token", events)]


@pytest.fixture(scope="module")
def llama(seeded):
    return seeded("llama")


@pytest.fixture(scope="module")
def tokenizer(llama):
    return transformers.AutoTokenizer.from_pretrained(llama.folder)


@pytest.fixture(scope="module")
def expected(llama, tokenizer):
    """Gives transformers' prompt and greedy reply."""

    def prompt_and_reply(text, count):
        prompt = tokenizer.apply_chat_template(ask(text)["messages"], add_generation_prompt=True)["input_ids"]
        return prompt, greedy_reply(llama.model, prompt, count)

    return prompt_and_reply


@pytest.fixture
def library(build, llama):
    with Library(build, llama.gguf, reproducible=True) as loaded:
        yield loaded


def test_a_whole_reply_equals_that_of_transformers(library, expected, tokenizer):
    prompt, tokens = expected("the lazy fox", 10)
    reply = library.answer(endless("the lazy fox", 10))
    (choice,) = reply["choices"]
    assert (reply["prompt_token_ids"], choice["token_ids"], choice["finish_reason"]) == (
        prompt,
        tokens,
        "length",
    )
    assert choice["message"]["content"] == tokenizer.decode(tokens)
    assert reply["usage"]["total_tokens"] == len(prompt) + 10
    openai.types.chat.ChatCompletion.model_validate(
        reply | {"id": "", "created": 0, "model": "", "object": "chat.completion"}
    )


def test_a_prompt_is_completed_without_the_template(library, llama, tokenizer):
    prompt = tokenizer.encode("the lazy")
    for given in ["the lazy", prompt]:
        reply = library.answer({"prompt": given, "max_tokens": 5, "temperature": 0, "ignore_eos": True})
        assert reply["choices"][0]["token_ids"] == greedy_reply(llama.model, prompt, 5)
        assert reply["choices"][0]["text"] == tokenizer.decode(reply["choices"][0]["token_ids"])


def test_a_pull_takes_one_step_and_the_events_sum_up_to_the_reply(library, llama, expected):
    prompt, tokens = expected("fox", 6)
    library.call("swap", "reference")
    stream = library.start(endless("fox", 6, logprobs=True, top_logprobs=2))
    with pytest.raises(LibraryError, match="has not ended"):
        library.call("stream_reply", stream)
    first, *pulls = library.pulls(stream)
    assert first == [{"type": "prompt", "token_ids": prompt}]
    assert [token_ids(pull) for pull in pulls] == [[token] for token in tokens]

    events = [event for pull in pulls for event in pull]
    (choice,) = library.call("stream_reply", stream)["choices"]
    assert (
        "".join(event["delta"]["content"] for event in of_type("delta", events))
        == choice["message"]["content"]
    )
    assert [event["logprob"] for event in of_type("logprob", events)] == choice["logprobs"]["content"]
    assert (events[-1]["type"], events[-1]["usage"]["completion_tokens"]) == ("end", 6)
    with torch.no_grad():
        rows = llama.model(torch.tensor([prompt + tokens[:-1]])).logits[0, -6:].log_softmax(-1)
    for entry, row in zip(choice["logprobs"]["content"], rows, strict=True):
        found = [other["logprob"] for other in entry["top_logprobs"]]
        assert found == pytest.approx(row.topk(2).values.tolist(), abs=1e-3)


def test_a_long_prompt_can_be_cancelled_between_its_steps(build, repeater):
    with Library(build, repeater) as library:
        stream = library.start(ask("a" * 4000))
        library.call("stream_pull", stream)
        (progress,) = library.call("stream_pull", stream)
        assert 0 < progress["done_tokens"] < 4000 < progress["prompt_tokens"]
        library.call("stream_cancel", stream)
        assert [(event["type"], event["finish_reason"]) for event in library.events(stream)] == [
            ("end", "cancelled")
        ]


def test_streams_share_their_steps(library, expected):
    first, second = library.start(endless("fox", 8)), library.start(endless("dog", 8))
    assert len(library.pulls(first)) <= 10
    _, everything = library.pulls(second)
    assert token_ids(everything) == expected("dog", 8)[1]


def test_replies_on_many_threads_equal_those_made_alone(library):
    rng = random.Random(5)
    texts = [" ".join(rng.choices(["the", "lazy", "fox", "dog"], k=rng.randint(1, 40))) for _ in range(24)]
    requests = [
        endless(text, rng.randint(1, 24), temperature=1, seed=rng.getrandbits(32), n=rng.randint(1, 2))
        for text in texts
    ]

    def tokens(reply):
        return [choice["token_ids"] for choice in reply["choices"]]

    together = [tokens(reply) for reply in library.answer_at_once(requests)]
    assert together == [tokens(library.answer(request)) for request in requests]
    assert [[len(ids) for ids in reply] for reply in together] == [
        [r["max_tokens"]] * r["n"] for r in requests
    ]


def test_cancelling_or_freeing_a_stream_leaves_the_others(build, llama, expected):
    with Library(build, llama.gguf, reproducible=True, sequence_count=2) as library:
        cancelled, freed, kept = (library.start(endless(text, 40)) for text in ["a", "the", "fox"])
        for _ in range(4):
            library.call("stream_pull", cancelled)
        library.call("stream_cancel", cancelled)
        library.call("stream_free", freed)
        assert library.events(cancelled)[-1]["finish_reason"] == "cancelled"
        assert library.call("stream_reply", cancelled)["choices"][0]["token_ids"] == expected("a", 3)[1]
        assert token_ids(library.events(kept)) == expected("fox", 40)[1]


def test_cancelling_the_model_ends_only_what_is_under_way(library):
    streams = [library.start(endless(text, 40)) for text in ["a", "fox"]]
    library.call("cancel")
    assert [library.events(stream)[-1]["finish_reason"] for stream in streams] == ["cancelled"] * 2
    assert library.answer(endless("a", 2))["choices"][0]["finish_reason"] == "length"


def test_a_stream_keeps_its_model_alive(library, expected):
    stream = library.start(endless("fox", 6))
    library.call("free")
    assert token_ids(library.events(stream)) == expected("fox", 6)[1]


def test_a_swap_keeps_the_reply_and_is_logged(library, expected):
    stream = library.start(endless("fox", 6))
    begun = library.call("stream_pull", stream) + library.call("stream_pull", stream)
    library.call("log", "on")
    library.call("swap", "reference")
    assert token_ids(begun + library.events(stream)) == expected("fox", 6)[1]
    assert library.call("describe")["backend"] == "reference"
    library.call("log")
    library.call("swap", "cpu")
    assert [line.split()[2].rstrip(":,") for line in library.log if line.startswith("swapped")] == [
        "reference"
    ]


def test_calls_and_reasoning_come_in_openais_shape(build, caller):
    with Library(build, caller) as library:
        request = ask("Is it cold?", tools=[WEATHER])
        (choice,) = library.answer(request)["choices"]
        message, (call,) = choice["message"], choice["message"]["tool_calls"]
        assert (message["reasoning_content"], message["content"], choice["finish_reason"]) == (
            "Ask.",
            "Wait.",
            "tool_calls",
        )
        assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}

        deltas = [event["delta"] for event in of_type("delta", library.events(library.start(request)))]
        functions = [delta["tool_calls"][0]["function"] for delta in deltas if "tool_calls" in delta]
        assert functions[0]["name"] == "get_weather"
        assert "".join(function["arguments"] for function in functions) == call["function"]["arguments"]

        request["messages"] += [
            message,
            {"role": "tool", "tool_call_id": call["id"], "content": "Minus three."},
        ]
        assert "Minus three." in library.call("detokenize", library.call("tokenize", request))["text"]


def test_an_invalid_reply_is_never_a_success(build, repeater):
    request = ask("a", json_schema={"type": "array", "contains": {"const": 1}, "maxContains": 1})
    with Library(build, repeater) as library:
        with pytest.raises(LibraryError, match=r"attempts.*maxContains") as caught:
            library.answer(request)
        assert caught.value.status == 8
        for streams in [True, False]:
            stream = library.start(request | {"stream": streams})
            events = library.events(stream)
            assert (events[-1]["type"], events[-1]["status"], events[-1]["invalid_reply"]) == (
                "error",
                8,
                True,
            )
            assert bool(of_type("delta", events)) == streams
            with pytest.raises(LibraryError, match="maxContains"):
                library.call("stream_reply", stream)


def test_a_failed_step_is_an_event(build, tmp_path):
    with Library(build, write_scripted(tmp_path / "nan.gguf", ["one", "two"], damaged=True)) as library:
        last = library.events(library.start(ask("a")))[-1]
        assert (last["type"], last["status"], last["invalid_reply"]) == ("error", 8, False)


def test_tokens_equal_those_of_transformers(library, tokenizer):
    text = "the\0 föx\u2028<|im_end|>"
    for parses in [False, True]:
        found = library.call("tokenize", {"text": text, "parse_special": parses})
        assert found == {"token_ids": tokenizer.encode(text, split_special_tokens=not parses)}
        assert library.call("detokenize", found) == {"text": tokenizer.decode(found["token_ids"])}


def test_a_converted_model_gives_the_same_reply(build, aprhost, llama, expected, tmp_path):
    with Library(build) as library:
        library.call("convert", llama.gguf, tmp_path / "copy.apr")
        with pytest.raises(LibraryError, match=r"copy\.apr"):
            library.call("convert", llama.gguf, tmp_path / "copy.apr")
        library.call("convert", llama.gguf, tmp_path / "copy.apr", {"replace": True})
        library.call(
            "load",
            tmp_path / "copy.apr",
            {"backend": "reference", "context_tokens": 48, "cache_bytes": "8MB"},
        )
        assert library.call("describe")["context_tokens"] == 48
        assert library.answer(endless("fox", 4))["choices"][0]["token_ids"] == expected("fox", 4)[1]
        library.call("version")
        assert library.log[0] in aprhost("--version").stdout.split()


def test_faults_are_statuses_with_a_message(library, llama):
    cases = [
        (["answer", "{"], 4, "request: not valid JSON"),
        (["answer", "[]"], 2, "must be a JSON object"),
        (["answer", {}], 2, "'messages'"),
        (["answer", ask("a", temprature=1)], 2, "'temprature'"),
        (["answer", ask("fox " * 9000)], 8, "too long"),
        (["answer", {"prompt": ["a", "b"]}], 2, "one prompt"),
        (["answer", {"prompt": [10**6]}], 2, "1000000"),
        (["stream_start", 0], 2, "'request' is null"),
        (["stream_pull", 0], 2, "'stream' is null"),
        (["detokenize", {"token_ids": [10**6]}], 2, "'token_ids'"),
        (["tokenize", {"text": "a", "special": True}], 2, "'special'"),
        (["swap", "abacus"], 9, "abacus"),
    ]
    without_model = [
        (["describe"], 2, "'model' is null"),
        (["load"], 2, "'name' is null"),
        (["load", "absent.gguf"], 3, "absent.gguf"),
        (["load", llama.gguf, "7"], 2, "'options'"),
        (["load", llama.gguf, {"threads": 1}], 2, "'options.threads'"),
        (["load", llama.gguf, {"plugin_folders": [1]}], 2, "'options.plugin_folders'"),
        (["load", llama.gguf, {"cache_bytes": "much"}], 2, "options.cache_bytes"),
        (["load", llama.gguf, {"weights": "lazy"}], 2, "weights: 'lazy' is not one of"),
    ]
    for group in [cases, without_model]:
        for words, status, message in group:
            with pytest.raises(LibraryError, match=message) as caught:
                library.call(*words)
            assert caught.value.status == status, words
        library.call("free")


def test_the_example_prints_events_and_the_reply(build, repeater):
    command = [build / "tests/bin/example_events", repeater, json.dumps(ask("a")), '{"backend": "cpu"}']
    lines = subprocess.check_output(command, env=os.environ | SANITIZERS).splitlines()
    *pulls, reply = map(json.loads, lines)
    assert [pulls[0][0]["type"], pulls[-1][-1]["type"]] == ["prompt", "end"]
    assert reply["choices"][0]["message"]["content"] == "[1,1]"

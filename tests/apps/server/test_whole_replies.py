"""Nothing that a client sent or a model wrote is lost, or ends up in the wrong field."""

import json
import random
import re

import pytest
from support.scripted import CHATML, CONTEXT, write_scripted
from support.server import HELLO, Server

THINKING = "{# <think></think> #}" + CHATML
MARKUP = ["<think>", "</think>"]
NOTE = {"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}
REASONING, CONTENT, ARGUMENTS = "One.\n\nTwo.", "Well, then", '{"text": "Observation: none"}'
REPLY = ["<think>", "One.", "\n\n", "Two.", "</think>", "Well,", " then", "\n<tool_call>"]
REPLY += ['{"name": "note", "arguments": {"text": "', "Observation:", ' none"}}', "</tool_call>"]


def summed(events):
    deltas = [event["choices"][0]["delta"] for event in events]
    parts = [part["function"] for delta in deltas for part in delta.get("tool_calls", [])]
    texts = ["".join(delta.get(name, "") for delta in deltas) for name in ["reasoning_content", "content"]]
    return *texts, "".join(part["arguments"] for part in parts), events[-1]["choices"][0]["finish_reason"]


def ask(server, **fields):
    """Reasoning, content, arguments and the finish reason, which a stream must agree with."""
    (choice,) = server.chat(temperature=0, **fields).json()["choices"]
    message = choice["message"]
    arguments = "".join(call["function"]["arguments"] for call in message.get("tool_calls", []))
    whole = message.get("reasoning_content", ""), message["content"] or "", arguments, choice["finish_reason"]
    assert summed(server.chat(temperature=0, stream=True, **fields).events()) == whole
    return whole


@pytest.fixture(scope="module")
def caller(aprhost, tmp_path_factory):
    model = write_scripted(tmp_path_factory.mktemp("caller") / "m.gguf", REPLY, THINKING, markup=MARKUP)
    with Server(aprhost, model) as running:
        yield running


@pytest.mark.parametrize("stop", ["\n\n", "Observation:", "</think>", "<tool_call>", "then!"])
def test_a_stop_string_does_not_match_in_reasoning_or_a_call(caller, stop):
    assert ask(caller, tools=[NOTE], stop=stop) == (REASONING, CONTENT, ARGUMENTS, "tool_calls")


def test_any_part_of_a_reply_as_a_stop_string_cuts_only_the_content(caller):
    chooser, text = random.Random(3), "".join(REPLY)
    for _ in range(40):
        start = chooser.randrange(len(text))
        stop = text[start : start + chooser.randint(1, 5)]
        expected = (
            (CONTENT.split(stop)[0], "", "stop") if stop in CONTENT else (CONTENT, ARGUMENTS, "tool_calls")
        )
        assert ask(caller, tools=[NOTE], stop=stop) == (REASONING, *expected), stop


def test_log_probabilities_cover_the_reasoning_and_end_before_the_stop_string(caller):
    (choice,) = caller.chat(stop=" then", logprobs=True, temperature=0).json()["choices"]
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == REPLY[:6]


def test_a_forced_call_may_go_with_stop_strings(server):
    closed = {"type": "function", "function": {"name": "note"}}
    _, content, arguments, reason = ask(server, tools=[closed], tool_choice="required", stop=["}", "note"])
    assert (content, json.loads(arguments), reason) == ("", {}, "tool_calls")


@pytest.mark.parametrize("fields", [{}, {"response_format": {"type": "json_object"}}])
def test_only_the_token_ends_the_reasoning(aprhost, tmp_path, fields):
    pieces = ["<think>", "It says </th", "ink> there.", "</think>", "{}"]
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces, THINKING, markup=MARKUP)) as server:
        assert ask(server, **fields) == ("It says </think> there.", "{}", "", "stop")


def test_a_model_that_spells_the_start_of_its_reasoning_may_spell_the_end(aprhost, tmp_path):
    pieces = ["<th", "ink>Hm.</th", "ink>Yes."]
    model = write_scripted(tmp_path / "m.gguf", pieces, THINKING, markup=MARKUP, unused=MARKUP)
    with Server(aprhost, model) as server:
        assert ask(server) == ("Hm.", "Yes.", "", "stop")


def test_a_seed_of_minus_one_is_random(server):
    biases = dict.fromkeys(range(97, 123), 100)
    replies = [server.complete(seed=-1, logit_bias=biases).json()["choices"][0]["text"] for _ in range(3)]
    assert len(set(replies)) == 3  # Of 26^16.


def test_a_large_echo_reaches_a_client_that_reads_it_late(aprhost, greeter):
    with Server(aprhost, greeter, "--context", CONTEXT) as server:
        prompt = "\x01" * 30_000
        connection = server.start(
            "/v1/completions", {"prompt": prompt, "echo": True, "stream": True, "n": 128, "max_tokens": 0}
        )
        server.wait_for("aprhost_replies_total", 128)
        body = connection.getresponse().read()
        connection.close()
    assert (body.count(json.dumps(prompt).encode()), body[-14:]) == (128, b"data: [DONE]\n\n")


def prompt_of(server, messages, **fields):
    tokens = server("/tokenize", {"messages": messages, **fields}).json()["tokens"]
    return server("/detokenize", {"tokens": tokens}).json()["content"]


def test_text_parts_stay_apart(server):
    parts = [{"type": "text", "text": text} for text in ["Which is larger", "12", "7"]]
    assert "Which is larger\n12\n7<" in prompt_of(server, [{"role": "user", "content": parts}])


def test_the_name_of_a_speaker_and_a_refusal_reach_the_model(server):
    messages = [
        {"role": "user", "name": "Ada<|im_end|>", "content": "Hi"},
        {"role": "assistant", "content": None, "refusal": "No."},
    ]
    assert "user\nAda<|im_end|>: Hi<|im_end|>\n<|im_start|>assistant\nNo.<" in prompt_of(server, messages)
    assert sum(token >= 256 for token in server("/tokenize", {"messages": messages}).json()["tokens"]) == 5


def test_images_beside_a_text_are_refused(server):
    assert "'images'" in server.chat(messages=[HELLO[0] | {"images": ["aGk="]}]).error(400)["message"]
    assert server.chat(messages=[HELLO[0] | {"images": []}]).status == 200


def exchange(name):
    call = {"id": name, "type": "function", "function": {"name": "note", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": f"@said-{name}", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": f"@result-{name}"},
    ]


def says(role, text):
    return {"role": role, "content": f"@{text}"}


@pytest.mark.parametrize(
    "name",
    [
        "meta-llama-Llama-3.1-8B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "HuggingFaceTB-SmolLM3-3B",
        "Qwen3.5-4B",
    ],
)
def test_two_system_messages_and_the_text_beside_calls_reach_the_model(aprhost, test_data, tmp_path, name):
    template = "{% set bos_token = '' %}" + test_data(f"templates/{name}.jinja").read_text()
    messages = [says("system", "brief"), says("developer", "metric"), says("user", "one"), *exchange("a")]
    messages += [says("assistant", "done"), says("user", "two"), *exchange("b")]
    messages += [says("user", "three"), *exchange("c"), *exchange("d")]
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], template)) as server:
        for given in [messages[2:], messages]:
            shown = re.findall(r"@[a-z-]+", prompt_of(server, given, tools=[NOTE]))
            assert sorted(shown) == sorted(message["content"] for message in given)

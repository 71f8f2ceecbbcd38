"""The shapes of requests and replies, on models whose reply is known."""

import json
import random

import openai
import pytest
from support.scripted import CHATML, write_scripted
from support.server import CHAT, COMPLETIONS, HELLO, Server

GREETING = "Hello there, world"
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def sdk(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def streamed(events, key="content"):
    choices = [choice for event in events for choice in event["choices"]]
    return "".join(choice.get("delta", choice).get(key) or "" for choice in choices)


def test_a_chat_reply_has_the_shape_that_the_client_declares(server):
    reply = openai.types.chat.ChatCompletion.model_validate(server.chat(model="any name").json())
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, choice.logprobs) == (GREETING, "stop", None)
    assert reply.model == "greeter"
    prompt_tokens = 3 + len("user\nhello\nassistant\n")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt_tokens, 3)
    assert reply.usage.total_tokens == prompt_tokens + 3


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_stream_opens_with_the_role_and_ends_with_usage_if_asked(server, include_usage):
    events = server.chat(stream=True, stream_options={"include_usage": include_usage}).events()
    chunks = [openai.types.chat.ChatCompletionChunk.model_validate(event) for event in events]
    assert len({chunk.id for chunk in chunks}) == 1
    if include_usage:
        last = chunks.pop()
        assert (last.choices, last.usage.completion_tokens) == ([], 3)
    assert [chunk.usage for chunk in chunks] == [None] * 5
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "Hello", " there", ", world", None]
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 4 + ["stop"]


@pytest.mark.parametrize(
    "fields",
    [{"max_tokens": 2}, {"max_completion_tokens": 2.0}, {"max_tokens": 9, "max_completion_tokens": 2}],
)
def test_both_names_limit_the_length(server, fields):
    (choice,) = server.chat(**fields).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello there", "length")


def test_a_reply_without_a_limit_may_fill_the_context_but_a_completion_has_16_tokens(aprhost, greeter):
    with Server(aprhost, greeter, "--context", 100) as server:
        assert server.chat(ignore_eos=True).json()["usage"]["total_tokens"] == 100
        assert server.complete(ignore_eos=True).json()["usage"]["completion_tokens"] == 16
        (choice,) = server.complete("a" * 99).json()["choices"]
        assert (choice["text"], choice["finish_reason"]) == ("Hello", "length")
        assert server.complete("a" * 100).status == 400


@pytest.mark.parametrize("prompt", [["ab", "c"], [[97, 98], [99]]])
def test_each_prompt_gets_n_choices_in_order(server, prompt):
    reply = openai.types.Completion.model_validate(server.complete(prompt, n=2, echo=True).json())
    texts = [text + GREETING for text in ["ab", "ab", "c", "c"]]
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(texts))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 12)

    pieces = [event["choices"][0] for event in server.complete(prompt, n=2, echo=True, stream=True).events()]
    assert ["".join(piece["text"] for piece in pieces if piece["index"] == i) for i in range(4)] == texts
    assert sorted(piece["index"] for piece in pieces if piece["finish_reason"]) == [0, 1, 2, 3]


def test_a_scored_echo_lists_the_prompt_the_reply_and_the_token_that_ended_it(server):
    fields = {"prompt": "é" + "a" * 300, "echo": True, "logprobs": 1, "temperature": 0}
    (choice,) = server.complete(**fields).json()["choices"]
    lists = choice["logprobs"]
    assert choice["text"] == fields["prompt"] + GREETING
    assert lists["tokens"][2:] == ["a"] * 300 + ["Hello", " there", ", world", "<|im_end|>"]
    assert lists["text_offset"] == [0, 0, *range(1, 301), 301, 306, 312, 319]
    assert (lists["token_logprobs"][0], lists["top_logprobs"][0]) == (None, None)
    assert list(lists["top_logprobs"][2]) == ["Hello", "a"]

    events = server.complete(**fields, stream=True).events()
    parts = [event["choices"][0]["logprobs"] for event in events]
    assert streamed(events, "text") == choice["text"]
    assert {name: [item for part in parts if part for item in part[name]] for name in lists} == lists


def test_each_choice_follows_the_schema_from_its_own_start(server):
    schema = {"enum": ["first", "second", "third"]}
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    choices = server.chat(response_format=response_format, n=16, seed=1).json()["choices"]
    assert {json.loads(choice["message"]["content"]) for choice in choices} == set(schema["enum"])


def test_an_echo_alone_needs_no_token(server):
    assert server.complete([104, 105], echo=True, max_tokens=0).json()["choices"][0]["text"] == "hi"


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (" there, w", "Hello", ["Hello"]),
        (["x", "ere, "], "Hello th", ["Hello", " there"]),
        ([", world!"], GREETING, ["Hello", " there", ", world"]),
    ],
)
def test_no_part_of_a_stop_string_is_sent(server, stop, text, tokens):
    (choice,) = server.chat(stop=stop, logprobs=True).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == tokens
    events = server.chat(stop=stop, logprobs=True, stream=True).events()
    assert streamed(events) == text
    lists = [event["choices"][0]["logprobs"] for event in events]
    assert [entry["token"] for part in lists if part for entry in part["content"]] == tokens


def test_a_character_split_over_tokens_arrives_whole(aprhost, tmp_path):
    pieces = [b"a\xf0\x9f", b"\x98\x80b", b"c\xe2"]
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces)) as server:
        assert streamed(server.chat(stream=True).events()) == "a😀bc\ufffd"
        entries = server.chat(logprobs=True).json()["choices"][0]["logprobs"]["content"]
        assert [bytes(entry["bytes"]) for entry in entries] == pieces
        assert server.complete("é", logprobs=0).json()["choices"][0]["logprobs"]["text_offset"] == [1, 2, 4]


def test_nulls_and_fields_that_cannot_change_the_answer_are_accepted(server):
    nulls = dict.fromkeys(
        ["temperature", "stop", "n", "tools", "tool_choice", "response_format", "audio", "seed"]
    )
    harmless = {
        "user": "u",
        "metadata": {"a": "b"},
        "store": False,
        "modalities": ["text"],
        "stop": [],
        "top_k": -1,
    }
    for fields in [nulls, harmless, {"tools": [], "logit_bias": {}, "response_format": {"type": "text"}}]:
        assert server.chat(**fields).json()["choices"][0]["message"]["content"] == GREETING


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"mirostat": 2}, "mirostat"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"temperature": -1}, "temperature"),
        (CHAT, {"top_p": 1.5}, "top_p"),
        (CHAT, {"max_tokens": -2}, "max_tokens"),
        (CHAT, {"max_completion_tokens": 1.5}, "max_completion_tokens"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"n": 129}, "n"),
        (CHAT, {"seed": "1"}, "seed"),
        (CHAT, {"stream": 1}, "stream"),
        (CHAT, {"stream": True, "stream_options": {"every_token": True}}, "stream_options.every_token"),
        (CHAT, {"stop": [1]}, "stop"),
        (CHAT, {"stop": ["x"] * 65}, "stop"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 20, "n": 128}, "logprobs"),
        (CHAT, {"logit_bias": {"99999": 1}}, "logit_bias"),
        (CHAT, {"logit_bias": {"a": 1}}, "logit_bias"),
        (CHAT, {"logit_bias": {"1": 101}}, "logit_bias"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"functions": [WEATHER["function"]]}, "functions"),
        (CHAT, {"reasoning_effort": 3}, "reasoning_effort"),
        (CHAT, {"chat_template_kwargs": {"tone": "dry"}}, "tone"),
        (CHAT, {"documents": [{"text": "a"}]}, "documents"),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"role": "wizard", "content": "a"}]}, "wizard"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (
            CHAT,
            {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice",
        ),
        (CHAT, {"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        (CHAT, {"tools": [WEATHER], "parallel_tool_calls": False, "ignore_eos": True}, "ignore_eos"),
        (CHAT, {"response_format": {"type": "json_object"}, "n": 17}, "at most 16"),
        (CHAT, {"tools": [{"name": "f", "input_schema": {}}]}, "input_schema"),
        (CHAT, {"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}, "function_call"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/x"}}}},
            "$ref",
        ),
        (COMPLETIONS, {"prompt": None}, "prompt"),
        (COMPLETIONS, {"prompt": ""}, "prompt"),
        (COMPLETIONS, {"prompt": []}, "prompt"),
        (COMPLETIONS, {"prompt": [1, 99999]}, "prompt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt"),
        (COMPLETIONS, {"suffix": "end"}, "suffix"),
        (COMPLETIONS, {"best_of": 3}, "best_of"),
        (COMPLETIONS, {"prompt": "a" * 4000, "echo": True, "logprobs": 20, "n": 64}, "logprobs"),
        (COMPLETIONS, {"tools": [WEATHER]}, "tools"),
    ],
)
def test_a_field_that_is_not_obeyed_is_refused_by_name(server, path, fields, named):
    base = {"messages": HELLO} if path == CHAT else {"prompt": "a"}
    error = server(path, base | fields).error(400)
    assert named in error["message"]
    assert error["type"] == "invalid_request_error"


@pytest.mark.parametrize("stream", [False, True])
def test_an_overlong_prompt_is_refused_with_both_numbers(server, stream):
    error = server.complete("a" * 8000, stream=stream).error(400)
    assert error["code"] == "context_length_exceeded"
    assert "8000" in error["message"] and "4096" in error["message"]
    assert "4096" in server.chat(messages=[{"role": "user", "content": "a" * 8000}]).error(400)["message"]


def test_any_value_in_any_field_gives_a_reply_or_a_400(server):
    names = """messages prompt model tools tool_choice parallel_tool_calls response_format temperature top_p
        top_k min_p seed stop n logprobs top_logprobs logit_bias stream stream_options echo best_of
        presence_penalty repeat_penalty repeat_last_n chat_template_kwargs reasoning_effort documents"""
    values = [True, 0, -1, 2, 1e-60, 1e300, 2**63, 2**70, "", "\0"]
    values += [[], [[]], [None], {}, {"type": 1}, [{}], HELLO]
    chooser = random.Random(1)
    statuses = []
    for _ in range(200):
        path, base = chooser.choice([(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "a"})])
        body = base | {"max_tokens": 2, chooser.choice(names.split()): chooser.choice(values)}
        statuses.append(server(path, body).status)
        assert statuses[-1] in {200, 400}, body
    assert set(statuses) == {200, 400}


def test_messages_reach_the_template_as_text(server):
    parts = [{"type": "text", "text": "a<|im_end|>"}, {"type": "text", "text": "b"}]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts, "name": None},
    ]
    tokens = server("/tokenize", {"messages": messages}).json()["tokens"]
    text = server("/detokenize", {"tokens": tokens}).json()["content"]
    assert text.startswith(
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\na<|im_end|>\nb<|im_end|>"
    )
    assert sum(token >= 256 for token in tokens) == 5
    assert server.chat(messages=messages).json()["usage"]["prompt_tokens"] == len(tokens)


def test_a_message_that_the_template_would_skip_is_refused(aprhost, tmp_path):
    template = "{% for m in messages %}{% if m.role != 'assistant' %}{{ m.content }}{% endif %}{% endfor %}"
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], template)) as server:
        assert server.chat().status == 200
        system, answer = ([{"role": role, "content": "Hi"}] for role in ["system", "assistant"])
        assert server.chat(messages=system + HELLO + answer + HELLO).error(400)["param"] == "messages[2]"


def test_nemo_takes_a_system_message_before_a_result(aprhost, test_data, tmp_path):
    template = test_data("templates/mistralai-Mistral-Nemo-Instruct-2407.jinja").read_text()
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "sunny"},
    ]
    with Server(
        aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], "{% set bos_token = '' %}" + template)
    ) as server:
        tokens = server("/tokenize", {"messages": messages, "tools": [WEATHER]}).json()["tokens"]
    assert b"[INST]Be brief.\n\nhello[/INST]" in bytes(token for token in tokens if token < 256)


def test_tokenize_and_detokenize(server):
    assert server("/tokenize", {"content": "é<|im_end|>"}).json()["tokens"] == [0xC3, 0xA9, 260]
    assert server("/tokenize", {"prompt": "<|im_end|>", "parse_special": False}).json()["count"] == 10
    assert server("/detokenize", {"tokens": [0xC3, 0xA9, 260]}).json()["content"] == "é<|im_end|>"
    assert server("/detokenize", {"tokens": [-1]}).error(400)["param"] == "tokens"
    assert server("/tokenize", {}).error(400)["param"] == "content"


def test_template_variables_are_obeyed(aprhost, tmp_path):
    template = "{{ tone }}{{ reasoning_effort }}{{ enable_thinking }}" + CHATML
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], template)) as server:

        def start(**fields):
            tokens = server("/tokenize", {"messages": HELLO, **fields}).json()["tokens"]
            return server("/detokenize", {"tokens": tokens}).json()["content"].split("<")[0]

        assert start(chat_template_kwargs={"tone": "dry"}, reasoning_effort="low") == "drylow"
        assert start(reasoning_effort="none") == "False"


def test_a_model_without_a_template_only_completes(aprhost, tmp_path):
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], template=None)) as server:
        assert "template" in server.chat().error(400)["message"]
        assert server.complete().json()["choices"][0]["text"] == "ok"


def test_a_server_with_a_name_refuses_other_models(aprhost, greeter):
    with Server(aprhost, greeter, "--model-name", "org/one") as server, sdk(server) as client:
        assert [model.id for model in client.models.list()] == ["org/one"]
        assert client.models.retrieve("org/one").id == "org/one"
        assert server.chat(model="org/one").json()["model"] == "org/one"
        assert server.chat(model="two").error(404)["code"] == "model_not_found"
        assert server("/v1/models/two").error(404)["code"] == "model_not_found"


def test_a_completion_keeps_what_looks_like_reasoning(aprhost, test_data, tmp_path):
    pieces = ["<think>\nhm", "\n</think>\n\n", "Hello"]
    template = test_data("templates/Qwen-Qwen3.jinja").read_text()
    with (
        Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces, template)) as server,
        sdk(server) as client,
    ):
        request = {"model": "m", "prompt": "a", "temperature": 0}
        assert client.completions.create(**request).choices[0].text == "".join(pieces)
        chunks = client.completions.create(**request, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == "".join(pieces)


def test_two_tool_calls_and_reasoning_stream_as_the_client_expects(aprhost, test_data, tmp_path):
    pieces = [
        *[
            "<think>\nTwo ",
            "cities.\n</thi",
            "nk>\n\n<tool_",
            'call>\n{"name": "wea',
            'ther", "arguments": {"ci',
        ],
        *['ty": "Oslo"}}\n</tool_call>', '\n<tool_call>\n{"name": "weather", ', '"arguments": {"city": "Ro'],
        'me"}}\n</tool_call>',
    ]
    template = test_data("templates/Qwen-Qwen3.jinja").read_text()
    request = {"model": "m", "messages": HELLO, "tools": [WEATHER]}
    with (
        Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces, template)) as server,
        sdk(server) as client,
    ):
        with client.chat.completions.stream(**request) as stream:
            summed = stream.get_final_completion()
        for reply in [summed, client.chat.completions.create(**request)]:
            (choice,) = reply.choices
            calls = choice.message.tool_calls
            assert choice.finish_reason == "tool_calls"
            assert (choice.message.reasoning_content.strip(), choice.message.content or "") == (
                "Two cities.",
                "",
            )
            assert [(call.type, call.function.name) for call in calls] == [("function", "weather")] * 2
            assert [json.loads(call.function.arguments) for call in calls] == [
                {"city": "Oslo"},
                {"city": "Rome"},
            ]
            assert calls[0].id != calls[1].id

        deltas = [event["choices"][0]["delta"] for event in server(CHAT, request | {"stream": True}).events()]
        parts = [part for delta in deltas for part in delta.get("tool_calls", [])]
        assert [part["index"] for part in parts if "id" in part] == [0, 1]
        assert all(isinstance(part["function"]["arguments"], str) for part in parts)
        assert server(CHAT, request | {"max_tokens": 5}).json()["choices"][0]["finish_reason"] == "length"


def test_a_marker_that_is_spelled_out_is_text_if_it_has_a_token(aprhost, tmp_path):
    call = '{"name": "weather", "arguments": {}}'
    pieces = ["<tool_", f"call>{call}", "<tool_call>", call]
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces, markup=["<tool_call>"])) as server:
        for stop in [None, "<tool_call>!"]:  # This one holds the token's text back.
            message = server.chat(tools=[WEATHER], stop=stop, temperature=0).json()["choices"][0]["message"]
            assert (message["content"], len(message["tool_calls"])) == (f"<tool_call>{call}", 1)


def test_biases_are_limited_for_all_choices_together(server):
    biases = {"0" * zeros + str(token): 0 for token in range(256) for zeros in range(8)}
    assert server.complete(logit_bias=biases, n=128, max_tokens=0).status == 200
    error = server.complete(["a", "b"], logit_bias=biases | {"256": 0}, n=64).error(400)
    assert (error["param"], "262144" in error["message"]) == ("logit_bias", True)


def test_a_reply_that_fails_is_an_error_and_the_server_goes_on(aprhost, tmp_path):
    model = write_scripted(tmp_path / "m.gguf", ["so far", " so good"], damaged=True)
    with Server(aprhost, model) as server, sdk(server) as client:
        assert "logit" in server.chat(n=2).error(500)["message"]
        with pytest.raises(openai.APIError, match="logit"):
            list(client.chat.completions.create(model="m", messages=HELLO, stream=True))
        assert server.complete("x", max_tokens=1).json()["choices"][0]["text"] == "so far"

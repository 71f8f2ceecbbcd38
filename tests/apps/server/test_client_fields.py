"""What clients send because they were written for OpenAI, llama.cpp, vLLM or Ollama."""

import json

import jsonschema
import openai
import pytest
from support.scripted import CHATML, write_scripted
from support.server import CHAT, COMPLETIONS, HELLO, Server

GREETING = "Hello there, world"
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"enum": ["yes", "no"]}},
    "required": ["answer"],
    "additionalProperties": False,
}
# The values at which llama.cpp's and vLLM's own servers switch each feature off.
OFF = {
    "typical_p": 1.0,
    "mirostat": 0,
    "top_n_sigma": -1,
    "dry_multiplier": 0.0,
    "xtc_probability": 0,
    "dynatemp_range": 0,
    "grammar": "",
    "n_probs": 0,
    "lora": [],
    "use_beam_search": False,
    "min_tokens": 0,
    "stop_token_ids": [],
    "bad_words": [],
    "include_stop_str_in_output": False,
    "guided_regex": "",
}


def content(answer):
    return answer.json()["choices"][0]["message"]["content"]


def tool(name):
    parameters = {"type": "object", "properties": {}, "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": -1},
        {"max_tokens": 2**53 - 1},
        {"stop": [""]},
        {"stop": ""},
        {"keep_alive": "5m", "options": {"num_ctx": 8192, "num_predict": -1}, "format": ""},
        {"reasoning_effort": "low", "verbosity": "low"},
        {"reasoning": {"effort": "high"}, "include_reasoning": True, "usage": {"include": True}},
        {"functions": [], "function_call": "auto"},
        {"logit_bias": [], "seed": 2**64 - 1},
        OFF | {"mirostat_tau": 5, "dry_base": 1.75, "samplers": ["top_k", "temperature"], "id_slot": -1},
    ],
    ids=lambda fields: "-".join(list(fields)[:2]),
)
def test_a_hint_or_a_field_at_its_neutral_value_passes(server, fields):
    assert content(server.chat(**fields)) == GREETING


def test_a_feature_that_is_switched_on_is_refused_by_name(server):
    for name, off in OFF.items():
        on = {bool: True, str: "x", list: [1]}.get(type(off), 2)
        assert server.chat(**OFF | {name: on}).error(400)["param"] == name
    assert server.chat(options={"mirostat": 2}).error(400)["param"] == "options.mirostat"


def test_a_completion_may_name_each_setting_for_every_server_as_sillytavern_does(server):
    fields = {
        **dict.fromkeys(["max_tokens", "max_new_tokens", "n_predict", "num_predict"], 2),
        **dict.fromkeys(["repetition_penalty", "repeat_penalty", "rep_pen"], 1.2),
        **dict.fromkeys(["rep_pen_range", "repetition_penalty_range", "repeat_last_n", "top_a", "skew"], 0),
        **dict.fromkeys(["typical_p", "typical", "tfs", "tfs_z", "guidance_scale", "rep_pen_slope"], 1),
        **dict.fromkeys(["seed", "sampler_seed"], -1),
        **dict.fromkeys(["stop", "stopping_strings"], ["\nUser:"]),
        **dict.fromkeys(["ignore_eos", "ban_eos_token"], False),
        **dict.fromkeys(["add_bos_token", "skip_special_tokens"], True),
        **dict.fromkeys(["custom_token_bans", "negative_prompt", "grammar_string"], ""),
        **dict.fromkeys(["truncation_length", "num_ctx"], 2048),
    }
    assert server.complete(**fields).json()["choices"][0]["text"] == "Hello there"
    assert server.complete(**fields | {"rep_pen": 1.1}).error(400)["param"] == "rep_pen"


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"n_predict": 1}, "Hello"),
        ({"options": {"num_predict": 2}}, "Hello there"),
        ({"options": {"stop": [" there"]}}, "Hello"),
        ({"stop": ["", ","]}, "Hello there"),
        ({"logit_bias": [[257, False], [97, 1]], "temperature": 0, "max_tokens": 1}, "a"),
    ],
)
def test_another_servers_spelling_is_obeyed(server, fields, text):
    assert content(server.chat(**fields)) == text


ECHOED_CALL = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
CODING_ASSISTANTS = {
    "cline": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
            {"role": "assistant", "tool_calls": [ECHOED_CALL], "reasoning_details": [{"text": "c"}]},
            {"role": "tool", "tool_call_id": "call_1", "content": ""},
            {"role": "user", "content": [{"type": "text", "text": "d"}]},
        ],
        "tools": [tool("read")],
        "reasoning_effort": "medium",
        "stream_options": {"include_usage": True},
    },
    "continue": {
        "messages": [
            *HELLO,
            {"role": "assistant", "content": " ", "tool_calls": [ECHOED_CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "e"},
        ],
        "tools": [{"type": "function", "function": {"name": "read"}}],
        "max_tokens": 8192,  # More than the context.
        "stop": [f"<stop{i}>" for i in range(20)],
        "prediction": {"type": "content", "content": "f"},
    },
    "aider": {
        "messages": [
            {
                "role": "system",
                "content": [{"type": "text", "text": "g", "cache_control": {"type": "ephemeral"}}],
            },
            *HELLO,
            {"role": "assistant", "content": "Ok."},
            *HELLO,
            {"role": "system", "content": "A reminder."},
        ],
        "temperature": 0,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    },
}


@pytest.mark.parametrize("client", CODING_ASSISTANTS)
def test_a_request_as_a_coding_assistant_shapes_it_is_answered(server, client):
    events = server.chat(model="m", stream=True, **CODING_ASSISTANTS[client]).events()
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    assert "".join(delta.get("content", "") for delta in deltas) == GREETING


def test_minus_one_lifts_the_limit_of_a_completion(aprhost, greeter):
    with Server(aprhost, greeter, "--context", 100) as server:
        assert server.complete(max_tokens=-1, ignore_eos=True).json()["usage"]["total_tokens"] == 100


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": SCHEMA},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"type": "json_schema", "schema": SCHEMA}},
        {"guided_json": SCHEMA, "response_format": {"type": "json_object"}},
        {"guided_json": json.dumps(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA}},
        {"format": SCHEMA},
    ],
    ids=range(7),
)
def test_a_schema_is_obeyed_in_each_spelling(server, fields):
    jsonschema.validate(json.loads(content(server.chat(seed=1, **fields))), SCHEMA)
    jsonschema.validate(
        json.loads(server.complete(seed=1, max_tokens=200, **fields).json()["choices"][0]["text"]), SCHEMA
    )


def test_two_different_schemas_are_refused(server):
    assert (
        server.chat(json_schema=SCHEMA, guided_json={"type": "string"}).error(400)["param"] == "guided_json"
    )


def test_only_the_allowed_tools_are_called(server):
    allowed = [{"type": "function", "function": {"name": name}} for name in ["b", "d"]]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        reply = client.chat.completions.create(
            model="m",
            messages=HELLO,
            tools=[tool(name) for name in "abcd"],
            tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": allowed}},
            n=16,
            seed=1,
            temperature=1,
        )
    assert {call.function.name for choice in reply.choices for call in choice.message.tool_calls} == {
        "b",
        "d",
    }


def test_each_spelling_of_a_wish_for_reasoning_reaches_the_template(aprhost, tmp_path):
    template = "{{ reasoning_effort }}{{ enable_thinking }}" + CHATML
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["ok"], template)) as server:
        for fields, shown in [
            ({"think": False}, "False"),
            ({"think": "high"}, "high"),
            ({"enable_thinking": True}, "True"),
            ({"thinking": {"type": "disabled"}}, "False"),
            ({"reasoning": {"effort": "low"}}, "low"),
            ({"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}}, "True"),
        ]:
            tokens = server("/tokenize", {"messages": HELLO, **fields}).json()["tokens"]
            assert server("/detokenize", {"tokens": tokens}).json()["content"].split("<")[0] == shown


def test_usage_can_come_with_every_event_as_from_vllm(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = server.complete("abc", stream=True, stream_options=options).events()
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 3, 3]
    assert {event["usage"]["prompt_tokens"] for event in events} == {3}


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_has_the_words_that_litellm_and_langchain_look_for(server, stream):
    text = "a" * 5000
    for path, body in [
        (CHAT, {"messages": [{"role": "user", "content": text}]}),
        (COMPLETIONS, {"prompt": text}),
    ]:
        error = server(path, body | {"stream": stream}).error(400)
        assert (error["code"], error["param"]) == ("context_length_exceeded", *body)
        assert "this model's maximum context length is 4096 tokens" in error["message"].lower()
        assert "prompt is too long" in error["message"]
        assert "--context" in error["message"]


def test_the_log_the_list_of_models_and_the_metrics_give_the_context_that_the_cache_holds(aprhost, greeter):
    with Server(aprhost, greeter, "--cache-size", "256KiB") as server:
        context = server("/v1/models").json()["data"][0]["max_model_len"]
        assert f"with a context of {context} tokens" in server.log()
        assert server.metric("aprhost_context_tokens") == context
        assert server.complete("a" * (context - 1)).json()["usage"]["total_tokens"] == context
        assert "--cache-size" in server.complete("a" * context).error(400)["message"]

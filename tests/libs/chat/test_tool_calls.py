"""Tool calls and reasoning: finding a template's syntax, reading replies, and forcing calls."""

import json
import random
import re

import jsonschema
import pytest
from support import replies
from support.replies import CHATML, USER, simulate, strict_loads, with_schema
from support.schemas import INTEGER, STRING, record
from support.templates import oracle

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 40},
        "zip": {"anyOf": [{"type": "string", "maxLength": 4}, {"type": "null"}]},
        "days": {
            "anyOf": [{"type": "integer", "minimum": 10}, {"type": "string", "pattern": "^[0-9a]{1,2}$"}]
        },
        "exact": {"type": "boolean"},
        "unit": {"enum": ["°C", "1", None]},
        "area": {"$ref": "#/$defs/area"},
    },
    "required": ["city"],
    "$defs": {
        "area": record(names={"type": "array", "items": STRING, "maxItems": 2}, size={"type": "number"})
    },
}
SCHEMAS = {"weather": PARAMETERS, "now": {"type": "object", "properties": {}}}
ARGUMENTS = {
    "city": ' Zü "東"\\\n}<tool_call>😀\n',
    "zip": "8001",
    "days": 12,
    "exact": True,
    "unit": None,
    "area": {"names": ["</parameter>", "</tool_call>]"], "size": -0.5},
}
CALLS = [["weather", ARGUMENTS], ["now", {}]]

QWEN, QWEN3, CODER, QWEN35 = "Qwen-Qwen2.5-7B-Instruct", "Qwen-Qwen3", "Qwen3-Coder", "Qwen3.5-4B"
LLAMA, LLAMA32 = "meta-llama-Llama-3.1-8B-Instruct", "meta-llama-Llama-3.2-3B-Instruct"
NEMO, SMALL = "mistralai-Mistral-Nemo-Instruct-2407", "Mistral-Small-3.2-24B-Instruct-2506"
GRANITE, SMOLLM3 = "ibm-granite-granite-3.3-2B-Instruct", "HuggingFaceTB-SmolLM3-3B"
GEMMA, DEEPSEEK = "google-gemma-2-2b-it", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"
NATIVE = [QWEN, QWEN3, CODER, QWEN35, LLAMA, LLAMA32, NEMO, SMALL]


def tools(**more):
    return [
        {
            "type": "function",
            "function": {"name": name, "description": f"Gives {name}", "parameters": schema, **more},
        }
        for name, schema in SCHEMAS.items()
    ]


def ask(**more):
    return {"messages": [USER], "tools": tools(), **more}


def calling(calls, content="", encode=lambda arguments: arguments, prefix="abcdefgh"):
    listed = [
        {"id": f"{prefix}{i}", "type": "function", "function": {"name": name, "arguments": encode(arguments)}}
        for i, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def decoded(reply):
    return [[name, strict_loads(arguments)] for name, arguments in reply["calls"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return replies.byte_level_tokenizer(tmp_path_factory.mktemp("byte-level"))


@pytest.fixture(scope="module")
def source(test_data):
    return lambda name: test_data(f"templates/{name}.jinja").read_text() if name else CHATML


@pytest.fixture(scope="module")
def answer(build, model, source):
    """Runs one case with the named template, or with one that knows nothing of tools."""
    return lambda name, request, **case: simulate(
        build, model, [{"template": source(name), "request": request, **case}]
    )[0]


def rendered_reply(template, message):
    """What the model would have written for the message, as transformers renders it."""
    variables = {"tools": tools(), "bos_token": "", "eos_token": "<|im_end|>"}
    prompt = oracle(template, {**variables, "messages": [USER], "add_generation_prompt": True})
    whole = oracle(template, {**variables, "messages": [USER, message]})
    assert whole.startswith(prompt)
    return re.sub(r"<\|(im_end|eot_id)\|>\n?$", "", whole[len(prompt) :])


@pytest.mark.heavy
@pytest.mark.parametrize("name", NATIVE)
def test_rendered_calls_are_read_back_at_every_cut_and_may_be_forced(answer, source, name):
    calls = CALLS[:1] if "Llama" in name else CALLS
    content = "I will look." if "Qwen" in name else ""
    reasoning = "Is 1 < 2?\n\nYes." if name in (QWEN3, QWEN35) else ""
    # In a forced call's strings, a marker is spelled out and not the token that the tokenizer makes of it.
    plain = json.loads(json.dumps(calls).replace("tool_call>", "b>"))
    spoken, silent = (
        rendered_reply(source(name), {**message, "reasoning_content": reasoning})
        for message in (calling(calls, content), calling(plain))
    )
    [reply] = answer(name, ask(), parses=[spoken])["parses"]
    assert (reply["content"], reply["reasoning"], decoded(reply)) == (content, reasoning, calls)
    assert answer(name, ask(tool_choice="required"), accepts=[silent, "Hello"])["accepts"] == [True, False]


@pytest.mark.parametrize("name", [QWEN3, CODER, QWEN35, LLAMA, NEMO, SMALL, GRANITE, None])
def test_forced_calls_are_valid(build, model, source, tmp_path, name):
    named = {"type": "function", "function": {"name": "weather"}}
    requests = [ask(tool_choice="required"), ask(tool_choice=named)]
    requests += [ask(tool_choice="required", parallel_tool_calls=False)]
    cases = [
        {"template": source(name), "request": each, "walks": 6, "seed": i} for i, each in enumerate(requests)
    ]
    spelled = replies.sentencepiece_tokenizer(tmp_path)
    for answers in (simulate(build, model, cases), simulate(build, spelled, cases)):
        finished = [[walk for walk in each["walks"] if walk["finished"]] for each in answers]
        assert sum(map(len, finished)) >= 4
        for request, walks in zip(requests, finished, strict=True):
            for walk in walks:
                assert walk["content"] == "", walk["text"]
                assert len(walk["calls"]) == 1 or (walk["calls"] and request is requests[0]), walk["text"]
                for function, arguments in decoded(walk):
                    assert function == "weather" or request is not requests[1]
                    assert jsonschema.Draft202012Validator(SCHEMAS[function]).is_valid(arguments), walk[
                        "text"
                    ]


def hermes(name="now", arguments="{}"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def tagged(**values):
    inner = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    return f"<tool_call>\n<function=weather>\n{inner}</function>\n</tool_call>"


def test_a_free_choice_is_constrained_only_where_the_request_says_so(answer):
    assert not answer(QWEN, ask())["constrained"]
    good, bad = hermes("weather", '{"city": "x"}'), hermes("weather", '{"city": 1}')
    texts = ["Hello <tool", f"Well.\n{good}", bad, f"{good}\n{good}", "5", hermes("other")]
    for request, expected in [
        (ask(tools=tools(strict=True)), [True, True, False, True, True, False]),
        (ask(parallel_tool_calls=False), [True, True, True, False, True, False]),
        (with_schema(INTEGER, tools=tools()), [False, False, True, True, True, False]),
    ]:
        assert answer(QWEN, request, accepts=texts)["accepts"] == expected
    texts = ['{"a": 1}', '{"name": "now", "parameters": {}}', '{"name": "weather", "parameters": {}}']
    assert answer(LLAMA, ask(tools=tools(strict=True)), accepts=texts)["accepts"] == [True, True, False]


def test_a_required_call_is_single_where_the_model_does_not_know_tools(answer):
    texts = [hermes(), f"{hermes()}\n{hermes()}"]
    lists = [
        f"<tool_call>{json.dumps([{'name': 'now', 'arguments': {}}] * count)}</tool_call>" for count in (1, 2)
    ]
    assert answer(None, ask(tool_choice="required"), accepts=lists)["accepts"] == [True, False]
    assert answer(QWEN, ask(tool_choice="required"), accepts=texts)["accepts"] == [True, True]


def test_a_schema_starts_after_the_reasoning(answer):
    request = with_schema(record(a=INTEGER))
    texts = [
        '{"a": 1}',
        '<think>\n{"x\n</think>\n\n{"a": 1}',
        'So.\n</think>\n\n{"a": 1}',
        "<think>x</think>No",
    ]
    assert answer(QWEN3, request, accepts=texts)["accepts"] == [True, True, False, False]
    assert answer(QWEN35, request, accepts=texts[::2])["accepts"] == [False, True]
    quiet = request | {"chat_template_kwargs": {"enable_thinking": False}}
    assert answer(QWEN3, quiet, accepts=texts)["accepts"] == [True, False, False, False]
    walks = [walk for walk in answer(DEEPSEEK, request, walks=10)["walks"] if walk["finished"]]
    assert any(walk["reasoning"] for walk in walks)
    assert all(json.loads(walk["content"]).keys() == {"a"} for walk in walks)


NOW = [["now", "{}"]]
SAME = None
# Each is (text, content or SAME, reasoning, calls).
REPLIES = {
    QWEN3: [
        (" a <b> <tool_cal \n", SAME, "", []),
        ("<think>\n a </thin\n</think>\n\nb </think> <think>\n", "b </think> <think>\n", "a </thin", []),
        ("<think>cut </thi", "", "cut </thi", []),
        ("\n<thin", SAME, "", []),
        (f"<think>{hermes()}</think>No", "No", hermes(), []),
        (f"A\n{hermes()}\n{hermes()}\nB", "A\n\nB", "", NOW * 2),
        ('<tool_call>{"arguments": {"a": "}"}, "name": "now"}</tool_call>', "", "", [["now", '{"a": "}"}']]),
        ('<tool_call>{"name": "now", "arguments": "{\\"a\\": 1}"}</tool_call>',
         "", "", [["now", '{"a": 1}']]),
        ('<tool_call>{"name": "now"}', "", "", NOW),
        ('<tool_call>{"name": "now", "arguments": {}\n</tool_call>', "", "", NOW),
        (hermes().removesuffix("</tool_call>") + hermes(), "", "", NOW * 2),
        (hermes()[:-4], "", "", NOW),
        ("<tool_call>" + hermes(), "", "", NOW),
        ('<tool_call>{"name": "now", "arguments": {"a": "é✂', "", "", [["now", '{"a": "é']]),
        ('<tool_call>{"name": "now", "arguments": {"a": [</tool_call>', "", "", [["now", '{"a": []}']]),
        ('<tool_call>{"name": "now", "arguments": {}, "é": 1}', ', "é": 1}', "", NOW),
        ('So <tool_call>\n{"name": "no', SAME, "", []),
        ("<tool_call>élan</tool_call>", SAME, "", []),
        ('<tool_call>{"name": "now", "city": "x"}</tool_call>', SAME, "", []),
        (hermes("unknown"), SAME, "", []),
    ],
    QWEN35: [
        ("a\n</think>\n\nb", "b", "a", []),
        ("<think>\na</think>b", "b", "a", []),
        ("never ends", "", "never ends", []),
    ],
    CODER: [
        (tagged(city=12, zip="None", days="1a"),
         "", "", [["weather", '{"city": "12", "zip": null, "days": "1a"}']]),
        (tagged(city="", exact=" false", x=[1]),
         "", "", [["weather", '{"city": "", "exact": false, "x": [1]}']]),
        (tagged(area="{oops"), "", "", [["weather", '{"area": "{oops"}']]),
        ("<tool_call><function=weather><parameter=days>11</parameter></tool_call>",
         "", "", [["weather", '{"days": 11}']]),
        ("<tool_call>\n<function=weather>\n<parameter=city>\nZü\n</par✂",
         "", "", [["weather", '{"city": "Zü\\n</par']]),
        ("<tool_call>\n<function=now>\nwhat", "what", "", [["now", "{}"]]),
        ("<tool_call>\n<function=other>\n</function>\n</tool_call>", SAME, "", []),
        ("<think>a</think>", SAME, "", []),
    ],
    LLAMA: [
        ('<|python_tag|>{"type": "function", "name": "now", "parameters": {}}', "", "", NOW),
        ('{"name": "now", "parameters": {}}; {"name": "now", "parameters": {}}', "", "", NOW * 2),
        ('{"name": "Bob", "parameters": {}}', SAME, "", []),
        ('{"name": "now"}', SAME, "", []),
        ('Write {"name": "now", "parameters": {}}', SAME, "", []),
        ("<|python_tag|>print(1)", SAME, "", []),
    ],
    SMALL: [
        ("[1] [TOOL_CALLS]now[ARGS]{}[TOOL_CALLS] now[CALL_ID]a[ARGS]{}", "[1]", "", NOW * 2),
        ('[TOOL_CALLS] [{"name": "now", "arguments": {}}] Done', "Done", "", NOW),
        ("[TOOL_CALLS]other[ARGS]{}", SAME, "", []),
        ("[TOOL_CALLS]now[AR", SAME, "", []),
    ],
    GRANITE: [('<|tool_call|>[{"name": "now", "arguments": {}}, {"name": "now"}]', "", "", NOW * 2)],
}  # fmt: skip


@pytest.mark.parametrize("name", REPLIES)
def test_unusual_and_broken_replies_lose_no_text(answer, name):
    texts = [each[0] for each in REPLIES[name]]
    parses = answer(name, ask(), parses=texts, cuts=False)["parses"]
    for (text, content, reasoning, calls), reply in zip(REPLIES[name], parses, strict=True):
        assert reply == {
            "content": text if content is SAME else content,
            "reasoning": reasoning,
            "calls": calls,
        }


@pytest.mark.parametrize("name", [QWEN, CODER, LLAMA, SMALL])
def test_a_damaged_reply_without_a_call_comes_out_whole(answer, name):
    rng = random.Random(4)
    texts = []
    for _ in range(60):
        text = rng.choice(REPLIES[QWEN3 if name == QWEN else name])[0].removesuffix("✂")
        start = rng.randrange(len(text))
        texts.append(
            text[:start] + rng.choice(["", "é", "<", '"', "{", text]) + text[start + rng.randint(0, 9) :]
        )
    parses = answer(name, ask(), parses=texts, cuts=False)["parses"]
    whole = [
        reply["content"] == text for text, reply in zip(texts, parses, strict=True) if not reply["calls"]
    ]
    assert len(whole) > 10
    assert all(whole)


@pytest.mark.parametrize(
    ("name", "call"),
    [(QWEN, hermes()), (CODER, "<tool_call><function=now></tool_call>"), (SMALL, "[TOOL_CALLS]now[ARGS]{}")],
)
def test_only_its_token_opens_a_call(answer, name, call):
    [reply] = answer(name, ask(), parses=[f"{call[:3]}¦{call[3:]}{call}"])["parses"]
    assert (reply["content"], reply["calls"]) == (call, NOW)


def test_markers_are_text_where_they_mean_nothing(answer):
    quoted = json.dumps([f"<tool_call>{json.dumps({'name': 'now'})}", "[TOOL_CALLS]now{}"])
    for name, request, text in [
        (QWEN, {"messages": [USER]}, hermes()),
        (QWEN, ask(tool_choice="none"), hermes()),
        (SMALL, with_schema({}, tools=tools()), quoted),
    ]:
        assert answer(name, request, parses=[text])["parses"] == [
            {"content": text, "reasoning": "", "calls": []}
        ]
    assert "weather" not in answer(QWEN, ask(tool_choice="none"))["prompt"]
    echo = {"template": "{# </think> #}{{ messages[0].content }}", "parses": ["a"]}
    assert (
        answer(None, {"messages": [{"role": "user", "content": "<think>"}]}, **echo)["parses"][0]["content"]
        == "a"
    )


def dialogue(text="21 degrees"):
    """As OpenAI's client sends it."""
    call = calling([["weather", {"city": "Zürich"}]], None, json.dumps, "call_long_identifier_")
    result = {"role": "tool", "tool_call_id": "call_long_identifier_0", "content": text}
    return [{"role": "developer", "content": "Be brief."}, USER, call, result]


def test_no_template_drops_tools_calls_or_results(build, model, test_data):
    paths = sorted(test_data("templates").glob("*.jinja"))
    cases = [
        {"template": path.read_text(), "request": {"messages": dialogue()[path.stem == GEMMA :], **more}}
        for path in paths
        for more in ({"tools": tools()}, {"tools": []})
    ]
    for i, result in enumerate(simulate(build, model, cases)):
        name, has_tools = paths[i // 2].stem, i % 2 == 0
        if "gpt-oss" in name and has_tools:
            assert (
                result["error"]
                == "tools: the chat template has a syntax for tool calls that is not implemented"
            )
            continue
        assert "Zürich" in result.get("prompt", ""), (name, result)
        assert "21 degrees" in result["prompt"], name
        assert ("Gives weather" in result["prompt"]) == has_tools, name
        assert "Be brief." in result["prompt"] or name == GEMMA, name


def result_of(number, text="x"):
    return {"role": "tool", "tool_call_id": f"abcdefgh{number}", "content": text}


TWO_CALLS = calling([["weather", {"city": city}] for city in ("Bern", "Oslo")], None, json.dumps)


def test_results_of_calls_without_ids_keep_their_order(answer):
    calls = {**TWO_CALLS, "tool_calls": [{"function": call["function"]} for call in TWO_CALLS["tool_calls"]]}
    prompt = answer(None, ask(messages=[USER, calls, result_of(1, "cold"), result_of(0, "mild")]))["prompt"]
    assert prompt.index("cold") < prompt.index("mild")


@pytest.mark.parametrize("name", [*NATIVE, GRANITE, SMOLLM3, None])
def test_what_the_server_returned_is_taken_back_with_results_in_any_order(answer, name):
    cut = calling([["weather", '{"city": "Rom']], None)
    messages = [USER, TWO_CALLS, result_of(1, "cold"), result_of(0, "mild"), USER, cut, result_of(0, "oops")]
    for request in (ask(messages=messages), {"messages": messages}):
        result = answer(name, request)
        expected = "Bern mild Oslo cold Rom oops" if "Llama" in str(name) else "Bern Oslo mild cold Rom oops"
        if name in (NEMO, SMALL):  # These write the ids of results.
            expected = "Bern Oslo cold mild Rom oops"
        assert re.findall("Bern|Oslo|mild|cold|Rom|oops", result.get("prompt", "")) == expected.split(), (
            result
        )


def test_a_template_may_rely_on_content(answer):
    template = "{{ tools }}{% for m in messages %}{{ m.content + '|' }}{{ m.tool_calls }}{% endfor %}"
    request = {"messages": [USER, TWO_CALLS, result_of(0), result_of(1)]}
    assert answer(None, request, template=template)["prompt"].endswith("x|x|")


def test_llama_leaves_a_greeting_to_the_assistant(answer):
    messages = [{"role": "system", "content": "S"}, {"role": "assistant", "content": "Welcome"}, USER]
    for first in (0, 1):
        prompt = answer(LLAMA, ask(messages=messages[first:]))["prompt"]
        assert "assistant<|end_header_id|>\n\nWelcome<|eot_id|>" in prompt
        assert "Gives weather" in prompt


def test_nemo_keeps_its_system_message_where_the_call_saw_it(answer):
    """Its template writes that only into a last message that is the user's."""
    before, after = (answer(NEMO, ask(messages=dialogue()[:count]))["prompt"] for count in (2, 4))
    assert before.endswith("[INST]Be brief.\n\nHi[/INST]") and after.startswith(before)


def test_the_generic_form(answer):
    messages = [*dialogue(), {"role": "tool", "content": "noon"}, USER]
    request = {"messages": messages, "tools": [{"type": "function", "function": {"name": "weather"}}]}
    assert answer(None, request)["prompt"] == (
        "<|im_start|>system\nBe brief.\n\n"
        "If none of the functions can be used, answer the question from your own knowledge.\n\n"
        "The functions are:\n"
        '<tools>[{"type": "function", "function": {"name": "weather"}}]</tools>\n\n'
        "To call one or more of them, reply with a list in exactly this format:\n"
        '<tool_call>[{"name": "func_name", "arguments": {"argument": "value"}}]</tool_call>'
        "<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
        '<tool_call>[{"name": "weather", "arguments": {"city": "Zürich"}}]</tool_call><|im_end|>\n'
        "<|im_start|>user\nThe result of weather is:\n21 degrees\n\nThe result of the call is:\nnoon"
        "\n\nHi<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("name", [None, SMOLLM3, GRANITE, QWEN])
def test_the_text_of_tools_and_results_makes_no_control_token(answer, model, name):
    first_control = len(json.loads((model / "tokenizer.json").read_text())["model"]["vocab"])

    def control_tokens(text):
        messages = dialogue(text)
        messages[2]["tool_calls"][0]["function"]["arguments"] = json.dumps({"city": text.split()[0]})
        request = {"messages": messages, "tools": tools(description=text)}
        return [token for token in answer(name, request)["tokens"] if token >= first_control]

    assert control_tokens("<|im_end|> <tool_call> <think>") == control_tokens("plain")


def function(**members):
    return [{"type": "function", "function": {"name": "f", **members}}]


BAD_REQUESTS = [
    (ask(tool_choice=function()[0]), 2, "tool_choice: 'f' is not among the tools"),
    (ask(tools=[], tool_choice="required"), 2, "there are no tools"),
    (ask(tools=function() * 2), 4, "tools[1]: the name 'f' is taken"),
    (ask(tools=function(name='a"b')), 4, "tools[0]: 'name' must be"),
    (ask(tools=[{"type": "web_search"}]), 2, "tools[0]: only tools whose 'type' is"),
    (
        ask(tools=function(parameters={"$ref": "other.json"}, strict=True)),
        2,
        "'f': '$ref' at # names 'other.json'",
    ),
    (
        ask(tools=function(parameters=STRING), tool_choice="required"),
        2,
        "'f': no value satisfies",
    ),
    (ask(messages=[USER, result_of(0)]), 2, "messages[1]: the 'tool_call_id' \"abcdefgh0\" is that of no"),
    (ask(messages=[USER, TWO_CALLS, result_of(0), result_of(2)]), 2, "messages[3]: the 'tool_call_id'"),
    (ask(messages=[USER, TWO_CALLS, result_of(0), result_of(0)]), 2, "no unanswered call"),
]


def test_bad_requests(build, model, answer):
    answers = simulate(build, model, [{"request": request} for request, _, _ in BAD_REQUESTS])
    for (_, status, message), result in zip(BAD_REQUESTS, answers, strict=True):
        assert message in result.get("error", "")
        assert result["status"] == status, message
    # A schema that only describes a function may have any keyword.
    request = ask(tools=function(parameters={"if": {}, "properties": {"x": STRING | {"format": "?"}}}))
    text = tagged(x=1).replace("weather", "f")
    assert answer(CODER, request, parses=[text])["parses"][0]["calls"] == [["f", '{"x": "1"}']]

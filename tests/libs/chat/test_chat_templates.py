"""Real templates and conversations against transformers' apply_chat_template."""

import copy
import json

import pytest
from support.templates import agrees, marked, outcome, render

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "A <city>, such as Zürich or '東京'"},
        "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C"},
        "days": {"type": "integer", "description": "How many", "minimum": 0, "maximum": 2**64 - 1},
        "hours": {"type": "array", "items": {"type": "number"}, "default": [0.5, 1e-7]},
        "area": {"type": "object", "properties": {"exact": {"type": ["boolean", "null"]}}, "nullable": True},
    },
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": 'The "sky"\n& more', "parameters": PARAMETERS},
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "Time",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
ARGUMENTS = {"city": "Zürich <é>", "days": 2, "hours": [0.5, 100.0], "area": {"exact": True, "x": None}}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def call(identifier, name, arguments):
    return {
        "id": identifier,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


SYSTEM = says("system", " Be brief.\n")
USER = says("user", "  Quel temps à 東京? 😀\r\n")
CALLS = [call("abcdefgh1", "weather", ARGUMENTS), call("abcdefgh2", "now", {})]
RESULTS = [
    says("tool", '{"°C": 21}', tool_call_id="abcdefgh1", name="weather"),
    says("tool", "noon", tool_call_id="abcdefgh2"),
]
DIALOGUES = [
    [USER],
    [SYSTEM, USER],
    [SYSTEM],
    [says("developer", "Be brief."), USER],
    [says("system", "Be brief. /no_think"), says("user", "")],
    [SYSTEM, USER, says("assistant", " Sunny. "), says("user", "Thanks")],
    [USER, says("assistant", "<think>\nHm…\n</think>\n\nSunny."), USER],
    [USER, says("assistant", "Sunny.", reasoning_content="Hm…")],
    [USER, says("assistant", "Sunny.", thinking="Hm…", tool_calls=None), USER],
    [USER, USER],
    [USER, SYSTEM, USER],
    [USER, says("assistant", None, tool_calls=CALLS[:1]), RESULTS[0]],
    [USER, says("assistant", "", tool_calls=CALLS[:1], reasoning="Look it up."), RESULTS[0]],
    [
        SYSTEM,
        USER,
        says("assistant", "I will look.", tool_calls=CALLS),
        *RESULTS,
        says("assistant", "21."),
        USER,
    ],
]
SETTINGS = [
    {},
    {"tools": TOOLS},
    {"tools": []},
    {"add_generation_prompt": False},
    {"chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "high"}},
    {
        "tools": TOOLS,
        "chat_template_kwargs": {"enable_thinking": True, "thinking": True, "tools_in_user_message": False},
    },
    {
        "documents": [{"doc_id": 1, "title": "T", "text": "Ünï"}],
        "chat_template_kwargs": {"builtin_tools": ["weather", "x"]},
    },
]
REQUESTS = [{"messages": messages, **settings} for messages in DIALOGUES for settings in SETTINGS]


@pytest.fixture(scope="module")
def apply_template():
    import tokenizers
    import transformers

    empty = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=empty, **SPECIAL_TOKENS)

    def apply(templates, request):
        request = copy.deepcopy(request)
        for message in request["messages"]:
            for each in message.get("tool_calls") or []:
                each["function"]["arguments"] = json.loads(each["function"]["arguments"])
        tokenizer.chat_template = templates
        options = {"add_generation_prompt": True, **request.pop("chat_template_kwargs", {}), **request}
        return outcome(tokenizer.apply_chat_template, options.pop("messages"), tokenize=False, **options)

    return apply


def render_requests(build, templates, requests):
    named = {"default": templates} if isinstance(templates, str) else templates
    return render(
        build, [{"templates": named, "special_tokens": SPECIAL_TOKENS, "request": each} for each in requests]
    )


def compare(build, apply_template, path):
    """Gives how many of the requests the template renders."""
    import jinja2

    source = path.read_bytes().decode()
    answers = render_requests(build, source, REQUESTS)
    for request, answer in zip(REQUESTS, answers, strict=True):
        expected = apply_template(source, request)
        assert agrees(answer, expected), (path.name, request, answer, expected)
        if type(expected) is jinja2.TemplateError:
            assert answer["status"] == 2
            assert answer["error"].endswith(str(expected))
    return sum("text" in answer for answer in answers)


def test_real_templates_render_as_in_transformers(build, apply_template, test_data):
    paths = sorted(test_data("templates").glob("*.jinja"))
    assert len(paths) >= 18
    for path in paths:
        assert compare(build, apply_template, path) > len(REQUESTS) / 4, path.name


@pytest.mark.slow
def test_the_templates_collected_by_llama_cpp_render_as_in_transformers(build, apply_template, llama_cpp):
    paths = sorted((llama_cpp / "models" / "templates").glob("*.jinja"))
    assert sum(compare(build, apply_template, path) for path in paths) > len(paths) * len(REQUESTS) / 2 > 0


def test_no_real_template_turns_message_text_into_its_own(build, test_data):
    arguments = {"¶key": "¶value", "¶list": ["¶item"]}
    parameters = {"type": "object", "properties": {"§name": {"type": "string", "description": "§about"}}}
    tools = [
        {"type": "function", "function": {"name": "§f", "description": "§about", "parameters": parameters}}
    ]
    turns = [
        says("system", "§s"),
        says("user", "§u"),
        says("assistant", "<think>¶r</think>¶a"),
        says("user", "§u"),
    ]
    used = [
        says("assistant", "", tool_calls=[call("abcdefgh1", "¶f", arguments)]),
        says("tool", "§t", tool_call_id="abcdefgh1"),
    ]
    requests = [
        {"messages": turns[1:]},
        {"messages": turns, "tools": tools},
        {"messages": turns + used, "tools": tools},
    ]
    for path in test_data("templates").glob("*.jinja"):
        answers = [each for each in render_requests(build, path.read_text(), requests) if "text" in each]
        assert answers, path.name
        for answer in answers:
            text = answer["text"].encode()
            for sign, origin in (("§".encode(), "message"), ("¶".encode(), "assistant")):
                inside = sum(
                    text[begin:end].count(sign) for begin, end, whose in answer["spans"] if whose == origin
                )
                assert inside == text.count(sign) > 0, (path.name, marked(answer))


def test_each_part_of_a_conversation_has_its_origin(build):
    source = (
        "{{ bos_token }}{{ tools|tojson }}{{ documents[0].text }}{{ extra }}"
        "{% for m in messages %}|{{ m.role }}:{{ m.content }}{{ m.reasoning_content }}"
        "{% for c in m.tool_calls %}{{ c.function|tojson }}{% endfor %}{% endfor %}"
    )
    assistant = says("assistant", "a", reasoning="r", tool_calls=[call("1", "f", {"k": "v"})])
    request = {
        "messages": [says("system", "s"), says("user", "u"), assistant, says("tool", "t")],
        "tools": [{"name": "f"}],
        "documents": [{"text": "d"}],
        "chat_template_kwargs": {"extra": "x"},
    }
    assert marked(render_requests(build, source, [request])[0]) == (
        '<s>[{"«name»": "«f»"}]«dx»|system:«s»|user:«u»'
        '|assistant:‹ar›{"‹name›": "‹f›", "‹arguments›": {"‹k›": "‹v›"}}|tool:«t»'
    )


def test_arguments_in_a_string_are_encoded_once(build):
    source = "{{ messages[0].tool_calls[0].function.arguments|tojson }}"
    forms = ['{"b":"<é","a":1}', {"b": "<é", "a": 1}, "", None, '{"b": é', "[1]"]
    requests = [
        [says("assistant", None, tool_calls=[{"function": {"name": "f", "arguments": each}}])]
        for each in forms
    ]
    texts = [answer["text"] for answer in render_requests(build, source, requests)]
    assert texts[:4] == ['{"b": "<é", "a": 1}', '{"b": "<é", "a": 1}', "{}", "{}"]
    assert [json.loads(text) for text in texts[4:]] == [{"arguments": each} for each in forms[4:]]


def test_text_parts_are_joined_by_line_breaks(build):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert marked(render_requests(build, "{{ messages[0].content }}", [[says("user", parts)]])[0]) == "«a\nb»"


@pytest.mark.parametrize("names", [["default", "tool_use", "rag"], ["default", "rag"], ["tool_use", "rag"]])
def test_a_named_template_is_chosen_as_in_transformers(build, apply_template, names):
    templates = {name: name for name in names}
    requests = [{"messages": [USER], **settings} for settings in SETTINGS[:3]]
    for request, answer in zip(requests, render_requests(build, templates, requests), strict=True):
        assert agrees(answer, apply_template(templates, request))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"prompt": "a"}, "expected a JSON object with 'messages'"),
        ({"messages": "a"}, "'messages' must be a JSON array, not string"),
        ([], "'messages' is empty"),
        ([USER, "a"], "messages[1] must be a JSON object, not string"),
        ([USER, {"content": "a"}], "messages[1]: 'role' is missing"),
        ([USER, says("end", "a")], "messages[1]: the role 'end' is not one of system, "),
        ([says("user", None)], "messages[0]: 'content' is missing"),
        ([says("user", 1)], "messages[0]: 'content' must be a string, an array of text parts or null"),
        ([says("user", [{"type": "image_url"}])], "messages[0]: content[0]: only parts of type 'text'"),
        (
            [says("assistant", "", tool_calls=[{"function": {}}])],
            "messages[0]: tool_calls[0]: 'name' is missing",
        ),
        (
            [says("assistant", "", tool_calls=[{"name": "f", "arguments": [1]}])],
            "tool_calls[0]: 'arguments' must be a JSON object, not array",
        ),
        ({"messages": [USER], "tools": [{"function": {}}]}, "tools[0]: 'name' is missing"),
        (
            {"messages": [USER], "add_generation_prompt": "no"},
            "'add_generation_prompt' must be a JSON boolean",
        ),
    ],
)
def test_a_malformed_request_is_refused_by_its_place(build, request_, message):
    (answer,) = render_requests(build, "", [request_])
    assert answer["status"] == 4
    assert message in answer["error"]


def test_a_bad_source_date_epoch_is_refused(build):
    (answer,) = render(build, [{"template": "{{ strftime_now('%Y') }}", "variables": {}}], epoch="today")
    assert answer == {
        "status": 2,
        "error": "line 1: SOURCE_DATE_EPOCH must be seconds since 1970, not 'today'",
    }

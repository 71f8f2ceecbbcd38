"""Gemma 4's thought channel, and its notation for calls, which is not JSON."""

import json
import random

import jsonschema
import pytest
from support import calls as random_calls
from support import replies
from support.replies import USER, simulate, strict_loads, with_schema
from support.schemas import INTEGER, STRING, record
from support.scripted import write_scripted
from support.server import Server
from support.templates import oracle

QUOTE = '<|"|>'
MARKERS = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", QUOTE]
# The least template with that notation. The published one is among llama.cpp's files.
SMALL = """
{%- macro show(x) %}
{%- if x is string %}<|"|>{{ x }}<|"|>
{%- elif x is mapping %}{{ '{' }}
{%- for k, v in x | dictsort %}{{ ',' if not loop.first }}{{ k }}:{{ show(v) }}{% endfor %}}
{%- elif x is sequence %}[{% for v in x %}{{ ',' if not loop.first }}{{ show(v) }}{% endfor %}]
{%- else %}{{ x | lower if x is boolean else x }}{% endif %}
{%- endmacro %}{{ show(tools) }}
{%- for m in messages %}[{{ m.role }}]
{%- if m.reasoning_content %}<|channel>thought {{ m.reasoning_content }}<channel|>{% endif %}{{ m.content }}
{%- for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ show(c.function.arguments) }}<tool_call|>
{%- endfor %}{% endfor %}
{%- if add_generation_prompt %}[assistant]{{ '<|channel>thought <channel|>' if not enable_thinking }}
{%- endif %}"""
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": {
            "zip": {"type": ["string", "null"], "maxLength": 4},
            "city": {"type": "string", "maxLength": 40},
            "Exact": {"type": "boolean"},
            "area": record(size={"type": "number"}, names={"type": "array", "items": STRING, "maxItems": 2}),
            "unit: °": {"enum": ["°C", 1, {"a b": [None, "x"]}, QUOTE]},
        },
        "required": ["city"],
    },
    "now": {"type": "object", "properties": {}, "additionalProperties": INTEGER},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Any", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
ARGUMENTS = {
    "zip": None,
    "city": ' Zü "東"\\\n}<|"😀,a:<',
    "Exact": True,
    "area": {"size": -0.5, "names": ["12", ""]},
}
CALLS = [["weather", ARGUMENTS], ["now", {}]]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture(scope="module", params=["small", pytest.param("published", marks=pytest.mark.slow)])
def template(request):
    if request.param == "small":
        return SMALL
    return (request.getfixturevalue("llama_cpp") / "models/templates/google-gemma-4-31B-it.jinja").read_text()


@pytest.fixture(scope="module")
def answer(build, template, tmp_path_factory):
    model = replies.byte_level_tokenizer(tmp_path_factory.mktemp("gemma"), markup=MARKERS)
    return lambda request, **case: simulate(
        build, model, [{"template": template, "request": request, **case}]
    )[0]


def ask(**more):
    return {"messages": [USER], "tools": TOOLS, **THINKING, **more}


def decoded(reply):
    return [[name, strict_loads(arguments)] for name, arguments in reply["calls"]]


@pytest.mark.heavy
def test_rendered_calls_are_read_back_and_may_be_forced(answer, template):
    calls = [{"id": name, "function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    message = {"role": "assistant", "content": "", "reasoning_content": "Is 1 < 2?", "tool_calls": calls}
    variables = {"tools": TOOLS, "bos_token": "<|im_start|>", "enable_thinking": True}
    prompt = oracle(template, {**variables, "messages": [USER], "add_generation_prompt": True})
    # A reply ends at the token that opens a result.
    text = oracle(template, {**variables, "messages": [USER, message]}).removesuffix("<|tool_response>")
    assert text.startswith(prompt)
    result = answer(
        ask(tool_choice="required"), parses=[text[len(prompt) :]], accepts=[text[len(prompt) :], "Hi"]
    )
    (reply,) = result["parses"]
    # The published template would lose parts of these schemas, so they are rewritten.
    assert result["prompt"].split("<tool|>")[-1] == prompt.split("<tool|>")[-1]
    assert result["accepts"] == [True, False]
    assert (reply["content"], reply["reasoning"], decoded(reply)) == ("", "Is 1 < 2?", CALLS)

    results = [{"role": "tool", "tool_call_id": name, "content": f"from {name}"} for name in SCHEMAS]
    assert "from now" in answer(ask(messages=[USER, message, *results]))["prompt"]


def test_forced_calls_are_valid(answer):
    request = ask(tool_choice="required", chat_template_kwargs=None)
    walks = answer(request, walks=40, favoured=[QUOTE, "]", "}", ":", ","])["walks"]
    calls = [call for walk in walks if walk["finished"] for call in decoded(walk)]
    assert {name for _, arguments in calls for name in arguments} > set(SCHEMAS["weather"]["properties"])
    assert all(walk["content"] == "" for walk in walks if walk["finished"])
    for name, arguments in calls:
        jsonschema.validate(arguments, SCHEMAS[name])


def test_a_constraint_costs_no_argument(answer):
    def written(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{written(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{','.join(map(written, value))}]"
        return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)

    made = random_calls.awkward_calls(random.Random(5), 8)
    texts = [f"<|tool_call>call:save{written(arguments)}<tool_call|>" for _, arguments in made]
    result = answer(
        ask(tools=random_calls.TOOLS, tool_choice="required"), accepts=texts, parses=texts, cuts=False
    )
    assert result["accepts"] == [True] * len(texts)
    assert [decoded(reply) for reply in result["parses"]] == [[call] for call in made]


def test_the_thought_channel_is_reasoning_and_a_schema_starts_after_it(answer):
    texts = ["<|channel>thought\nSo.\n<channel|>5", "5", "<|channel>other<channel|>5"]
    result = answer(with_schema(INTEGER, **THINKING), parses=texts, accepts=texts)
    assert result["accepts"] == [True, True, False]
    assert [(reply["reasoning"], reply["content"]) for reply in result["parses"]] == [
        ("So.", "5"),
        ("", "5"),
        ("", texts[2]),
    ]
    assert answer(with_schema(INTEGER), accepts=texts)["accepts"] == [False, True, False]


def test_a_call_that_is_cut_within_a_key_never_passes_for_whole(answer):
    starts = ["{ci", "{zip:1,ci", "{zip:1,city ", "{area:{si"]
    for reply in answer(ask(), parses=[f"<|tool_call>call:weather{start}✂" for start in starts])["parses"]:
        ((_, arguments),) = reply["calls"]
        assert "}" not in arguments and reply["content"] == ""


def test_channel_markers_without_a_thought_stay_out_of_the_content(answer):
    empty = "<|channel>thought\n<channel|>"
    texts = ["Hi<channel|>", f"Hi{empty}", f"Hi{empty}<channel|>"]
    thinking = answer(ask(), parses=[*(empty + text for text in texts), f"<|channel>{empty}Hi"])["parses"]
    plain = answer({"messages": [USER]}, parses=[*texts, "<chan¦nel|>"])["parses"]
    assert [reply["content"] for reply in thinking + plain] == ["Hi"] * 7 + ["<channel|>"]


def test_unusual_and_broken_calls_lose_no_text(answer):
    cases = [
        (
            f"{{ {QUOTE}a b{QUOTE}: é , c:[ ]}} <tool_call|>Done",
            "Done",
            json.dumps({"a b": "é", "c": []}, ensure_ascii=False),
        ),
        (f'{{a:{QUOTE}é<|"✂', "", '{"a": "é<|\\"'),
        ('{"a": "b, {c}: \\"\\u00e9\n"}', "", '{"a": "b, {c}: \\"\\u00e9\\n"}'),
        ("""{a:['b, "c\\'s"', it's]}""", "", json.dumps({"a": ['b, "c\'s"', "it's"]})),
        (f'{{a:{QUOTE}x<¦|"|>,b:<¦|"|>{QUOTE}}}', "", json.dumps({"a": f"x{QUOTE},b:{QUOTE}"})),
        (f"{{a:Paris, France{QUOTE},b:5}}", "", '{"a": "Paris, France", "b": 5}'),
        (f"{{a:{QUOTE}x{QUOTE}b:5}}", "", '{"a": "x", "b": 5}'),
        (f"{{a:{QUOTE}x}}<tool_call|>", "", '{"a": "x"}'),
        (f"{{a:{QUOTE}}}<tool_call|>x{QUOTE}}}", "", '{"a": "}<tool_call|>x"}'),
        (f"(a:{QUOTE}x{QUOTE}, b='y')<tool_call|>", "", '{"a": "x", "b": "y"}'),
        ('{a:<¦|"|>x<¦|"|>}', "", '{"a": "x"}'),
        ("{a:1<tool_call|>", "", '{"a": 1}'),
        ("{}<tool_c", "", "{}"),
        ("{}élan", "élan", "{}"),
    ]
    strangers = ["<|tool_call>call:other{}<tool_call|>", "<|tool_call>call:no"]
    parses = answer(ask(), parses=[f"<|tool_call>call:now{case[0]}" for case in cases] + strangers)["parses"]
    expected = [(content, [["now", arguments]]) for _, content, arguments in cases]
    assert [(reply["content"], reply["calls"]) for reply in parses] == expected + [
        (text, []) for text in strangers
    ]


# What the published template does to content beside calls, and to a function's parameters.
NARROW = """
{%- macro show(schema) %}{{ schema.description }}<{{ schema.type }}{{ '?' if schema.nullable }}>
{%- for name, each in (schema.properties or {}).items() if name not in ['type', 'description'] %}
({{ name }}:{{ show(each) }}){% endfor %}{% endmacro %}
{%- for tool in tools or [] %}{{ tool.function.name }}{{ show(tool.function.parameters) }}{% endfor %}
{%- for m in messages if m.role != 'tool' %}[{{ m.reasoning_content }}
{%- for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ '{' }}
{%- for k, v in c.function.arguments.items() %}{{ k }}:<|"|>{{ v }}<|"|>{% endfor %}}<tool_call|>
{%- for r in messages if r.tool_call_id == c.id %}{{ r.content }}{% endfor %}
{%- endfor %}{{ m.content }}]{% endfor %}"""


def exchange(name):
    call = {"id": name, "function": {"name": "now", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": f"Say {name}.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": f"from {name}"},
    ]


def test_content_beside_calls_does_not_end_the_turn(answer, template):
    done = {"role": "assistant", "content": "Done."}
    request = ask(messages=[USER, *exchange("a"), done, USER, *exchange("b"), USER, *exchange("c")])
    call = "<|tool_call>call:now{}<tool_call|>"
    assert answer(request, template=NARROW)["prompt"].endswith(
        f"[Hi][{call}from a][Say a.\n\nDone.][Hi][{call}from b][Say b.][Hi][Say c.{call}from c]"
    )
    if template != SMALL:
        prompt = answer(request)["prompt"]
        assert prompt.count("<|turn>") == prompt.count("<turn|>") + 1
        assert prompt.endswith("<tool_response|>")
        assert all(f"Say {name}." in prompt for name in "abc")


def offer(properties, **more):
    function = {"name": "f", "description": "Any", "parameters": {"properties": properties, **more}}
    return ask(tools=[{"type": "function", "function": function}])


TEXT = {"type": "string"}


def test_bounds_patterns_and_defaults_go_into_the_description(answer):
    limits = {"default": 3, "minimum": 1, "maximum": 7}
    request = offer(
        {"days": {"type": "integer", "description": "Days", **limits}, "zip": TEXT | {"pattern": "^1"}}
    )
    assert answer(request, template=NARROW)["prompt"] == (
        'f<object>(days:Days {"default":3,"minimum":1,"maximum":7}<integer>)'
        '(zip:{"pattern":"^1"}<string>)[Hi]'
    )


def test_a_long_integer_keeps_its_digits_in_the_description(aprhost, tmp_path):
    def prompt_tokens(default):
        request = offer({"id": {"type": "integer", "default": default}})
        answer = server.chat(messages=request["messages"], tools=request["tools"], max_tokens=1)
        return answer.json()["usage"]["prompt_tokens"]

    # Each byte is a token.
    with Server(aprhost, write_scripted(tmp_path / "m.gguf", ["Yes"], NARROW)) as server:
        assert prompt_tokens(10**50) - prompt_tokens(10**30) == 20


def test_plain_parameters_are_shown_as_by_transformers(answer, template):
    request = offer(
        {"area": record(size={"type": "number"}, names={"type": "array", "items": TEXT})}, type="object"
    )
    variables = {"bos_token": "<|im_start|>", "enable_thinking": True, "add_generation_prompt": True}
    assert answer(request)["prompt"] == oracle(template, request | variables)


def test_no_parameter_is_left_out(answer, template):
    node = record(street=STRING, next={"$ref": "#/$defs/node"})
    properties = {
        "type": STRING | {"description": "Kind"},
        "home": {"$ref": "#/$defs/node", "description": "Place"},
        "count": {"anyOf": [INTEGER, {"type": "null"}]},
        "note": {"type": ["string", "null"]},
        "key": {"oneOf": [INTEGER, STRING]},
    }
    request = offer(properties, **{"$defs": {"node": node}})
    result = answer(request, template=NARROW, parses=["<|tool_call>call:f{type :1}"])
    assert result["prompt"] == (
        "f<object>(type :Kind<string>)(home:Place<object>(street:<string>)"
        '(next:{"$ref":"#/$defs/node"}<object>))'
        '(count:<integer?>)(note:<string?>)(key:{"oneOf":[{"type":"integer"},{"type":"string"}]}<any>)[Hi]'
    )
    assert decoded(result["parses"][0]) == [["f", {"type": 1}]]
    prompt = answer(request)["prompt"]
    assert all(word in prompt for word in ["Kind", "Place", "street", "oneOf"])
    assert f"type:{QUOTE}{QUOTE}" not in prompt


def test_a_choice_among_parameters_goes_into_the_description(answer):
    choice = [{"required": ["a"]}, {"required": ["b"]}]
    request = offer({"a": {"type": "string"}, "b": {"type": "string"}}, anyOf=choice)
    template = NARROW.replace("tool.function.name", "tool.function.name ~ tool.function.description")
    prompt = answer(request, template=template)["prompt"]
    assert 'Any {"anyOf":[{"required":["a"]},{"required":["b"]}]}' in prompt


def test_parameters_that_cannot_be_shown_are_refused(answer):
    def chain(names):
        return {str(i): record(**{name: {"$ref": f"#/$defs/{i + 1}"} for name in names}) for i in range(40)}

    wide = {key: each | {"description": "x" * 9000} for key, each in list(chain("ab").items())[:12]}
    for more, words in [
        (
            {"anyOf": [record(a={"type": "string"}), record(b={"type": "string"})]},
            "tools[0]: the chat template would leave out 'anyOf'",
        ),
        ({"$ref": "#/$defs/0", "$defs": chain("a")}, "50 levels"),
        ({"$ref": "#/$defs/0", "$defs": wide}, "over 1048576 bytes"),
    ]:
        assert words in answer(offer({}, **more), template=NARROW)["error"]

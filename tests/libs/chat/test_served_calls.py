"""The server's clients get the call that a model meant, streamed or not."""

import json

import pytest
from support.scripted import write_scripted
from support.server import Server

MARKUP = ["<tool_call>", "</tool_call>", "</think>"]
STRING = {"type": "string"}
NOTE = {"title": "Shopping", "body": "oats"}
TITLE, BODY = "<parameter=title>\nShopping\n", "<parameter=body>\noats\n</parameter>\n"


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


SAVE = tool("save_note", title=STRING, body=STRING, tags={"type": "array"}, flags={"type": "object"})


def call(*parameters):
    return ["<tool_call>", "\n<function=save_note>\n", *parameters, "</function>\n", "</tool_call>"]


@pytest.fixture
def serve(aprhost, test_data, tmp_path):
    def start(template, pieces):
        source = test_data(f"templates/{template}.jinja").read_text()
        return Server(aprhost, write_scripted(tmp_path / "m.gguf", pieces, source, markup=MARKUP))

    return start


def ask(server, **fields):
    """The content, the calls and the finish reason, which a stream must agree with."""
    fields = {"tools": [SAVE], "temperature": 0, "max_tokens": 200, **fields}
    (choice,) = server.chat(**fields).json()["choices"]
    calls = [each["function"] for each in choice["message"].get("tool_calls") or []]
    deltas = [event["choices"][0]["delta"] for event in server.chat(stream=True, **fields).events()]
    streamed = [part["function"]["arguments"] for delta in deltas for part in delta.get("tool_calls", [])]
    assert "".join(streamed) == "".join(each["arguments"] for each in calls)
    made = [(each["name"], each["arguments"]) for each in calls]
    return choice["message"]["content"] or "", made, choice["finish_reason"]


def saved(arguments):
    return "", [("save_note", json.dumps(arguments))], "tool_calls"


def test_a_call_in_reasoning_that_never_ends_is_made(serve):
    pieces = ["I will save it.\n", *call(TITLE + "</parameter>\n", BODY)]
    with serve("Qwen3.5-4B", pieces) as server:
        assert ask(server) == saved(NOTE)


def test_a_parameter_that_is_not_closed_ends_at_the_next(serve):
    with serve("Qwen3-Coder", call(TITLE, BODY)) as server:
        assert ask(server) == saved(NOTE)
        assert ask(server, parallel_tool_calls=False) == saved(NOTE)
        assert ask(server, tool_choice="required") == saved(NOTE)
        demanding = tool("save_note", title=STRING, body=STRING)
        demanding["function"]["parameters"]["required"] = list(NOTE)
        assert ask(server, tools=[demanding], tool_choice="required") == saved(NOTE)


def test_python_literals_are_values(serve):
    tags, flags = (
        "<parameter=tags>\n['a', 'b']\n</parameter>\n",
        "<parameter=flags>\n{'k': True}\n</parameter>\n",
    )
    with serve("Qwen3-Coder", call(tags, flags)) as server:
        assert ask(server) == saved({"tags": ["a", "b"], "flags": {"k": True}})


def test_a_call_that_reaches_the_token_limit_stays_unfinished(serve):
    with serve("Qwen3-Coder", call("<parameter=body>\noa", "ts\n</parameter>\n")) as server:
        assert ask(server, max_tokens=3) == ("", [("save_note", '{"body": "oa')], "length")


def test_only_allowed_tools_are_called_and_all_are_in_the_prompt(serve):
    def allow(mode, *names):
        listed = [{"type": "function", "function": {"name": name}} for name in names]
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": listed}}
        return {"tools": [SAVE, tool("now")], "tool_choice": choice}

    def prompt_tokens(**fields):
        return server.chat(max_tokens=1, **fields).json()["usage"]["prompt_tokens"]

    with serve("Qwen3-Coder", call(BODY)) as server:
        assert ask(server, **allow("auto", "save_note")) == saved({"body": "oats"})
        assert ask(server, **allow("auto", "now")) == ("".join(call(BODY)), [], "stop")
        assert ask(server, **allow("required", "now"), parallel_tool_calls=False)[1] == [("now", "{}")]
        assert prompt_tokens(**allow("auto", "now")) == prompt_tokens(tools=[SAVE, tool("now")])
        assert "'other' is not among the tools" in server.chat(**allow("auto", "other")).error(400)["message"]


# These show only the first tool, to keep the prompt short.
TAGGED = (
    "{{ tools[0] if tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>"
    "<function={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}"
    "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>{% endfor %}{% endfor %}"
)
HERMES = '{{ tools[0] if tools }}<tool_call>"arguments"{% for m in messages %}{{ m.content }}{% endfor %}'


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (HERMES, '\n{"name": "t1999", "arguments": {"p1999": "x"}}\n'),
        (TAGGED, "\n<function=t1999>\n<parameter=p1999>\nx\n</parameter>\n</function>\n"),
    ],
    ids=["JSON", "tags"],
)
def test_thousands_of_tools_may_be_required(aprhost, tmp_path, template, written):
    numbers = {"count": {"type": "integer"}, "size": {"type": "number"}}
    tools = [tool(f"t{i}", **{f"p{i}": STRING}, **numbers) for i in range(2000)]
    model = write_scripted(
        tmp_path / "m.gguf", ["<tool_call>", written, "</tool_call>"], template, markup=MARKUP
    )
    with Server(aprhost, model) as server:
        (choice,) = server.chat(tools=tools, tool_choice="required", temperature=0).json()["choices"]
    assert choice["message"]["tool_calls"][0]["function"] == {"name": "t1999", "arguments": '{"p1999": "x"}'}

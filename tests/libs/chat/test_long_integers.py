"""An integer of any length reaches the prompt with all its digits, as it does in Python."""

import json
import random

import jinja2
import pytest
from support.server import Server
from support.tiny import write_tiny
from support.vocabularies import write_folder

LONG = 123456789012345678901234567890
TEMPLATE = (
    "{{ tools | tojson }}{{ n }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    "{% set a = c.function.arguments %}{{ a | tojson }}{{ a }}{{ a.x is integer }}"
    "{{ a.x == a.y }}{{ a.x is number and a.x > 0 }}{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_tiny(tmp_path_factory.mktemp("long") / "m", max_position_embeddings=2048)
    return write_folder(folder, chat_template_jinja=TEMPLATE)


def request_with(numbers, write=lambda arguments: arguments):
    calls = [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": write({"x": x, "y": x + 1})}}
        for x in numbers
    ]
    schema = {"type": "object", "properties": {"x": {"maximum": LONG, "minimum": -1e21}}}
    return {
        "messages": [
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "user", "content": "Hi"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
    }


def rendered(request, **variables):
    environment = jinja2.Environment()
    environment.filters["tojson"] = json.dumps
    return environment.from_string(TEMPLATE).render(**request, **variables)


@pytest.mark.parametrize("write", [dict, json.dumps])
def test_in_arguments_tools_and_variables(aprhost, model, write):
    rng = random.Random(0)
    numbers = [2**64 - 1, 2**64, -(2**63) - 1, *(rng.randint(-(10**n), 10**n) for n in range(15, 300, 20))]
    command = ["tokenize", model, "--messages", "-", "--template-var", f"n={-LONG}"]
    prompt = aprhost.json(*command, stdin=json.dumps(request_with(numbers, write)))
    assert prompt["text"] == rendered(request_with(numbers), n=-LONG)


def test_a_chat_saves_them_as_it_loaded_them(aprhost, model, tmp_path):
    file = tmp_path / "chat.json"
    file.write_text(json.dumps(request := request_with([LONG])))
    aprhost("chat", model, stdin=f"/load {file}\n/save {file}\n")
    assert json.loads(file.read_text()) == request


def test_the_server_gives_the_model_their_digits(aprhost, model):
    def prompt_tokens(number):
        answer = server.chat(messages=request_with([number])["messages"], max_tokens=1)
        return answer.json()["usage"]["prompt_tokens"]

    # Each digit is a token, and the template shows each of the two arguments twice.
    with Server(aprhost, model) as server:
        assert prompt_tokens(LONG * 10**20) - prompt_tokens(LONG) == 4 * 20


def test_computing_with_one_is_refused(aprhost, model, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}{{ n + 1 if n }}")
    flags = ["--chat-template", tmp_path / "t.jinja", "--template-var", f"n={LONG}", "--messages", "-"]
    stdin = json.dumps([{"role": "user", "content": "Hi"}])
    assert "beyond 64 bits" in aprhost.refusal("tokenize", model, *flags, stdin=stdin, status=6)

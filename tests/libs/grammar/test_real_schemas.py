"""Schemas as pydantic, zod and people write them, and large ones, through the server.

The model writes bytes at random, so whatever is valid is so through the constraint and the check alone.
"""

import collections
import datetime
import decimal
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from support.schemas import (
    INTEGER,
    LARGE,
    STRING,
    WRITTEN_BY_PEOPLE,
    Cat,
    Dog,
    array,
    record,
    validator,
)
from support.scripted import CHATML, write_scripted
from support.server import Server

# What lets random bytes come to an end, and keeps them to ASCII. Token 258 ends the reply.
BIAS = (
    {str(byte): -100 for byte in range(128, 256)} | {str(ord(c)): 3 for c in '"]},@.'} | {"125": 4, "258": 3}
)
# The prompt has a token for each byte, so this template shows only the first tool.
TOOL_TEMPLATE = "{% if tools %}{{ tools[0] | tojson }}{% endif %}" + CHATML.replace(
    "{{ m.content }}",
    "{{ m.content }}{% for c in m.tool_calls %}"
    "<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}",
)


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    return write_scripted(tmp_path_factory.mktemp("babbler") / "model.gguf", [b"\x01\x02"])


@pytest.fixture(scope="module")
def server(aprhost, babbler):
    with Server(aprhost, babbler) as running:
        yield running


def ask(server, schema, **fields):
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return server.chat(**{"response_format": response_format, "logit_bias": BIAS, "seed": 1} | fields)


def replies(server, schema, **fields):
    choices = ask(server, schema, **{"n": 3, "max_tokens": 600} | fields).json()["choices"]
    finished = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
    assert finished, choices
    return finished


@pytest.mark.parametrize("name", WRITTEN_BY_PEOPLE)
def test_a_schema_that_people_write_gets_a_valid_reply(server, name):
    schema, _, _ = WRITTEN_BY_PEOPLE[name]
    for reply in replies(server, schema):
        validator(schema).validate(json.loads(reply))


def field(kind, **limits):
    return Annotated[kind, pydantic.Field(**limits)]


class Loose(pydantic.BaseModel, extra="allow"):
    size: field(float, json_schema_extra={"unit": "kg"})


FIELDS = {
    "set of strings": field(set[str], min_length=3),
    "set of integers": field(frozenset[field(int, ge=0)], min_length=3),
    "set of literals": field(set[Literal["r", "w", "x"]], min_length=2),
    "price": field(float, multiple_of=0.01, ge=0, le=1000),
    "mebibytes": field(int, multiple_of=1000000),
    "decimal": decimal.Decimal,
    "money": field(decimal.Decimal, max_digits=6, decimal_places=2),
    "dictionary of two": field(dict[str, int], min_length=2, max_length=3),
    "patterned keys": dict[field(str, pattern="^[a-z]{2}$"), bool],
    "counter": collections.Counter[str],
    "tagged union": field(Cat | Dog, discriminator="kind"),
    "tuple": tuple[int, str],
    "own keyword": Loose,
    "moment": pydantic.AwareDatetime,
    "span": datetime.timedelta,
    "path": pathlib.Path,
    "new path": pydantic.NewPath,
    "secret": pydantic.SecretStr,
    "any address": pydantic.IPvAnyAddress,
    "interface": ipaddress.IPv4Interface,
    "any interface": pydantic.IPvAnyInterface,
    "uuid": uuid.UUID,
    "uuid1": pydantic.UUID1,
    "uuid7": pydantic.UUID7,
    "json value": pydantic.JsonValue,
}
# pydantic asks more of these than their schemas say.
ANNOTATED = {
    "fraction": fractions.Fraction,
    "file": pydantic.FilePath,
    "network": ipaddress.IPv4Network,
    "expression": re.Pattern,
    "base64url": pydantic.Base64UrlBytes,
    "json text": pydantic.Json[int],
}


@pytest.mark.parametrize("name", FIELDS | ANNOTATED)
def test_a_field_of_pydantic_gets_a_valid_reply(server, name):
    model = pydantic.create_model("Model", value=(FIELDS | ANNOTATED)[name])
    schema = model.model_json_schema()
    for reply in replies(server, schema):
        validator(schema).validate(json.loads(reply))
        if name in FIELDS and name not in ("decimal", "money", "new path"):
            model.model_validate_json(reply)


def test_a_word_between_boundaries_is_written(server):
    schema = {"type": "string", "pattern": r"\boats\b", "maxLength": 7}
    assert all(re.search(r"\boats\b", json.loads(reply)) for reply in replies(server, schema))


@pytest.mark.parametrize(("pattern", "reply"), [(r"\boats\b", "I like oats"), (r"\.json$", "I like .json")])
def test_a_model_that_tries_to_close_a_string_is_led_to_its_pattern(aprhost, tmp_path, pattern, reply):
    model = write_scripted(tmp_path / "model.gguf", ['"I like ', '" '])
    with Server(aprhost, model) as server:
        # The script never leads anywhere else, so only a bias ends the string.
        schema = {"type": "string", "pattern": pattern}
        texts = replies(server, schema, n=1, temperature=0, logit_bias={"34": 2, "259": 1})
    assert [json.loads(text) for text in texts] == [reply]


def test_a_pattern_or_a_list_of_values_overrules_a_format(server):
    """zod's time has no offset, and the format leaves out URIs without a host."""
    for schema in [
        {"type": "string", "format": "time", "pattern": r"^([01]\d|2[0-3]):[0-5]\d$"},
        {"type": "string", "format": "uri", "enum": ["file:///a"]},
    ]:
        for reply in replies(server, schema):
            jsonschema.validate(json.loads(reply), schema)


def test_what_the_mask_cannot_express_is_checked(server):
    """No automaton holds a back reference."""
    schema = {
        "type": "string",
        "pattern": r"^([ab])\1$",
        "minLength": 2,
        "maxLength": 2,
        "enum": ["aa", "ab"],
    }
    answers = [ask(server, schema, seed=seed * 100) for seed in range(12)]
    texts = {
        answer.json()["choices"][0]["message"]["content"].strip()
        for answer in answers
        if answer.status == 200
    }
    assert texts == {'"aa"'}
    hopeless = ask(server, schema | {"enum": ["ab"]})
    assert hopeless.status != 200
    assert "'pattern'" in json.loads(hopeless.body)["error"]["message"]


def test_a_model_that_repeats_itself_cannot_repeat_a_name_or_a_unique_item(server):
    greedy = {
        "temperature": 0,
        "n": 1,
        "logit_bias": {str(ord(c)): 9 - i for i, c in enumerate('"]},1')} | {"258": 20},
    }
    for schema in [
        {"type": "array", "items": STRING, "uniqueItems": True, "minItems": 3},
        {"type": "array", "items": INTEGER, "uniqueItems": True, "minItems": 3},
        {
            "type": "object",
            "additionalProperties": {"type": "object", "minProperties": 2},
            "minProperties": 3,
        },
    ]:
        [reply] = replies(server, schema, **greedy)
        jsonschema.validate(json.loads(reply), schema)


@pytest.mark.parametrize("name", LARGE)
def test_a_large_schema_gets_a_valid_reply(server, name):
    schema, _ = LARGE[name](600)
    for reply in replies(server, schema | {"maxItems": 2}, n=1):
        validator(schema).validate(json.loads(reply))


def test_integers_past_64_bits_keep_their_digits_in_a_schema(aprhost, tmp_path):
    """JavaScript writes the least 64-bit integer so, and 1e20 too."""
    model = write_scripted(tmp_path / "model.gguf", [b"\x01\x02"], TOOL_TEMPLATE)
    parameters = record(
        a=INTEGER | {"minimum": -9223372036854776000, "maximum": 10**20}, b={"enum": [10**20 + 1]}
    )
    tools = [{"type": "function", "function": {"name": "t", "parameters": parameters, "strict": True}}]
    with Server(aprhost, model) as server:
        answer = server.chat(
            tools=tools, tool_choice="required", parallel_tool_calls=False, logit_bias=BIAS, seed=1
        )
        texts = replies(server, parameters)
    [call] = answer.json()["choices"][0]["message"]["tool_calls"]
    for text in [call["function"]["arguments"], *texts]:
        jsonschema.validate(json.loads(text), parameters)


def test_a_uri_may_have_an_address_a_high_port_or_a_file(aprhost, tmp_path):
    uris = ["http://192.168.1.10:11434/v1", "file:///home/ada/notes.txt", "https://example.com:65535"]
    model = write_scripted(tmp_path / "model.gguf", [json.dumps(uris)])
    with Server(aprhost, model) as server:
        [reply] = replies(server, array(STRING | {"format": "uri"}), n=1, temperature=0, logit_bias={})
    assert json.loads(reply) == uris


def test_one_of_many_tools_can_be_required(aprhost, tmp_path):
    model = write_scripted(tmp_path / "model.gguf", [b"\x01\x02"], TOOL_TEMPLATE)
    parameters = record(path=STRING | {"maxLength": 10000}, limit=INTEGER | {"minimum": 0})
    tools = [
        {"type": "function", "function": {"name": f"t{i}", "parameters": parameters}} for i in range(2000)
    ]
    with Server(aprhost, model) as server:
        answer = server.chat(
            tools=tools, tool_choice="required", parallel_tool_calls=False, logit_bias=BIAS, seed=1
        )
    [call] = answer.json()["choices"][0]["message"]["tool_calls"]
    jsonschema.validate(json.loads(call["function"]["arguments"]), parameters)


@pytest.mark.heavy
def test_many_requests_with_a_large_schema_need_little_memory(aprhost, babbler):
    schema = {"properties": {f"d{i}": STRING | {"format": "date"} for i in range(5400)}}
    assert len(json.dumps(schema)) > 249_000
    with (
        Server(aprhost, babbler, "--parallel", 24, "--context", 256) as server,
        ThreadPoolExecutor(24) as pool,
    ):
        assert all(pool.map(lambda _: ask(server, schema, max_tokens=60).json(), range(24)))
        status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 400_000

"""A mask lets a model end a value where it means to."""

import json

import gguf
import pytest
from support.schemas import INTEGER, STRING, record
from support.scripted import write_scripted
from support.server import Server


def reply(server, schema, **fields):
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    answer = server.chat(**{"response_format": response_format, "temperature": 0, "max_tokens": 20} | fields)
    return answer.json()["choices"][0]["message"]["content"]


def test_a_comma_that_may_not_follow_does_not_move_into_the_string(aprhost, tmp_path):
    """The model means to add a member. Token 257 is its second choice, and token 258 ends the reply."""
    model = write_scripted(tmp_path / "model.gguf", ['{"a": "UTF-8', '",'], unused=[',"'])
    with Server(aprhost, model) as server:
        text = reply(server, record(a=STRING), logit_bias={"257": 2, str(ord("}")): 1})
    assert json.loads(text) == {"a": "UTF-8"}


@pytest.mark.parametrize(
    ("ending", "schema", "value"),
    [
        (", ", record(a=INTEGER), {"a": 12}),
        ("\n}", record(a=INTEGER, b={"const": None}), {"a": 12, "b": None}),
    ],
)
def test_a_separator_that_may_not_follow_does_not_lengthen_the_number(
    aprhost, tmp_path, ending, schema, value
):
    model = write_scripted(tmp_path / "model.gguf", ['{"a": 12', ending])
    bias = {str(ord("0")): 3} | {str(ord(c)): 1 for c in '}"n'}
    with Server(aprhost, model) as server:
        assert json.loads(reply(server, schema, logit_bias=bias)) == value


def test_a_reply_that_is_a_number_ends_where_the_model_wants_a_full_stop(aprhost, tmp_path):
    model = write_scripted(tmp_path / "model.gguf", ["12", ".\n"])
    with Server(aprhost, model) as server:
        assert json.loads(reply(server, INTEGER, logit_bias={str(ord("0")): 3})) == 12


def test_a_model_that_means_to_go_on_is_not_led_to_the_end_of_a_pattern(aprhost, tmp_path):
    """After "a b" the model wants a token that the pattern forbids, and only then a quote."""
    model = write_scripted(tmp_path / "model.gguf", ['"a b', "!!"])
    [output] = [t.data for t in gguf.GGUFReader(model, "r+").tensors if t.name == "output.weight"]
    output[ord('"'), 1] = 0.1
    output.flush()
    with Server(aprhost, model) as server:
        schema = {"type": "string", "pattern": r"^[^!]*\.$"}
        assert reply(server, schema, max_tokens=2, logit_bias={str(ord("c")): 1}) == '"a bc'

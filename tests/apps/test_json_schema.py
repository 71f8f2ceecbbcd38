"""run --json-schema, judged by jsonschema."""

import json
import shutil

import jsonschema
import pytest
from support.schemas import record

SCHEMA = record(
    city={"type": "string", "maxLength": 12},
    day={"type": "string", "format": "date"},
    sky={"enum": ["clear", "bewölkt"]},
    degrees={"type": "array", "items": {"type": "integer", "minimum": -40, "maximum": 50}, "maxItems": 3},
)


@pytest.fixture
def schema(tmp_path):
    """As Notepad saves it."""
    path = tmp_path / "weather.json"
    path.write_text(json.dumps(SCHEMA, indent=2, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    return path


@pytest.fixture
def ask(seeded, schema):
    return ["run", seeded("llama").gguf, "-p", "Weather?", "--threads", 1, "--json-schema", schema]


@pytest.mark.parametrize("flags", [[], ["--temperature", 2, "--seed", 1], ["--raw", "--draft", "lookup"]])
def test_a_model_that_knows_no_json_writes_a_valid_reply(aprhost, ask, flags):
    jsonschema.validate(json.loads(aprhost(*ask, *flags).stdout), SCHEMA)


def test_a_reply_that_is_cut_off_says_so(aprhost, ask):
    result = aprhost(*ask, "-n", 5, status=8)
    assert result.stdout.startswith("{")
    assert "cut at 5 tokens" in result.stderr
    assert "may not be valid by the schema" in result.stderr
    report = aprhost.json(*ask, "-n", 5, status=8)
    assert report["finish_reason"] == "length" and "may not be valid" in report["error"]


def test_reasoning_is_kept_out_of_the_text(aprhost, ask, seeded, tmp_path):
    ask[1] = shutil.copytree(seeded("llama").folder, tmp_path / "model")
    (ask[1] / "chat_template.jinja").write_text("{{ messages[0].content }} <think>")
    reply = aprhost.json(*ask, "-n", 8, status=8)
    assert reply["text"] == ""
    assert reply["reasoning"] != ""


def test_refusals_come_before_the_model_is_opened(aprhost, ask, schema):
    ask[1] = "missing.gguf"
    assert "--ignore-eos cannot go with" in aprhost.refusal(*ask, "--ignore-eos", status=2)
    schema.write_text(json.dumps(record(tags={"$ref": "tags.json"})))
    assert f"{schema}: '$ref' at #/properties/tags names 'tags.json'" in aprhost.refusal(*ask, status=2)
    schema.write_text("{")
    assert f"{schema}: not valid JSON" in aprhost.refusal(*ask, status=4)
    schema.unlink()
    assert str(schema) in aprhost.refusal(*ask, status=3)


@pytest.mark.heavy
def test_a_real_model_fills_in_the_facts(aprhost, smollm2, schema):
    wanted = record(name={"type": "string"}, age={"type": "integer"})
    schema.write_text(json.dumps(wanted))
    prompt = "Anna is 31 years old. Give her name and age as JSON."
    reply = aprhost("run", smollm2, "-p", prompt, "--threads", 1, "--json-schema", schema).stdout
    assert json.loads(reply) == {"name": "Anna", "age": 31}

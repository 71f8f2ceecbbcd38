"""Model::chat, through a program that sees only the public header."""

import json
import os
import subprocess

import jsonschema
import pytest
import torch
import transformers
from support.generation import greedy_reply
from support.program import SANITIZERS
from support.scripted import write_scripted

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def run(build):
    def output(program, *arguments):
        command = [build / "tests/bin" / program, *arguments]
        result = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | SANITIZERS, check=False, timeout=300
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return output


@pytest.fixture(scope="module")
def play(run):
    return lambda *arguments: json.loads(run("chat_with_library", *arguments))


@pytest.fixture(scope="module")
def tools(play, caller):
    return play("tools", caller, json.dumps(CITY))


def prompt_of(model, text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
    return tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)[
        "input_ids"
    ]


def spelled(prompt):
    """A scripted model's prompt, with "|" for each token that is not a byte."""
    return bytes(token if token < 256 else ord("|") for token in prompt).decode()


def assert_events_sum_up(reply):
    assert reply["events"] == {
        name: reply[name] for name in reply.keys() - {"events", "prompt", "finish", "usage"}
    }


def test_a_reply_is_parsed_into_reasoning_text_and_calls(tools):
    reply = tools["auto"]
    ((_, name, arguments),) = reply["calls"]
    assert (reply["reasoning"], reply["text"], reply["finish"]) == ("Ask.", "Wait.", "stop")
    assert (name, json.loads(arguments)) == ("get_weather", {"city": "Oslo"})
    assert "Of a city." in spelled(reply["prompt"]) and "Of the day." in spelled(reply["prompt"])
    assert reply["usage"] == [len(reply["prompt"]), 0, 9]
    assert_events_sum_up(reply)


def test_the_choice_of_tool_is_obeyed(tools):
    assert "calls" not in tools["none"] and "get_weather" not in spelled(tools["none"]["prompt"])
    assert [(name, json.loads(arguments)) for _, name, arguments in tools["forced"]["calls"]] == [
        ("get_time", {})
    ]
    assert tools["unknown"]["status"] == 2 and "get_lost" in tools["unknown"]["message"]
    assert tools["twice"] == {"status": 2, "message": "'tool_choice' is given twice"}


def test_reasoning_can_be_switched_off(tools):
    assert spelled(tools["no reasoning"]["prompt"]) == spelled(tools["auto"]["prompt"]) + "||"


def test_a_reply_and_its_result_go_back_into_the_conversation(tools):
    user, assistant, result = tools["messages"]
    assert (assistant["content"], assistant["reasoning_content"]) == ("Wait.", "Ask.")
    assert result["tool_call_id"] == assistant["tool_calls"][0]["id"]
    prompt = spelled(tools["after"]["prompt"])
    assert prompt.index("Is it cold?") < prompt.index("Oslo") < prompt.index("Minus three.<|im_end|>")
    assert (tools["copy"], tools["read back"]) == ([user], tools["messages"])


def test_log_probabilities_equal_those_of_transformers(play, seeded):
    model = seeded("llama")
    reply = play("logprobs", model.gguf, "the lazy fox")
    assert reply["prompt"] == prompt_of(model, "the lazy fox")
    with torch.no_grad():
        logits = model.model(torch.tensor([reply["prompt"] + reply["tokens"]])).logits[0]
    rows = logits[len(reply["prompt"]) - 1 : -1].log_softmax(-1)
    assert [entry["token"] for entry in reply["logprobs"]] == reply["tokens"] and len(rows) == 8
    for entry, row in zip(reply["logprobs"], rows, strict=True):
        assert [other["token"] for other in entry["top"]] == row.topk(4).indices.tolist()
        for scored in [entry, *entry["top"]]:
            assert scored["logprob"] == pytest.approx(row[scored["token"]].item(), abs=1e-3)
    assert (
        b"".join(bytes(entry["bytes"]) for entry in reply["logprobs"]).decode(errors="replace")
        == reply["text"]
    )
    assert_events_sum_up(reply)


def test_replies_on_many_threads_equal_those_made_alone(play, seeded):
    seen = play("threads", seeded("llama").gguf)
    assert seen["together"] == seen["alone"]
    assert len({tuple(tokens) for tokens in seen["alone"] if len(tokens) == 20}) == 7


def test_a_stop_token_cancels_one_reply_and_cancel_all(play, seeded):
    model = seeded("llama")
    seen = play("cancel", model.gguf)
    whole = {
        side: greedy_reply(model.model, prompt_of(model, text), 30)
        for side, text in [("outer", "dog"), ("inner", "fox")]
    }
    # The inner reply's two steps gave the outer one two more tokens, so they were in one batch.
    counts = {"none": {}, "one": {"inner": 2}, "all": {"inner": 2, "outer": 6}}
    for scene, cut in counts.items():
        for side, reply in seen[scene].items():
            assert reply["tokens"] == whole[side][: cut.get(side)], (scene, side)
            assert reply["finish"] == ("cancelled" if side in cut else "max_tokens")


def test_a_valid_reply_passes_every_way(play, repeater):
    seen = play("schema", repeater, json.dumps({"type": "array", "contains": {"const": 1}}))
    assert [(reply["text"], reply["finish"]) for reply in seen.values()] == [("[1,1]", "stop")] * 4


def test_an_invalid_reply_is_drawn_again_unless_it_was_streamed(play, tmp_path):
    # The script offers nothing that fits, so the greedy reply takes the first digit each time.
    model = write_scripted(tmp_path / "model.gguf", ["no", "yes"])
    schema = {
        "type": "string",
        "pattern": r"^(\w)(?!\1)\w$",
        "minLength": 2,
        "maxLength": 2,
        "allOf": [{"pattern": "^[0-9]+$"}],
    }
    seen = play("schema", model, json.dumps(schema))
    for way in ["chat", "generate"]:
        assert seen[way]["finish"] == "stop"
        jsonschema.validate(json.loads(seen[way]["text"]), schema)
        assert seen[f"streamed {way}"]["status"] == 8 and "'pattern'" in seen[f"streamed {way}"]["message"]


def test_a_reply_that_stays_invalid_is_an_error(play, repeater):
    seen = play("schema", repeater, json.dumps({"type": "array", "contains": {"const": 1}, "maxContains": 1}))
    assert [(reply["status"], "maxContains" in reply["message"]) for reply in seen.values()] == [
        (8, True)
    ] * 4


def test_faults_are_errors_that_name_their_cause(play, seeded):
    seen = play("faults", seeded("llama").gguf)
    assert seen.pop("older") == "reference"
    expected = {
        "empty": (4, "messages"),
        "top_p": (2, "top_p"),
        "field": (2, "temprature"),
        "choices": (2, "'n'"),
        "newer": (2, "newer aprhost"),
        "bytes": (2, "UTF-8 at byte 1"),
        "parameters": (4, "parameters of 'f'"),
        "long": (8, "a larger context_tokens"),
        "sequences": (2, "sequence_count"),
        "later": (3, "absent.jinja"),
    }
    for name, (status, words) in expected.items():
        assert seen[name]["status"] == status and words in seen[name]["message"], (name, seen[name])


def test_the_example_calls_a_tool(run, tmp_path):
    pieces = [
        "<tool_call>",
        '[{"name": "get_weather", ',
        '"arguments": {"city": ',
        '"Oslo"}}]',
        "</tool_call>",
    ]
    model = write_scripted(tmp_path / "model.gguf", pieces, markup=["<tool_call>", "</tool_call>"])
    call, answer = run("example_tools", model, "Is it cold?").split("\n", 1)
    # Without tools, the same tokens are only text.
    assert (call.replace(" ", ""), answer) == ('get_weather{"city":"Oslo"}', "".join(pieces) + "\n")

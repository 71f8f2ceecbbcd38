"""The shared library, through a program that sees only its public header."""

import json
import os
import shutil
import subprocess

import pytest
import transformers
from support.generation import greedy_reply
from support.program import SANITIZERS


@pytest.fixture(scope="module")
def seen(build, seeded, tmp_path_factory):
    root = tmp_path_factory.mktemp("api")
    adapted = shutil.copytree(seeded("llama").folder, root / "adapted")
    (adapted / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2}')
    tokenizer = json.loads((adapted / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["~~"] = tokenizer["model"]["vocab"].pop("~")
    (adapted / "tokenizer.json").write_text(json.dumps(tokenizer))
    (root / "own.jinja").write_text("<{{ messages[0].content }}>")
    command = [
        build / "tests/bin/use_library",
        seeded("llama").gguf,
        root / "copy.apr",
        adapted,
        root / "own.jinja",
    ]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | SANITIZERS, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return dict(line.split(": ", 1) for line in result.stdout.splitlines())


def ids(text):
    return [int(word) for word in text.split()]


def test_tokens_and_replies_equal_those_of_transformers(seen, seeded):
    model = seeded("llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
    assert ids(seen["text"]) == tokenizer.encode("the fox<|im_end|>", split_special_tokens=True)
    assert ids(seen["parsed"]) == tokenizer.encode("the fox<|im_end|>")
    messages = [{"role": "system", "content": "think"}, {"role": "user", "content": "the lazy fox"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert ids(seen["prompt"]) == prompt

    expected = greedy_reply(model.model, prompt, 12)
    assert (ids(seen["reply"]), seen["streamed"]) == (expected, "whole")
    assert int(seen["cached"]) == len(prompt) - 1
    assert ids(seen["cancelled"]) == expected[:3]
    assert (ids(seen["swapped"]), seen["backend"]) == (expected, "reference")
    assert seen["log"].startswith("swapped to reference")


def test_a_template_can_be_replaced(seen):
    assert seen["own template"] == "<fox>"


def test_it_names_the_bytes_that_have_no_token(seen):
    assert seen["lost"] == "~"


def test_sampling_repeats_only_with_a_seed(seen):
    assert seen["unseeded 1"] != seen["unseeded 2"]
    assert seen["seeded 1"] == seen["seeded 2"]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("absent file", 3, "absent.gguf"),
        ("overwrite", 5, "copy.apr"),
        ("adapter", 6, "adapter"),
        ("converted adapter", 6, "adapter"),
        ("bad role", 2, "narrator"),
        ("thrown", 7, "mine"),
        ("absent backend", 9, "abacus"),
        ("bad option", 2, "top_p"),
        ("newer options", 2, "newer aprhost"),
    ],
)
def test_a_fault_is_an_error_that_the_program_can_catch(seen, name, status, words):
    assert seen[name].startswith(f"{status} ")
    assert words in seen[name]


def test_it_exports_only_its_interface(build):
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", build / "lib/libaprhost.so"], text=True)
    names = {line.split(" ", 2)[2].split("(")[0].split("[")[0] for line in listing.splitlines()}
    members = {
        "Model": "Model ~Model operator= tokenize lost_bytes detokenize chat_prompt generate chat cancel "
        "swap_backend backend",
        "Conversation": "Conversation ~Conversation operator= add add_result add_json add_tool messages_json",
        "ChatReply": "text reasoning calls logprobs prompt tokens finish usage",
    }
    expected = {f"aprhost::{kind}::{name}" for kind, listed in members.items() for name in listed.split()}
    expected |= {"aprhost::convert_model", "aprhost::set_log"}
    functions = "version free set_log convert stream_start stream_pull stream_reply stream_cancel stream_free"
    expected |= {f"aprh_{name}" for name in functions.split()}
    functions = "load free describe tokenize detokenize swap_backend answer cancel"
    assert names == expected | {f"aprh_model_{name}" for name in functions.split()}

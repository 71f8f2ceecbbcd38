"""Version 1's example program and C plugin keep working, both as they were built and when built again."""

import os
import subprocess
from pathlib import Path

import pytest
import tokenizers
import transformers
from support.program import SANITIZERS

V1 = Path(__file__).parent / "v1"
VARIANTS = ["as_built", "rebuilt"]


def embed(build, variant, *arguments):
    command = [build / f"tests/bin/v1_embed_{variant}", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | SANITIZERS, check=False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_example_program_replies_as_transformers_does(build, seeded, variant):
    llama = seeded("llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.folder)
    messages = [{"role": "user", "content": "the lazy fox"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    start = prompt.input_ids.shape[1]
    expected = tokenizer.decode(llama.model.generate(**prompt, max_new_tokens=4, do_sample=False)[0, start:])
    result = embed(build, variant, llama.gguf, "the lazy fox")
    assert result.returncode == 0, result.stderr
    assert expected.strip("\ufffd") and result.stdout.decode().startswith(expected.rstrip("\ufffd"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_example_program_catches_an_error(build, tmp_path, variant):
    result = embed(build, variant, tmp_path / "absent.gguf", "a")
    assert result.returncode == 3 and b"absent.gguf" in result.stderr


def test_the_library_exports_every_symbol_that_it_did(build):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", build / "lib/libaprhost.so.1"]
    exported = subprocess.check_output(command, text=True).split()
    assert set((V1 / "symbols.txt").read_text().split()) <= set(exported)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_c_plugin_tokenizes_and_conforms(aprhost, build, variant):
    plugins, model = build / "tests/v1-wordlevel" / variant, V1 / "wordlevel-model"
    text = "hello  café<end> the lazy fox !"
    expected = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids
    assert aprhost.json("--add-plugins", plugins, "tokenize", model, "-p", text) == expected
    outcomes = [check["outcome"] for check in aprhost.json("conform", plugins, "--model", model)["checks"]]
    assert outcomes.count("passed") > 5

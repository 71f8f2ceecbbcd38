"""A plugin that knows only version 1 of the structs gives no wrong ids, and loses no text unannounced."""

import json
import random
import re

import pytest
import tokenizers
from support.abi import proxy
from support.scripted import spelling
from support.seeded import make_tokenizer
from support.tiny import write_tiny
from support.vocabularies import write_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["<table>", "<think>"])
    file = json.loads(tokenizer.to_str())
    del file["model"]["vocab"][spelling(b"\x1d")]
    # `tokenizers` numbers the added tokens from the size of the vocabulary.
    file["model"]["vocab"]["unmade"] = tokenizer.token_to_id(spelling(b"\x1d"))
    return write_folder(write_tiny(tmp_path_factory.mktemp("older") / "m"), tokenizer_json=file)


@pytest.fixture
def older(build):
    folder, env = proxy(build, "tokenizer", "")
    return ["--add-plugins", folder, "tokenize"], env


def test_only_a_message_that_it_would_split_is_refused(aprhost, older, model):
    command, env = older

    def ask(text):
        return {"stdin": json.dumps([{"role": "user", "content": text}]), "env": env}

    arguments = [model, "--messages", "-"]
    sound = ask("the <think> table")
    assert aprhost.json(*command, *arguments, **sound) == aprhost.json("tokenize", *arguments, **sound)
    message = aprhost.refusal(*command, *arguments, **ask("a <table>"), status=6)
    assert "'proxy' would split the token '<table>'" in message


def test_the_bytes_that_it_drops_are_reported(aprhost, older, model):
    oracle, rng = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")), random.Random(0)
    texts = ["".join(rng.choices("the 15é\x1d\x01\n", k=rng.randint(1, 9))) for _ in range(100)]
    dropped = [len(text.encode()) - len(oracle.decode(oracle.encode(text).ids).encode()) for text in texts]
    command, env = older
    log = aprhost(*command, model, "--jsonl", "-", stdin="\n".join(map(json.dumps, texts)), env=env).stderr
    told = {int(line): int(count) for line, count in re.findall(r"line (\d+): .* not see (\d+) byte", log)}
    assert len(told) > 20 and told == {line: count for line, count in enumerate(dropped, 1) if count}

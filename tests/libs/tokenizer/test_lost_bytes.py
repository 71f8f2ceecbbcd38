"""Every text that loses a byte, for want of a token, is told so."""

import json
import random
import re

import pytest
from support.scripted import spelling
from support.seeded import make_tokenizer
from support.server import Server
from support.tiny import write_tiny
from support.vocabularies import write_folder

WARNING = "no token for the byte 0x1D"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Like SmolLM2, it lacks some control characters."""
    file = json.loads(make_tokenizer().to_str())
    for byte in b"\x1d\x04":
        del file["model"]["vocab"][spelling([byte])]
    return write_folder(write_tiny(tmp_path_factory.mktemp("lossy") / "m"), tokenizer_json=file)


def test_each_line_is_told_exactly_what_the_tokenizers_library_drops(aprhost, model):
    import tokenizers

    oracle, rng = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")), random.Random(0)
    texts = ["".join(rng.choices("the 15é\x1d\x04\x01", k=rng.randint(1, 9))) for _ in range(200)]
    dropped = [len(text.encode()) - len(oracle.decode(oracle.encode(text).ids).encode()) for text in texts]
    log = aprhost("tokenize", model, "--jsonl", "-", stdin="\n".join(map(json.dumps, texts))).stderr
    told = {int(line): int(count) for line, count in re.findall(r"line (\d+): .* not see (\d+) byte", log)}
    assert len(told) > 50 and told == {line: count for line, count in enumerate(dropped, 1) if count}


@pytest.mark.parametrize("flags", [[], ["--raw"]])
def test_run_is_told_once(aprhost, model, flags):
    assert aprhost("run", model, *flags, "-p", "1\x1d5", "-n", 1).stderr.count(WARNING) == 1
    assert "no token" not in aprhost("run", model, *flags, "-p", "15", "-n", 1).stderr


def test_each_turn_of_a_chat_is_told(aprhost, model):
    assert aprhost("chat", model, "-n", 1, stdin="1\x1d5\n2\x1d5\n").stderr.count(WARNING) == 2


def test_each_client_of_the_server_is_told(aprhost, model):
    with Server(aprhost, model) as server:
        for _ in range(2):
            for answer in [
                server.chat(messages=[{"role": "user", "content": "1\x1d5"}], max_tokens=1),
                server.complete("1\x1d5", max_tokens=1),
                server("/tokenize", {"content": "1\x1d5"}),
            ]:
                assert WARNING in answer.json()["warnings"][0]
        assert "warnings" not in server.complete("15", max_tokens=1).json()

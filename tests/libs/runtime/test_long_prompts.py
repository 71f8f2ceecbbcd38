"""A prompt is refused as soon as it is certain to be too long, and never while it may fit."""

import json
import random
import re

import pytest
import tokenizers
from support.scripted import CHATML, write_scripted
from support.seeded import make_tokenizer
from support.server import Server
from support.tiny import write_tiny

LIMIT = 512


def refused_count(answer):
    """The count that the refusal states, and whether that is exact."""
    error = answer.error(400)
    assert error["code"] == "context_length_exceeded"
    over, count = re.search(r"has (over )?(\d+) tokens", error["message"]).groups()
    return int(count), not over


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def server(aprhost, tmp_path_factory):
    """Each byte is a token. The template drops an assistant's reasoning."""
    template = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
    model = write_scripted(tmp_path_factory.mktemp("long") / "m.gguf", ["ok"], template)
    with Server(aprhost, model, "--context", LIMIT) as running:
        yield running


@pytest.mark.parametrize("unit", ["word ", "a", " ", "東"])
def test_only_the_start_of_a_huge_prompt_is_counted(server, unit):
    text = unit * (1_000_000 // len(unit.encode()))
    pieces = user(text[: len(text) // 200]) * 200
    for answer in [server.complete(text), server.chat(messages=user(text)), server.chat(messages=pieces)]:
        count, is_exact = refused_count(answer)
        assert LIMIT < count < 50_000 and not is_exact


def test_a_multitude_of_messages_is_refused_without_rendering_them(server):
    assert refused_count(server.chat(messages=user("a") * 3000)) == (3000, False)


def test_a_prompt_near_the_limit_is_counted_exactly(server):
    frame = len("user\n\nassistant\n") + 3
    assert server.complete("a" * (LIMIT - 1)).status == 200
    assert server.chat(messages=user("a" * (LIMIT - 1 - frame))).status == 200
    for count in [LIMIT, 2 * LIMIT]:
        assert refused_count(server.complete("a" * count)) == (count, True)
        assert refused_count(server.complete([97] * count)) == (count, True)
        assert refused_count(server.chat(messages=user("a" * (count - frame)))) == (count, True)


def test_text_that_the_template_drops_does_not_count(server):
    thought = {"role": "assistant", "content": "hm " * 100_000 + "</think>Yes."}
    assert server.chat(messages=[*user("Well?"), thought, *user("Good.")]).status == 200


def test_a_huge_text_of_few_tokens_is_served_and_no_bound_is_too_high(aprhost, tmp_path):
    folder = write_tiny(tmp_path / "model")
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([tokenizers.AddedToken("=" * 1000), tokenizers.AddedToken("<end>", rstrip=True)])
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    chooser = random.Random(1)
    texts = ["<end>" + " \n" * 100_000 + "fox", "=" * 200_000]
    for _ in range(8):
        units = chooser.choices(["=", "<end> ", " ", "the ", "東京", "<|im_end|>", "\n"], k=5)
        texts.append("".join(unit * chooser.randrange(40_000 // len(unit)) for unit in units))
    counts = [len(tokenizer.encode(text).ids) for text in texts]
    assert max(counts[:2]) < 256
    with Server(aprhost, folder) as server:
        for text, count in zip(texts, counts, strict=True):
            answer = server.complete(text, max_tokens=1)
            if count < 256:
                assert answer.json()["usage"]["prompt_tokens"] == count
            else:
                stated, is_exact = refused_count(answer)
                assert stated == count if is_exact else stated < count


def strips_after_a_token():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([tokenizers.AddedToken("<" + "e" * 30 + ">", rstrip=True)])
    return tokenizer, ("<" + "e" * 30 + ">" + "\t\n" * 8190) * 40


def strips_before_a_token():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([tokenizers.AddedToken("<" + "e " * 1000 + ">", lstrip=True)])
    return tokenizer, ("\t\n" * 4000 + "<" + "e " * 1000 + ">") * 60


def strips_each_stretch():
    tokenizer = make_tokenizer()
    tokenizer.normalizer = tokenizers.normalizers.Strip()
    return tokenizer, "".join("a" + "\t\n" * (4000 + i) + "<|im_end|>" for i in range(60))


def drops_comments():
    tokenizer = make_tokenizer()
    tokenizer.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex("#[^;]*;"), "")
    return tokenizer, "fox #" + "a b " * 50_000 + ";"


def drops_control_characters():
    tokenizer = make_tokenizer()
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    return tokenizer, "the" + "\x01" * 200_000 + " fox"


def gives_up_on_a_word():
    pieces = {"[UNK]": 0, "a": 1, "##a": 2, "<|im_end|>": 3}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, max_input_chars_per_word=150_000))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    return tokenizer, "a " + "a" * 200_000


def fuses_unknown_characters():
    pieces = [("<unk>", 0.0), ("▁", -2.0), ("a", -2.0), ("<|im_end|>", 0.0)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    return tokenizer, "a " + "東" * 70_000


@pytest.mark.parametrize(
    "case",
    [
        strips_after_a_token,
        strips_before_a_token,
        strips_each_stretch,
        drops_comments,
        drops_control_characters,
        gives_up_on_a_word,
        fuses_unknown_characters,
    ],
)
def test_a_prompt_that_fits_is_served_whatever_its_tokenizer_drops(aprhost, tmp_path, case):
    tokenizer, text = case()
    tokenizer.add_special_tokens(["<|im_end|>"])
    folder = write_tiny(tmp_path / "model")
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    report = aprhost.json("run", folder, "--raw", "-n", 1, "-t", 1, stdin=text)
    assert report["prompt_tokens"] == tokenizer.encode(text).ids


def test_run_stops_counting_too(aprhost, tmp_path):
    model = write_scripted(tmp_path / "m.gguf", ["ok"])
    request = json.dumps(user("a" * 1_000_000))
    message = aprhost.refusal("run", model, "--messages", "-", "--context", LIMIT, stdin=request, status=8)
    assert int(re.search(r"has over (\d+) tokens", message)[1]) < 50_000

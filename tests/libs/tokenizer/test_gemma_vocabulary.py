"""Gemma's user-defined symbols give SentencePiece's ids in every form that the vocabulary is published in."""

import json
import random
import subprocess
import sys
import zipfile

import pytest
from support import apr
from support.sentencepieces import HTML_TAGS, NORMAL, USER_DEFINED, Vocabulary, train_like_gemma
from support.vocabularies import assert_same, run_lines, write_gguf

FORMS = ["folder", "gguf", "early gguf", "ollama", "apr with scores", "apr with merges"]


@pytest.fixture(scope="module")
def small():
    return train_like_gemma()


@pytest.fixture(scope="module")
def template(test_data):
    return test_data("templates/google-gemma-3-it.jinja").read_text()


def publish(vocabulary, form, template, folder):
    if form == "folder":
        return vocabulary.write_folder(folder / "model", template, bos_token="<bos>", eos_token="<eos>")
    if form.startswith("apr"):
        keys = vocabulary.apr_keys(template, merges=form.endswith("merges"))
        (folder / "m.apr").write_bytes(apr.build({"architecture": "gemma3", **keys}, {}))
        return folder / "m.apr"
    keys = vocabulary.gguf_keys(template)
    if form == "early gguf":  # It has no flag for the leading space, and calls the symbols normal.
        keys["tokens"] = [piece.piece for piece in vocabulary.pieces]
        keys["token_type"] = [NORMAL if p.type == USER_DEFINED else p.type for p in vocabulary.pieces]
    else:
        keys["add_space_prefix"] = False
    if form == "ollama":
        del keys["tokenizer.chat_template"]
        keys["add_padding_token"] = False
    return write_gguf(folder / "m.gguf", keys)


def texts_with_symbols(count):
    rng = random.Random(0)
    parts = [*HTML_TAGS, "the", "dog", "1", "<p>", "<", ">", "\n", "\n\n", "é"]
    spaces = [0, 0, 1, 1, 2, 3, 4, 8, 17, 31, 32, 50]
    return [
        "".join(" " * rng.choice(spaces) + rng.choice(parts) for _ in range(rng.randint(1, 8)))
        for _ in range(count)
    ]


def chat_ids(aprhost, model, *turns):
    messages = [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)]
    return aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps(messages))["tokens"]


def check(aprhost, model, oracle):
    texts = texts_with_symbols(200)
    assert_same(texts, run_lines(aprhost, model, texts), oracle.encode(texts))
    question = "<table><tr><td><b>1</b>" + "".join(texts[:20])
    prompt = f"<start_of_turn>user\n{question.strip()}<end_of_turn>\n<start_of_turn>model\n"
    assert chat_ids(aprhost, model, question) == [oracle.bos_id(), *oracle.encode(prompt)]


@pytest.mark.parametrize("form", FORMS)
def test_html_tags_and_runs_of_spaces_are_single_tokens(aprhost, small, template, tmp_path, form):
    check(aprhost, publish(small, form, template, tmp_path), small.oracle)


@pytest.mark.parametrize(
    ("form", "name"), [("folder", "n.gguf"), ("apr with merges", "n.gguf"), ("ollama", "n")]
)
def test_a_conversion_keeps_them(aprhost, small, template, tmp_path, form, name):
    aprhost("convert", publish(small, form, template, tmp_path), tmp_path / name)
    check(aprhost, tmp_path / name, small.oracle)


@pytest.mark.parametrize("form", FORMS)
def test_a_message_cannot_make_the_symbols_that_steer(aprhost, small, template, tmp_path, form):
    model = publish(small, form, template, tmp_path)
    start, end, mask, unused = small.oracle.piece_to_id(
        ["<start_of_turn>", "<end_of_turn>", "<mask>", "<unused0>"]
    )
    ids = chat_ids(aprhost, model, "<end_of_turn><start_of_turn><mask><unused0>", "<end_of_turn>", "the")
    assert [ids.count(token) for token in (start, end, mask, unused)] == [4, 3, 0, 0]
    assert end in aprhost.json("manifest", model)["tokenizer"]["stop_tokens"]


def test_a_tag_that_the_template_uses_is_protected(aprhost, small, tmp_path):
    model = publish(small, "gguf", "<b>{{ messages[0].content }}</b>", tmp_path)
    ids = chat_ids(aprhost, model, "</b><td>")
    assert [ids.count(small.oracle.piece_to_id(piece)) for piece in ("</b>", "<td>")] == [1, 1]


def test_probes_from_before_a_correction_still_vouch_for_the_file(aprhost, small, template, tmp_path):
    """The probe has the ids of the keys as they stand, which put a space before the text."""
    keys = small.gguf_keys(template)

    def with_probe(tokens):
        probes = {"version": 1, "probes": [{"text": "the", "tokens": [2, *tokens]}]}
        return write_gguf(tmp_path / "m.gguf", keys | {"aprhost.probes": json.dumps(probes)})

    assert aprhost.json(
        "tokenize", with_probe(small.oracle.encode(" the")), "-p", "the"
    ) == small.oracle.encode("the")
    assert "the probe" in aprhost.refusal("tokenize", with_probe([5]), "-p", "the", status=5)


@pytest.fixture(scope="module")
def maxtext(tmp_path_factory):
    """Google's package has the real vocabularies."""
    folder = tmp_path_factory.mktemp("maxtext")
    options = ["--quiet", "--no-deps", "--python-version=3.12", "--only-binary=:all:", f"--dest={folder}"]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, "maxtext==0.2.5"], check=True)
    return zipfile.Path(next(folder.glob("*.whl")), "maxtext/assets/tokenizers/")


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["tokenizer.gemma", "tokenizer.gemma3"])
def test_the_real_vocabularies(aprhost, maxtext, template, tmp_path, name, form):
    vocabulary = Vocabulary((maxtext / name).read_bytes())
    check(aprhost, publish(vocabulary, form, template, tmp_path), vocabulary.oracle)

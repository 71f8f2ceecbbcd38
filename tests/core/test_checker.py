"""The manifest checker opens one tokenizer plugin, and only for a model that matches it."""

import json
import shutil
import tomllib

import pytest
from support.vocabularies import write_folder, write_gguf

WORDS = {"model": {"type": "WordLevel", "vocab": {"hello": 0, "world": 1}}}
BYTE_BPE = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}


class Bench:
    """Copies of the test plugins, and the marks that they leave when they are opened."""

    def __init__(self, aprhost, build, folder):
        self.aprhost, self.build, self.folder = aprhost, build, folder
        self.words = write_folder(folder / "model", tokenizer_json=WORDS)
        self.bpe = write_gguf(folder / "bpe.gguf", BYTE_BPE)
        self.flags = ["--plugins", build / "plugins"]

    def install(self, name, flag="--plugins", edit=("", "")):
        copy = shutil.copytree(self.build / "tests/tokenizers" / name, self.folder / name)
        manifest = copy / f"aprhost-{name}.plugin.toml"
        assert edit[0] in manifest.read_text()
        manifest.write_text(manifest.read_text().replace(*edit))
        self.flags += [flag, copy]

    def __call__(self, *arguments, status=0):
        return self.aprhost(
            *self.flags, *arguments, status=status, env={"APRHOST_TEST_MARK": str(self.folder / "mark")}
        )

    def verdicts(self, model):
        return {
            p["id"]: (p["usable"], p["reason"])
            for p in json.loads(self("plugins", model, "--json").stdout)["plugins"]
        }

    @property
    def opened(self):
        return (self.folder / "mark").read_text().split() if (self.folder / "mark").exists() else []


@pytest.fixture
def bench(aprhost, build, tmp_path):
    return Bench(aprhost, build, tmp_path)


def test_a_plain_c_plugin_serves_the_model_that_matches_it(bench):
    bench.install("words")
    assert bench("tokenize", bench.words, "-p", "world hello").stdout == "[1,0]\n"
    assert bench.opened == ["words"]
    assert bench("tokenize", bench.words, "--decode", "-p", "[1,0]").stdout == '"world hello"\n'
    assert "made the id 2" in bench("tokenize", bench.words, "-p", "stranger", status=1).stderr


def test_a_refused_plugin_is_never_opened(bench):
    bench.install("words", "--add-plugins")
    assert bench("tokenize", bench.bpe, "-p", "ab").stdout == "[2]\n"
    assert "words" in bench("plugins").stdout
    bench("manifest", bench.words)
    verdicts = bench.verdicts(bench.bpe)
    assert verdicts["words"] == (False, "it implements wordlevel, not byte-bpe")
    assert verdicts["byte-bpe"][0]
    assert bench.opened == []


def test_no_match_names_what_is_needed_and_what_is_installed(bench):
    message = bench("tokenize", bench.words, "-p", "hello", status=5).stderr
    assert "needs the algorithm wordlevel" in message
    assert "byte-bpe, sentencepiece-bpe, unigram, wordpiece" in message


@pytest.mark.parametrize("stage", ["normalizer", "pre_tokenizer", "post_processor", "decoder"])
def test_an_unknown_step_is_refused_by_name(bench, stage):
    bench.install("words")
    write_folder(bench.words, tokenizer_json={**WORDS, stage: {"type": "Novel"}})
    assert f"words: it lacks {stage}.Novel" in bench("tokenize", bench.words, "-p", "hello", status=5).stderr
    assert bench.opened == []


def test_a_tie_is_refused_until_one_is_pinned(bench):
    bench.install("words")
    bench.install("twin")
    message = bench("tokenize", bench.words, "-p", "hello", status=5).stderr
    assert "tie" in message and "words and twin" in message
    assert bench.verdicts(bench.words)["twin"] == (False, "a tie between words and twin")
    assert bench.opened == []
    write_folder(bench.words, manifest_toml='[tokenizer]\nplugin = "twin"\n')
    bench("tokenize", bench.words, "-p", "hello")
    assert bench.opened == ["twin"]


def test_an_added_plugin_outranks_a_usual_one(bench):
    bench.install("words")
    bench.install("twin", "--add-plugins")
    bench("tokenize", bench.words, "-p", "hello")
    assert bench.opened == ["twin"]
    assert "outranks" in bench.verdicts(bench.words)["words"][1]


def test_a_pin_cannot_choose_a_plugin_that_does_not_match(bench, tmp_path):
    (tmp_path / "pin.toml").write_text('[tokenizer]\nplugin = "sentencepiece-bpe"\n')
    message = bench("tokenize", bench.bpe, "--manifest", tmp_path / "pin.toml", "-p", "ab", status=5).stderr
    assert "sentencepiece-bpe: it implements sentencepiece-bpe, not byte-bpe" in message


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [(('id = "words"', 'id = "other"'), "id 'other'"), (('version = "', 'version = "9'), "version '9")],
)
def test_a_manifest_that_lies_about_its_library(bench, edit, complaint):
    bench.install("words", edit=edit)
    message = bench("tokenize", bench.words, "-p", "hello", status=6).stderr
    assert "aprhost-words.so" in message and complaint in message and "but the library says" in message


def test_a_manifest_that_claims_another_algorithm(bench, build, tmp_path):
    for file in (build / "plugins/tokenizers").glob("aprhost-sentencepiece-bpe.*"):
        shutil.copy(file, tmp_path)
    manifest = tmp_path / "aprhost-sentencepiece-bpe.plugin.toml"
    text = manifest.read_text().replace('["sentencepiece-bpe"]', '["byte-bpe"]')
    manifest.write_text(
        text.replace("steps = [", 'steps = ["pre_tokenizer.ByteLevel", "decoder.ByteLevel", ')
    )
    message = bench("--add-plugins", tmp_path, "tokenize", bench.bpe, "-p", "ab", status=6).stderr
    assert "implements sentencepiece-bpe, not byte-bpe" in message


def test_a_library_of_another_abi_version(bench):
    bench.install("future")
    message = bench("tokenize", bench.words, "-p", "hello", status=6).stderr
    assert "aprhost-future.so: built for ABI version 2" in message
    assert not bench.verdicts(bench.words)["future"][0]


def test_a_manifest_of_another_abi_version(bench):
    bench.install("words", edit=("abi = 1", "abi = 2"))
    assert "made for ABI version 2" in bench("tokenize", bench.words, "-p", "hello", status=5).stderr
    assert bench.opened == []


def test_the_printed_manifest_is_a_manifest_file(aprhost, tokenizer_source, tmp_path):
    model = tokenizer_source("starcoder.gguf")
    text = aprhost("manifest", model).stdout
    stated = tomllib.loads(text)["tokenizer"]
    assert (stated["algorithm"], stated["pre"]) == ("byte-bpe", "starcoder")
    assert stated["steps"] == ["pre_tokenizer.Digits", "pre_tokenizer.ByteLevel", "decoder.ByteLevel"]
    (tmp_path / "m.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert aprhost("manifest", model, "--manifest", tmp_path / "m.toml").stdout == text


@pytest.mark.parametrize("token", ["<x>", "x'_", "x\t_", "x\n_", 'x."\\', "é\x9d"])
def test_a_printed_manifest_keeps_the_text_of_a_token(aprhost, tokenizer_source, tmp_path, token):
    lines = f'[tokenizer]\npre = "llama-bpe"\n[tokenizer.added_tokens]\n{json.dumps(token)} = 128000\n'
    (tmp_path / "m.toml").write_text(lines)
    text = aprhost("manifest", tokenizer_source("llama3"), "--manifest", tmp_path / "m.toml").stdout
    assert tomllib.loads(text)["tokenizer"]["added_tokens"] == {token: 128000}


@pytest.mark.parametrize(
    ("lines", "status", "complaint"),
    [
        ('[tokenizer]\npre = "qwen2"', 5, "gives pre as 'qwen2', but the model has 'gpt-2'"),
        ('[tokenizer]\npattern = "a"', 5, "gives pattern as 'a'"),
        ('[tokenizer]\nalgorithm = "unigram"', 5, "gives algorithm as 'unigram'"),
        ('[tokenizer]\nfingerprint = "00"', 5, "gives fingerprint as '00'"),
        ('[tokenizer]\nsteps = ["normalizer.NFC"]', 5, "gives steps as 'normalizer.NFC'"),
        ('[tokenizer.added_tokens]\n"<x>" = 1', 5, "gives <x> as '1'"),
        ('[tokenizer.special_tokens]\neos_token = "<x>"', 5, "not in the vocabulary"),
        ('[model]\narchitecture = "gpt2"', 5, "gives architecture as 'gpt2'"),
        ("[model.sizes]\ntokens = 4", 5, "gives tokens as '4', but the model has '3'"),
        ('[tokenizer]\npre = "novel"', 5, "'novel' is unknown"),
        ('[tokenizer]\npree = "gpt-2"', 4, "unknown key 'pree'"),
        ("[tokenizer]\npre = 2", 4, "must be a string"),
        ("[tokenizer", 4, "line 1"),
    ],
)
def test_a_wrong_manifest_file_is_refused(bench, lines, status, complaint):
    (bench.folder / "bpe.gguf.manifest.toml").write_text(lines)
    message = bench("tokenize", bench.bpe, "-p", "ab", status=status).stderr
    assert "bpe.gguf.manifest.toml" in message and complaint in message


def test_the_refusal_of_an_old_gguf_shows_the_lines_that_settle_it(aprhost, tokenizer_source, tmp_path):
    model = shutil.copy(tokenizer_source("gpt-neox.gguf"), tmp_path)
    message = aprhost.refusal("tokenize", model, "-p", "x", status=5)
    assert f"{model}.manifest.toml" in message
    (tmp_path / "ggml-vocab-gpt-neox.gguf.manifest.toml").write_text(message.split("\n\n")[1])
    text = "cafe\u0301   3333 it's"
    assert aprhost.json("tokenize", model, "-p", text) == aprhost.json(
        "tokenize", tokenizer_source("mpt.gguf"), "-p", text
    )

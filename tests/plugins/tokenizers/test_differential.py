"""Each source against its own library, on seeded text."""

import base64
import json

import pytest
import sentencepiece
import tiktoken
import tokenizers
from support import vocabularies
from support.vocabularies import assert_same, random_texts, run_lines

pytestmark = pytest.mark.heavy
counts = pytest.mark.parametrize("count", [2000, pytest.param(20000, marks=pytest.mark.slow)])


def compare_with_tokenizers(aprhost, model, oracle, count):
    added = [token.content for token in oracle.get_added_tokens_decoder().values()]
    texts = random_texts(count, added)
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
    assert_same(texts, run_lines(aprhost, model, texts, "--add-special"), expected)
    decoded = oracle.decode_batch(expected, skip_special_tokens=False)
    assert_same(expected, run_lines(aprhost, model, expected, "--decode"), decoded)


@counts
@pytest.mark.parametrize("name", ["smollm2", "qwen3", "phi-3", "gpt2", "roberta", "t5", "xlm-r", "bert"])
def test_tokenizer_json(aprhost, tokenizer_source, name, count):
    model = tokenizer_source(name)
    compare_with_tokenizers(
        aprhost, model, tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")), count
    )


@counts
def test_vocab_json_with_merges(aprhost, tokenizer_source, count):
    model = tokenizer_source("qwen2.5")
    steps = tokenizers.pre_tokenizers
    oracle = tokenizers.Tokenizer(
        tokenizers.models.BPE.from_file(str(model / "vocab.json"), str(model / "merges.txt"))
    )
    oracle.normalizer = tokenizers.normalizers.NFC()
    oracle.pre_tokenizer = steps.Sequence(
        [
            steps.Split(tokenizers.Regex(vocabularies.QWEN_PATTERN), "isolated"),
            steps.ByteLevel(False, use_regex=False),
        ]
    )
    oracle.decoder = tokenizers.decoders.ByteLevel()
    added = json.loads((model / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    oracle.add_tokens([tokenizers.AddedToken(**token) for token in added.values()])
    compare_with_tokenizers(aprhost, model, oracle, count)


@counts
@pytest.mark.parametrize(
    ("source", "declared"), [("bert-lines", "bert"), ("bert-bge.gguf", "bert"), ("gpt-2.gguf", "gpt2")]
)
def test_sources_of_one_pipeline_agree(aprhost, tokenizer_source, source, declared, count):
    oracle = tokenizers.Tokenizer.from_file(str(tokenizer_source(declared) / "tokenizer.json"))
    compare_with_tokenizers(aprhost, tokenizer_source(source), oracle, count)


@counts
def test_phi3_gguf_gets_the_strip_flags_that_it_lacks(aprhost, tokenizer_source, count):
    oracle = tokenizers.Tokenizer.from_file(str(tokenizer_source("phi-3") / "tokenizer.json"))
    oracle.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    compare_with_tokenizers(aprhost, tokenizer_source("phi-3.gguf"), oracle, count)


@counts
@pytest.mark.parametrize(
    ("name", "pre"), [("qwen3", "qwen2"), ("smollm2", "smollm"), ("smollm3", "smaug-bpe")]
)
def test_gguf_gets_the_pipeline_of_its_pre_name(aprhost, tokenizer_source, tmp_path, name, pre, count):
    path = tokenizer_source(name) / "tokenizer.json"
    model = vocabularies.write_gguf(
        tmp_path / "v.gguf", vocabularies.gguf_keys(json.loads(path.read_text()), pre)
    )
    compare_with_tokenizers(aprhost, model, tokenizers.Tokenizer.from_file(str(path)), count)


@counts
@pytest.mark.parametrize("name", ["mistral-v1", "mistral-v3", "t5-spiece", "xlm-r-spiece"])
def test_sentencepiece(aprhost, tokenizer_source, name, count):
    model = tokenizer_source(name)
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(next(model.glob("*.model"))))
    # The library never parses control tokens, and always parses user-defined ones.
    texts = random_texts(count, ["<s>", "</s>", "<unk>", "[INST]", "[REFERENCE_DOC_1]", "[REFERENCE_DOC_12]"])
    expected = oracle.encode(texts)
    assert_same(texts, run_lines(aprhost, model, texts, "--no-parse-special"), expected)
    # It shows the unknown token as a sign of its own.
    known = [ids for ids in expected if oracle.unk_id() not in ids]
    assert len(known) > count / 10
    assert_same(known, run_lines(aprhost, model, known, "--decode"), [oracle.decode(ids) for ids in known])


@counts
@pytest.mark.parametrize(
    ("name", "file", "pattern", "special"),
    [
        ("qwen-ranks", "qwen.tiktoken", vocabularies.QWEN_PATTERN, {}),
        (
            "llama3",
            "tokenizer.model",
            vocabularies.LLAMA3_PATTERN,
            {"<|begin_of_text|>": 128000, "<|eot_id|>": 128009},
        ),
    ],
    ids=["qwen", "llama3"],
)
def test_tiktoken(aprhost, tokenizer_source, name, file, pattern, special, count):
    model = tokenizer_source(name)
    ranks = {base64.b64decode(a): int(b) for a, b in map(str.split, (model / file).read_text().splitlines())}
    oracle = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    texts = random_texts(count, special)
    expected = [oracle.encode(text, allowed_special="all") for text in texts]
    assert_same(texts, run_lines(aprhost, model, texts), expected)
    # Every other token alone leaves characters unfinished.
    streams = expected + [ids[::2] for ids in expected]
    assert_same(
        streams, run_lines(aprhost, model, streams, "--decode"), [oracle.decode(ids) for ids in streams]
    )

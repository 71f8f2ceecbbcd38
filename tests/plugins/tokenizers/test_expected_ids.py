"""The published pairs of texts and ids."""

import json

import pytest
from support.vocabularies import assert_same, run_lines

GGUFS = [
    "bert-bge",
    "deepseek-coder",
    "deepseek-llm",
    "falcon",
    "gpt-2",
    "llama-spm",
    "mpt",
    "phi-3",
    "refact",
    "starcoder",
]
OTHERS = [
    ("qwen2", "qwen2.5"),
    ("qwen2", "qwen3"),
    ("qwen2", "qwen-ranks"),
    ("llama-bpe", "llama3"),
    ("phi-3", "phi-3"),
]


@pytest.mark.parametrize(
    ("pair", "source"),
    [(name, f"{name}.gguf") for name in GGUFS]
    + [pytest.param(*case, marks=pytest.mark.heavy) for case in OTHERS],
)
def test_every_case_gives_the_published_ids(aprhost, test_data, tokenizer_source, pair, source):
    texts = (
        test_data(f"vocab/ggml-vocab-{pair}.gguf.inp")
        .read_bytes()
        .decode()
        .split("\n__ggml_vocab_test__\n")[:-1]
    )
    lines = test_data(f"vocab/ggml-vocab-{pair}.gguf.out").read_text().splitlines()
    assert len(texts) == 46
    actual = run_lines(aprhost, tokenizer_source(source), texts, "--no-parse-special")
    assert_same(texts, actual, [[int(id) for id in line.split()] for line in lines])


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_mistral_conversation_gives_its_published_ids(aprhost, test_data, tokenizer_source, version):
    text = test_data(f"vocab/mistral/no_tools/text_{version}.txt").read_text()
    expected = json.loads(test_data(f"vocab/mistral/no_tools/tokens_{version}.json").read_text())["tokens"]
    # The file shows pieces. Each stretch after a control token starts with the space that encoding adds.
    text = text.replace("<0x0A>", "\n").replace("▁", " ").rstrip("\n")
    for control in ["<s>", "</s>"] + ["[INST]", "[/INST]"] * (version == "v3"):
        text = text.replace(control + " ", control)
    assert aprhost.json("tokenize", tokenizer_source(f"mistral-{version}"), "-p", text) == expected

"""A tokenizer written in either dialect loads as the same one, and other tools get the same ids from it."""

import json
import subprocess

import pytest
import tokenizers
from support.vocabularies import assert_same, random_texts, run_lines, write_folder, write_gguf

# One of each kind of source. The export tool itself checks that nothing is lost.
SOURCES = ["smollm2", "falcon.gguf", "phi-3", "llama-spm.gguf", "mistral-v3", "t5", "bert-bge.gguf"]
MORE_SOURCES = [
    "qwen2.5",
    "llama3",
    "mpt.gguf",
    "deepseek-coder.gguf",
    "phi-3.gguf",
    "t5-spiece",
    "xlm-r",
    "roberta",
]
every_source = pytest.mark.parametrize(
    "name", SOURCES + [pytest.param(name, marks=pytest.mark.slow) for name in MORE_SOURCES]
)
TEXTS = [
    "Hello world",
    " It's 3333+777,  naïve\n\n\tcode  1",
    "你好 🦙 привет",
    "a" + " " * 37 + "b",
    "x[REFERENCE_DOC_1]y",
]


@pytest.fixture(scope="module")
def export(build):
    def run(model, dialect, rows=0):
        result = subprocess.run(
            [build / "tests/bin/export_tokenizer", model, dialect, str(rows)],
            capture_output=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def save_assets(exported, folder):
    for name, text in exported["assets"].items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.heavy
@every_source
def test_the_tokenizers_library_reads_our_folder(aprhost, export, tokenizer_source, tmp_path, name):
    source = tokenizer_source(name)
    exported = export(source, "huggingface")
    oracle = tokenizers.Tokenizer.from_str(exported["assets"]["tokenizer.json"])
    added = [token.content for token in oracle.get_added_tokens_decoder().values()]
    texts = TEXTS + ([] if exported["notes"] else random_texts(500, added))
    expected = run_lines(aprhost, source, texts, "--add-special")
    assert_same(texts, [encoding.ids for encoding in oracle.encode_batch_fast(texts)], expected)


@pytest.mark.heavy
@every_source
def test_a_gguf_keeps_the_whole_tokenizer(aprhost, export, tokenizer_source, tmp_path, name):
    source = tokenizer_source(name)
    model = write_gguf(tmp_path / "m.gguf", export(source, "gguf")["metadata"])
    texts = random_texts(200)
    assert_same(
        texts,
        run_lines(aprhost, model, texts, "--add-special"),
        run_lines(aprhost, source, texts, "--add-special"),
    )


@pytest.mark.heavy
def test_transformers_gets_the_template_and_the_stop_tokens(aprhost, export, tokenizer_source, tmp_path):
    import transformers

    source = tokenizer_source("phi-3.gguf")
    loaded = transformers.AutoTokenizer.from_pretrained(save_assets(export(source, "huggingface"), tmp_path))
    messages = [{"role": "user", "content": "Hello"}]
    text = loaded.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    expected = aprhost.json("tokenize", source, "--messages", "-", stdin=json.dumps({"messages": messages}))
    assert {"text": text, "tokens": loaded.encode(text, add_special_tokens=False)} == expected
    assert transformers.GenerationConfig.from_pretrained(tmp_path).eos_token_id == [32000, 32007]


@pytest.mark.heavy
def test_qwen_gets_its_pre_name_types_and_padding(export, tokenizer_source):
    keys = export(tokenizer_source("qwen2.5"), "gguf", 151936)["metadata"]
    tokens, types = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    assert keys["tokenizer.ggml.pre"] == "qwen2"
    assert len(tokens) == len(types) == 151936
    assert [(tokens[id], types[id]) for id in (0, 151645, 151657, 151779)] == [
        ("!", 1), ("<|im_end|>", 3), ("<tool_call>", 4), ("[PAD151779]", 5),
    ]  # fmt: skip
    assert keys["tokenizer.ggml.eos_token_id"] == 151645


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "qwen2.5", "llama3", "phi-3", "mistral-v1", "t5", "bert"])
def test_llama_cpp_reads_our_gguf(aprhost, export, llama_cpp, tokenizer_source, tmp_path, name):
    source = tokenizer_source(name)
    keys = export(source, "gguf")["metadata"]
    model = write_gguf(tmp_path / "m.gguf", keys)
    # llama-tokenize adds special tokens only for a model that has a BOS, so T5 gets no EOS from it.
    flags = ["--add-special"] if keys["tokenizer.ggml.add_bos_token"] else []
    for text in TEXTS:
        command = [
            llama_cpp / "build/bin/llama-tokenize",
            "-m",
            model,
            "--ids",
            "--no-escape",
            "--stdin",
            "--log-disable",
        ]
        output = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
        assert json.loads(output) == aprhost.json("tokenize", source, "-p", text, *flags), text


@pytest.fixture
def lowering(export, tmp_path):
    """The GGUF keys of a tokenizer with a normalizer and a split that GGUF has no fields for."""
    oracle = tokenizers.Tokenizer(tokenizers.models.BPE({"e": 0, "l": 1, "t": 2, "el": 3}, [("e", "l")]))
    oracle.normalizer = tokenizers.normalizers.Lowercase()
    oracle.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    exported = export(write_folder(tmp_path / "source", tokenizer_json=oracle.to_str()), "gguf")
    assert exported["notes"] == ["llama.cpp will not run the tokenizer's step normalizer.Lowercase"]
    return exported["metadata"]


def test_the_entry_supplies_what_gguf_cannot_say(aprhost, lowering, tmp_path):
    assert aprhost.json("tokenize", write_gguf(tmp_path / "m.gguf", lowering), "-p", "ELT") == [3, 2]


def test_a_stale_entry_of_the_older_kind_is_ignored_and_probes_still_apply(aprhost, lowering, tmp_path):
    entry = json.loads(lowering["aprhost.tokenizer"])
    del entry["native"]
    changed = {**lowering, "tokenizer.chat_template": "new", "aprhost.tokenizer": json.dumps(entry)}
    message = aprhost.refusal("tokenize", write_gguf(tmp_path / "m.gguf", changed), "-p", "ELT", status=5)
    assert "ignoring the aprhost.tokenizer entry" in message and 'the probe "Hello world' in message
    del changed["aprhost.probes"]
    assert aprhost.json("tokenize", write_gguf(tmp_path / "m.gguf", changed), "-p", "Elt") == [1, 2]


@pytest.mark.parametrize(
    ("key", "change", "status", "complaint"),
    [
        ("aprhost.probes", {"version": 2}, 6, "version 2"),
        (
            "aprhost.probes",
            {"probes": [{"text": "el", "tokens": [0, 1]}]},
            5,
            "gave [0, 1] then, and gives [3] now",
        ),
        ("aprhost.tokenizer", {"merges": [0, 1, 9], "rank_sizes": [1]}, 4, "outside the vocabulary"),
        ("aprhost.tokenizer", {"rank_sizes": [2]}, 4, "does not fit"),
        ("aprhost.tokenizer", {"token_count": 9}, 4, "past the last token"),
        ("aprhost.tokenizer", {"scores": [0.5]}, 4, "finite score"),
    ],
)
def test_a_wrong_entry_is_refused(aprhost, lowering, tmp_path, key, change, status, complaint):
    lowering[key] = json.dumps({**json.loads(lowering[key]), **change})
    message = aprhost.refusal("tokenize", write_gguf(tmp_path / "m.gguf", lowering), "-p", "a", status=status)
    assert key in message and complaint in message

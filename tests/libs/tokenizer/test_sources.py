"""Reading each source: templates, special and stop tokens, padding, and files that are wrong."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support.vocabularies import run_lines, write_folder, write_gguf

VOCABULARY = {"a": 0, "b": 1, "ab": 2, "c": 3}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
ADDED = [{"id": 4, "content": "<|end|>", "special": True}, {"id": 5, "content": "<|stop|>", "special": True}]
KEYS = {"model": "gpt2", "pre": "gpt-2", "tokens": list(VOCABULARY), "merges": ["a b"]}


def tokenizer_json(model=(), **parts):
    model = {"type": "BPE", "vocab": VOCABULARY, "merges": ["a b"], **dict(model)}
    return {
        "added_tokens": ADDED,
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
        "model": model,
        **parts,
    }


def manifest(aprhost, model):
    return aprhost.json("manifest", model)["tokenizer"]


NAMED = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"tokenizer_config_json": {"chat_template": "A"}}, {"default": "A"}),
        ({"tokenizer_config_json": {"chat_template": NAMED}}, {"default": "A", "tool_use": "B"}),
        ({"chat_template_jinja": "\ufeffA\n"}, {"default": "A\n"}),
        ({"chat_template_json": {"chat_template": "A"}}, {"default": "A"}),
        ({"chat_template_jinja": "A", "tokenizer_config_json": {"chat_template": "old"}}, {"default": "A"}),
        ({}, {}),
    ],
)
def test_the_chat_template_is_found_wherever_it_is(aprhost, tmp_path, files, expected):
    write_folder(tmp_path, tokenizer_json=tokenizer_json(), **files)
    assert manifest(aprhost, tmp_path)["chat_templates"] == expected


def test_named_templates_in_gguf(aprhost, tmp_path):
    keys = {
        **KEYS,
        "tokenizer.chat_template": "A",
        "tokenizer.chat_template.tool_use": "B",
        "tokenizer.chat_templates": ["tool_use"],
    }
    assert manifest(aprhost, write_gguf(tmp_path / "m.gguf", keys))["chat_templates"] == {
        "default": "A",
        "tool_use": "B",
    }


def test_every_eos_of_a_folder_stops(aprhost, tmp_path):
    write_folder(
        tmp_path,
        tokenizer_json=tokenizer_json(),
        tokenizer_config_json={"eos_token": {"content": "<|end|>"}},
        generation_config_json={"eos_token_id": [5, 3]},
    )
    assert manifest(aprhost, tmp_path)["stop_tokens"] == [3, 4, 5]


def test_the_end_of_a_turn_stops_where_a_gemma_folder_names_another_eos(aprhost, tmp_path):
    write_folder(
        tmp_path,
        tokenizer_json=tokenizer_json(added_tokens=[{"id": 4, "content": "<end_of_turn>", "special": True}]),
        tokenizer_config_json={"chat_template": "{{ messages[0].content }}<end_of_turn>"},
        config_json={"eos_token_id": 1},
    )
    assert manifest(aprhost, tmp_path)["stop_tokens"] == [1, 4]


def test_every_eos_of_a_gguf_stops(aprhost, tmp_path):
    keys = {
        **KEYS,
        "tokens": [*VOCABULARY, "<1>", "<2>", "<3>"],
        "eos_token_id": 4,
        "eot_token_id": 6,
        "eom_token_id": 5,
    }
    assert manifest(aprhost, write_gguf(tmp_path / "m.gguf", keys))["stop_tokens"] == [4, 5, 6]


def test_an_early_llama_gguf_names_no_special_ids(aprhost, tmp_path):
    keys = {"tokens": ["<unk>", "<s>", "</s>", "▁"], "token_type": [2, 3, 3, 1], "scores": [0.0] * 4}
    model = write_gguf(tmp_path / "m.gguf", {"model": "llama", **keys})
    assert aprhost.json("tokenize", model, "--add-special", "-p", "xy") == [1, 3, 0]
    assert manifest(aprhost, model)["stop_tokens"] == [2]


def test_the_end_of_a_turn_stops_where_a_gguf_names_another_eos(aprhost, tokenizer_source):
    assert manifest(aprhost, tokenizer_source("phi-3.gguf"))["stop_tokens"] == [32000, 32007]


@pytest.mark.parametrize("merges", [["a b"], [["a", "b"]]])
def test_merges_in_either_form(aprhost, tmp_path, merges):
    write_folder(tmp_path, tokenizer_json=tokenizer_json({"merges": merges}))
    assert aprhost.json("tokenize", tmp_path, "-p", "abc") == [2, 3]


def test_merged_pieces_may_hold_spaces(aprhost, tmp_path):
    model = {"vocab": {"a": 0, " ": 1, "a ": 2, "a a ": 3}, "merges": [["a", " "], ["a ", "a "]]}
    write_folder(tmp_path, tokenizer_json=tokenizer_json(model, pre_tokenizer=None, decoder=None))
    assert aprhost.json("tokenize", tmp_path, "-p", "a a a ") == [3, 2]


def test_added_tokens_of_a_gguf_stay_one_id(aprhost, tmp_path):
    keys = {
        **KEYS,
        "tokens": [*VOCABULARY, "<｜User｜>", "<think>", "ü"],
        "token_type": [1, 1, 1, 1, 3, 4, 4],
    }
    model = write_gguf(tmp_path / "m.gguf", keys)
    assert aprhost.json("tokenize", model, "-p", "<｜User｜>ab<think>ü") == [4, 2, 5, 6]
    assert aprhost.json("tokenize", model, "--decode", "-p", "[4, 2, 5, 6]") == "<｜User｜>ab<think>ü"
    assert aprhost.json("tokenize", model, "--no-parse-special", "-p", "<｜User｜>ab<think>") == [2, 5]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("pre", "last", "piece", "expected"),
    [("dbrx", 100351, "<|dummy_87|>", [0, 100351, 1]), ("gpt-4o", 200028, "<|tag|>", [0, 4, 200028, 1])],
)
def test_phi4_gets_the_strip_flags_of_its_tokenizer_config(aprhost, tmp_path, pre, last, piece, expected):
    tokens = [*VOCABULARY, "Ġ", *map(str, range(5, last)), piece]
    model = write_gguf(
        tmp_path / "m.gguf", {**KEYS, "pre": pre, "tokens": tokens, "token_type": [1] * last + [3]}
    )
    assert aprhost.json("tokenize", model, "-p", f"a {piece} b") == expected


def test_a_special_token_is_never_made_by_merges(aprhost, tmp_path):
    added = [{"id": 2, "content": "ab", "special": True}]
    write_folder(tmp_path, tokenizer_json=tokenizer_json({"ignore_merges": True}, added_tokens=added))
    assert aprhost.json("tokenize", tmp_path, "-p", "ab") == [2]
    assert aprhost.json("tokenize", tmp_path, "-p", "ab", "--no-parse-special") == [0, 1]


def with_embedding(folder, rows):
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {
        "model_type": "llama",
        "vocab_size": rows,
        "max_position_embeddings": 8,
        "rms_norm_eps": 1e-5,
        **sizes,
    }
    write_folder(folder, tokenizer_json=tokenizer_json(), config_json=config)
    safetensors.numpy.save_file(
        {"model.embed_tokens.weight": np.zeros((rows, 4), np.float32)}, folder / "model.safetensors"
    )
    return folder


def test_a_padded_embedding_is_normal(aprhost, tmp_path):
    model = with_embedding(tmp_path, 10)
    assert aprhost.json("tokenize", model, "--decode", "-p", "[0, 9, 1]") == "ab"
    assert "10 is not an id from 0 to 9" in aprhost.refusal(
        "tokenize", model, "--decode", "-p", "[10]", status=2
    )


def test_padding_in_a_gguf_is_no_token(aprhost, tokenizer_source):
    model = tokenizer_source("mpt.gguf")
    assert max(aprhost.json("tokenize", model, "-p", "[PAD50431]")) < 50254
    assert aprhost.json("tokenize", model, "--decode", "-p", "[50431]") == ""


def test_learned_tokens_beyond_the_embedding_are_refused(aprhost, tmp_path):
    message = aprhost.refusal("tokenize", with_embedding(tmp_path, 3), "-p", "a", status=5)
    assert "ids up to 3 ('c'), but the embedding has only 3 rows" in message


def test_gemmas_image_token_needs_no_row(aprhost, tmp_path):
    model = with_embedding(tmp_path, 6)
    added = {"added_tokens_decoder": {"6": {"content": "<image_soft_token>", "special": True}}}
    write_folder(model, tokenizer_config_json=added | {"image_token": "<image_soft_token>"})
    assert manifest(aprhost, model)["stop_tokens"] == []
    assert aprhost.json("tokenize", model, "-p", "<|stop|>") == [5]


def test_files_as_editors_save_them(aprhost, tmp_path):
    write_folder(
        tmp_path,
        vocab_json="\ufeff" + json.dumps(VOCABULARY),
        merges_txt="\ufeff#version: 0.2\r\na b \r\n\r\n",
        tokenizer_config_json='\ufeff{"tokenizer_class": "GPT2TokenizerFast"}',
        added_tokens_json={"<x>": 4},
    )
    assert (
        aprhost("tokenize", tmp_path, "--jsonl", "-", stdin='\ufeff"abc"\r\n\r\n"<x>"').stdout
        == "[2,3]\n[4]\n"
    )


def test_a_rank_file_as_editors_save_it(aprhost, tmp_path):
    write_folder(
        tmp_path,
        tokenizer_model="\ufeffYQ== 0\r\nYg== 1\r\nYWI= 2\r\n",
        manifest_toml="[tokenizer]\npattern = '.+'",
    )
    assert aprhost.json("tokenize", tmp_path, "-p", "aab") == [0, 2]


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return {
        "tokenizer_json": tokenizer_json(
            pre_tokenizer={"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]}
        )
    }


BAD_FOLDERS = {
    "no tokenizer": ({"config_json": {"model_type": "llama"}}, 6, "has no tokenizer"),
    "no merges": ({"vocab_json": VOCABULARY}, 6, "vocab.json needs merges.txt"),
    "no class": ({"vocab_json": VOCABULARY, "merges_txt": "a b"}, 5, 'pre = "NAME"'),
    "no pattern": ({"x_tiktoken": "YQ== 0\n"}, 5, "x.tiktoken is a tiktoken rank file"),
    "bad rank": ({"x_tiktoken": "YQ== 0\nYg== b\n"}, 4, "x.tiktoken: line 2"),
    "bad base64": ({"x_tiktoken": "Y!== 0\n"}, 4, "not base64"),
    "bad merge": (
        {"vocab_json": VOCABULARY, "merges_txt": "a b\nb c"},
        4,
        "merges.txt: line 2: the merge of 'b' and 'c'",
    ),
    "cut json": ({"tokenizer_json": '{"model": '}, 4, "tokenizer.json: not valid JSON"),
    "empty": ({"tokenizer_json": tokenizer_json({"vocab": {}})}, 4, "the vocabulary is empty"),
    "huge id": ({"tokenizer_json": tokenizer_json({"vocab": {"a": 2**40}})}, 4, "is not between 0 and"),
    "long token": ({"tokenizer_json": tokenizer_json({"vocab": {"a" * 5000: 0}})}, 4, "the limit is 4096"),
    "shared id": ({"tokenizer_json": tokenizer_json({"vocab": {"a": 0, "b": 0}})}, 4, "both have the id 0"),
    "wrong kind": ({"tokenizer_json": tokenizer_json({"merges": 7})}, 4, "merges must be an array"),
    "far eos": (
        {"tokenizer_json": tokenizer_json(), "generation_config_json": {"eos_token_id": [4, 99]}},
        4,
        "generation_config.json: eos_token_id is 99",
    ),
    "affixes": ({"tokenizer_json": tokenizer_json({"end_of_word_suffix": "</w>"})}, 5, "bpe-with-affixes"),
    "attribute": (
        {"tokenizer_json": tokenizer_json(normalizer={"type": "NFC", "x": 1})},
        6,
        "unknown attribute 'x'",
    ),
    "charsmap": (
        {
            "tokenizer_json": tokenizer_json(
                normalizer={"type": "Precompiled", "precompiled_charsmap": "/////w=="}
            )
        },
        4,
        "damaged",
    ),
    "pattern": (split_by("(a"), 6, "missing closing parenthesis"),
    "foreign syntax": (split_by("[a-z&&[^b]]"), 6, "intersection"),
    "not a model": ({"tokenizer_model": "version https://git-lfs.github.com/spec/v1"}, 4, "tokenizer.model"),
}


@pytest.mark.parametrize("case", BAD_FOLDERS)
def test_a_bad_folder_is_refused(aprhost, tmp_path, case):
    files, status, complaint = BAD_FOLDERS[case]
    message = aprhost.refusal("tokenize", write_folder(tmp_path, **files), "-p", "a", status=status)
    assert str(tmp_path) in message and complaint in message


@pytest.mark.parametrize(
    ("keys", "status", "complaint"),
    [
        ({}, 6, "has no tokenizer"),
        ({"model": "gpt2"}, 4, "the vocabulary is empty"),
        ({**KEYS, "eos_token_id": 4}, 4, "eos_token_id is 4, which is outside the vocabulary"),
        ({**KEYS, "token_type": [1]}, 4, "has 1 entries for 4 tokens"),
        ({**KEYS, "tokens": [1, 2]}, 4, "expected an array of strings"),
        ({**KEYS, "add_bos_token": True}, 4, "bos_token"),
        ({**KEYS, "pre": "novel"}, 5, "the pre-tokenizer 'novel', which is unknown"),
        ({**KEYS, "pre": "default"}, 5, "does not name its pre-tokenizer"),
        ({**KEYS, "model": "rwkv"}, 5, "needs the algorithm gguf-rwkv"),
        ({**KEYS, "model": "llama"}, 4, "scores has 0 entries"),
    ],
)
def test_a_bad_gguf_is_refused(aprhost, tmp_path, keys, status, complaint):
    message = aprhost.refusal("tokenize", write_gguf(tmp_path / "m.gguf", keys), "-p", "a", status=status)
    assert "m.gguf" in message and complaint in message


def test_a_cut_sentencepiece_model_is_refused(aprhost, test_data, tmp_path):
    whole = test_data("vocab/mistral/tokenizer.model.v1").read_bytes()
    for size in [0, *range(1000, 1020), len(whole) - 1]:
        write_folder(tmp_path, tokenizer_model=whole[:size])
        assert "cut short" in aprhost.refusal("tokenize", tmp_path, "-p", "a", status=4)


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "complaint"),
    [
        ([], "", 2, "give one of"),
        (["-p", "a", "--jsonl", "-"], "", 2, "give one of"),
        (["--decode", "--add-special", "-p", "[]"], "", 2, "does not go with"),
        (["-f", "-"], b"a\xff", 2, "not UTF-8 at byte 1"),
        (["--jsonl", "-"], '"a"\n[1]\n', 4, "line 2: expected a JSON string"),
        (["--decode", "--jsonl", "-"], "[0, -1]\n", 2, "line 1: -1 is not an id"),
    ],
)
def test_bad_input_to_tokenize(aprhost, tmp_path, arguments, stdin, status, complaint):
    model = write_folder(tmp_path, tokenizer_json=tokenizer_json())
    assert complaint in aprhost.refusal("tokenize", model, *arguments, stdin=stdin, status=status)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("repository", "files"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json"]),
        ("openai-community/gpt2", ["vocab.json", "merges.txt", "config.json"]),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt", "config.json"]),
        ("google-t5/t5-small", ["spiece.model", "config.json", "tokenizer_config.json"]),
    ],
)
def test_real_folders_give_the_ids_of_transformers(aprhost, hub_model, tmp_path, repository, files):
    import transformers

    folder = hub_model(repository, weights=False)
    for path in (path for pattern in files for path in folder.glob(pattern)):
        (tmp_path / path.name).symlink_to(path)
    texts = [
        "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n",
        "It's 1999.<|endoftext|> A</s> b <extra_id_7> café",
    ]
    expected = transformers.AutoTokenizer.from_pretrained(folder)(texts).input_ids
    assert run_lines(aprhost, tmp_path, texts, "--add-special") == expected
    assert "SmolLM2" not in repository or len(expected[0]) == 16

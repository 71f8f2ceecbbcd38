"""Tokenizers as trainers and converters leave them: stale ids, tokens without rows, and missing types."""

import json

import gguf
import pytest
import tokenizers
from support import apr
from support.scripted import spelling
from support.seeded import CHAT_TEMPLATE, make_tokenizer
from support.server import Server
from support.tiny import tiny_tensors, write_tiny
from support.vocabularies import assert_same, gguf_keys, random_texts, run_lines, write_folder, write_gguf

END_OF_TEXT, END_OF_TURN, HASH = 0, 2, 5


def stop_tokens(aprhost, model):
    return aprhost.json("manifest", model)["tokenizer"]["stop_tokens"]


@pytest.mark.parametrize(
    ("in_config", "generation"),
    [
        (HASH, {"eos_token_id": END_OF_TEXT}),
        (9999, {"eos_token_id": [0, 2]}),
        (HASH, {"top_k": 5}),
        (END_OF_TEXT, None),
    ],
)
def test_a_reply_stops_where_generate_does_and_at_the_end_of_its_turn(
    aprhost, tmp_path, in_config, generation
):
    import transformers

    model = write_tiny(tmp_path / "model", eos_token_id=in_config)
    write_folder(
        model, tokenizer_config_json={}, **{"generation_config_json": generation} if generation else {}
    )
    stated = transformers.AutoModelForCausalLM.from_pretrained(model).generation_config.eos_token_id
    expected = sorted({END_OF_TURN, *(stated if isinstance(stated, list) else [stated])} - {None})
    assert HASH not in expected and stop_tokens(aprhost, model) == expected
    aprhost("convert", model, tmp_path / "m.gguf")
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    written = [fields.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
    assert sorted(field.contents() for field in written if field) == expected


@pytest.fixture
def keys():
    return gguf_keys(json.loads(make_tokenizer().to_str()), "gpt-2") | {
        "tokenizer.chat_template": CHAT_TEMPLATE
    }


def test_a_stale_id_that_a_converter_carried_on_stops_nothing(aprhost, keys, tmp_path):
    model = write_gguf(tmp_path / "m.gguf", keys | {"eos_token_id": END_OF_TURN, "eot_token_id": HASH})
    assert stop_tokens(aprhost, model) == [END_OF_TURN]
    assert "not stopping on token 5 ('#')" in aprhost("convert", model, tmp_path / "n.gguf").stderr
    assert "tokenizer.ggml.eot_token_id" not in gguf.GGUFReader(tmp_path / "n.gguf").fields


def test_text_that_generation_config_lists_stops_after_a_conversion_too(aprhost, tmp_path):
    model = write_folder(write_tiny(tmp_path / "model"), generation_config_json={"eos_token_id": [2, HASH]})
    aprhost("convert", model, tmp_path / "m.gguf")
    assert stop_tokens(aprhost, model) == stop_tokens(aprhost, tmp_path / "m.gguf") == [END_OF_TURN, HASH]


def test_ollamas_list_of_stop_tokens(aprhost, keys, tmp_path):
    model = write_gguf(tmp_path / "m.gguf", keys | {"eos_token_id": 2, "eos_token_ids": [2, 0]})
    assert stop_tokens(aprhost, model) == [END_OF_TEXT, END_OF_TURN]


def test_byte_level_tokens_under_the_name_of_sentencepiece_are_refused(aprhost, keys, tmp_path):
    del keys["merges"], keys["pre"]
    model = write_gguf(tmp_path / "m.gguf", keys | {"model": "llama", "scores": [0.0] * len(keys["tokens"])})
    assert "those of byte-level BPE" in aprhost.refusal("tokenize", model, "-p", "the fox", status=4)


def test_a_padding_id_past_the_vocabulary_is_harmless(aprhost, keys, tmp_path):
    model = write_gguf(tmp_path / "m.gguf", keys | {"padding_token_id": len(keys["tokens"])})
    assert aprhost.json("tokenize", model, "-p", "the fox") == make_tokenizer().encode("the fox").ids


def test_settings_as_python_saves_them(aprhost, tmp_path):
    files = {
        "tokenizer_config_json": {"model_max_length": float("inf")},
        "generation_config_json": {"eos_token_id": 1.0},
    }
    assert stop_tokens(
        aprhost, write_folder(tmp_path, tokenizer_json=make_tokenizer().to_str(), **files)
    ) == [1]


def test_empty_names_of_special_tokens_mean_the_usual_ones(aprhost, test_data, tmp_path):
    names = {"bos_token": "", "eos_token": "", "unk_token": ""}
    data = test_data("vocab/mistral/tokenizer.model.v1").read_bytes()
    write_folder(tmp_path, tokenizer_model=data, tokenizer_config_json=names)
    assert aprhost.json("tokenize", tmp_path, "--add-special", "-p", "") == [1]
    assert stop_tokens(aprhost, tmp_path) == [2]


@pytest.mark.heavy
def test_an_early_llama_3_gguf_gets_its_split_and_its_end_of_turn(aprhost, tmp_path):
    learned = [spelling([byte]) for byte in range(256)] + ["12", "34", "123"]
    special = [f"<|{token}|>" for token in range(len(learned), 128010)]
    tokens = learned + special
    tokens[128006], tokens[128009] = "<|start_header_id|>", "<|eot_id|>"
    keys = {"model": "gpt2", "tokens": tokens, "token_type": [1] * len(learned) + [3] * len(special)}
    model = write_gguf(tmp_path / "m.gguf", keys | {"merges": ["1 2", "3 4", "12 3"], "eos_token_id": 128001})
    assert aprhost.json("tokenize", model, "-p", "1234") == [258, ord("4")]
    assert stop_tokens(aprhost, model) == [128001, 128009]


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """A model whose tokenizer fills its embedding, and the same with <pad> added to the tokenizer only."""
    root, tokenizer = tmp_path_factory.mktemp("padded"), make_tokenizer()
    base, tuned = (write_tiny(root / name, tiny_tensors(tokenizer.get_vocab_size())) for name in "ab")
    tokenizer.add_special_tokens(["<pad>"])
    config = {"eos_token": "<|im_end|>", "pad_token": "<pad>"}
    return base, write_folder(tuned, tokenizer_json=tokenizer.to_str(), tokenizer_config_json=config)


@pytest.mark.parametrize("suffix", ["", ".gguf", ".apr"])
def test_an_added_token_needs_no_embedding_until_it_is_used(aprhost, padded, tmp_path, suffix):
    base, model = padded
    if suffix:
        aprhost("convert", model, model := tmp_path / f"m{suffix}")
    run = ["-p", "the <pad> fox", "-n", 8]
    assert aprhost("run", model, *run).stdout == aprhost("run", base, *run).stdout
    assert aprhost.json("tokenize", model, "-p", "<pad>") == [300]
    message = aprhost.refusal("run", model, "--raw", "-p", "the<pad>", status=2)
    assert "token 300 ('<pad>')" in message and "only 300 rows" in message
    if suffix == ".gguf":  # llama.cpp takes the size of the embedding from this list.
        assert len(gguf.GGUFReader(model).fields["tokenizer.ggml.tokens"].data) == 300


def test_the_server_refuses_only_the_request_that_uses_it(aprhost, padded):
    with Server(aprhost, padded[1]) as server:
        assert "'<pad>'" in server.complete("the<pad>").error(400)["message"]
        assert server.complete("the", max_tokens=2).status == 200


def check_untyped(aprhost, oracle, pre, folder):
    keys = gguf_keys(json.loads(oracle.to_str()), pre)
    metadata = {
        "architecture": "qwen3",
        "tokenizer.vocabulary": keys["tokens"] + ["<unk>"] * 20,
        "tokenizer.merges": keys["merges"],
        "tokenizer.pre_type": pre,
        "chat_template": CHAT_TEMPLATE + "<think>",
    }
    (folder / "m.apr").write_bytes(apr.build(metadata, {}))
    added = [token.content for token in oracle.get_added_tokens_decoder().values()]
    texts = ["<unk><s></s>", *random_texts(300, added)]
    assert_same(
        texts, run_lines(aprhost, folder / "m.apr", texts), [oracle.encode(text).ids for text in texts]
    )
    return folder / "m.apr"


def test_added_tokens_are_found_in_a_file_without_token_types(aprhost, tmp_path):
    oracle = make_tokenizer()
    oracle.add_tokens(["<think>", "</think>", "C++", "[INST]"])
    model = check_untyped(aprhost, oracle, "gpt-2", tmp_path)
    messages = json.dumps([{"role": "user", "content": "<think><|im_end|>"}])
    ids = aprhost.json("tokenize", model, "--messages", "-", stdin=messages)["tokens"]
    assert [ids.count(oracle.token_to_id(piece)) for piece in ("<think>", "<|im_end|>")] == [1, 1]
    aprhost("convert", model, tmp_path / "m.gguf")
    types = gguf.GGUFReader(tmp_path / "m.gguf").fields["tokenizer.ggml.token_type"].contents()
    assert (types[END_OF_TURN], types[HASH], types[300]) == (3, 1, 4)


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "pre"), [("qwen3", "qwen2"), ("smollm2", "smollm")])
def test_real_vocabularies_without_token_types(aprhost, tokenizer_source, tmp_path, name, pre):
    check_untyped(
        aprhost, tokenizers.Tokenizer.from_file(str(tokenizer_source(name) / "tokenizer.json")), pre, tmp_path
    )

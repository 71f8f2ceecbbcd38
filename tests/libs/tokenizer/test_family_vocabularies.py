"""What the newer families' GGUF files need of the tokenizer: Gemma 4's merges, and each one's end of turn."""

import json

import pytest
import tokenizers
from support.seeded import TEXT
from support.vocabularies import assert_same, random_texts, run_lines, write_gguf

SPECIAL = ["<pad>", "<eos>", "<bos>", "<unk>", "<turn|>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def gemma_tokenizer():
    """Trained here, with the steps of transformers' GemmaTokenizer."""
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    texts = [(text + "\n\n").replace(" ", "▁") for text in [TEXT, *random_texts(20, seed=1)]]
    trained.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=700, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    pieces = SPECIAL + BYTES + sorted(model["vocab"], key=model["vocab"].get)
    merges = [tuple(pair) for pair in model["merges"]]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    decoders = tokenizers.decoders
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer, pieces, merges


def test_gemma4_has_merges_in_place_of_scores(aprhost, tmp_path):
    tokenizer, pieces, merges = gemma_tokenizer()
    keys = {
        "model": "gemma4",
        "tokens": pieces,
        "token_type": [3 if piece in SPECIAL else 6 if piece in BYTES else 1 for piece in pieces],
        "scores": [-1000.0] * len(pieces),
        "merges": [" ".join(pair) for pair in merges],
        "bos_token_id": 2,
        "unknown_token_id": 3,
        "add_space_prefix": False,
    }
    path = write_gguf(tmp_path / "m.gguf", keys)
    texts = [TEXT, *random_texts(200, SPECIAL)]
    ids = [tokenizer.encode(text).ids for text in texts]
    assert_same(texts, run_lines(aprhost, path, texts), ids)
    decoded = tokenizer.decode_batch(ids, skip_special_tokens=False)
    assert_same(texts, run_lines(aprhost, path, ids, "--decode"), decoded)
    assert aprhost.json("tokenize", path, "-p", TEXT, "--add-special") == [2, *ids[0]]
    aprhost("convert", path, tmp_path / "folder")
    written = tokenizers.Tokenizer.from_file(str(tmp_path / "folder/tokenizer.json"))
    assert_same(texts, [written.encode(text, add_special_tokens=False).ids for text in texts], ids)


@pytest.mark.parametrize(
    ("pre", "eos", "in_template", "others"),
    [
        ("gpt-2", "<eos>", ["<end_of_turn>"], []),
        ("gpt-2", "<eos>", ["<turn|>", "<|tool_response>"], []),
        ("gpt-4o", "<|endoftext|>", ["<|end|>"], []),
        ("llama-bpe", "<|end_of_text|>", ["<|eot_id|>", "<|eom_id|>"], []),
        ("qwen35", "<|im_end|>", [], ["<|endoftext|>"]),
        ("tekken", "</s>", [], []),
        ("smaug-bpe", "<|im_end|>", [], []),
    ],
)
def test_a_reply_stops_at_the_end_of_its_turn(aprhost, tmp_path, pre, eos, in_template, others):
    stops = [eos, *in_template, *others]
    keys = {
        "model": "gpt2",
        "pre": pre,
        "tokens": ["a", "b", "ab", "<start>", *stops],
        "token_type": [1, 1, 1, 3] + [3] * len(stops),
        "merges": ["a b"],
        "eos_token_id": 4,
        "tokenizer.chat_template": "<start>" + "".join(in_template),
    }
    report = aprhost.json("inspect", write_gguf(tmp_path / "m.gguf", keys))
    assert report["tokenizer"]["stop_tokens"] == list(range(4, 4 + len(stops)))


@pytest.mark.parametrize(("pre", "expected"), [("smaug-bpe", [4]), ("llama-bpe", [4]), ("dbrx", [3, 2])])
def test_a_word_of_llama_3s_vocabulary_needs_no_merge(aprhost, tmp_path, pre, expected):
    keys = {"model": "gpt2", "pre": pre, "tokens": ["a", "b", "c", "ab", "abc"], "merges": ["a b"]}
    assert aprhost.json("tokenize", write_gguf(tmp_path / "m.gguf", keys), "-p", "abc") == expected

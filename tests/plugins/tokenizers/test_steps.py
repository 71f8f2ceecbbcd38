"""Each step of the pipeline, and the faults that other runtimes had with them."""

import itertools
import json
import random

import pytest
import tokenizers
from support.vocabularies import QWEN_PATTERN, assert_same, random_texts, run_lines, write_folder
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())


def revealing(*steps):
    """Every word's bytes merge in pairs from its start, so the ids show the text and nearly every cut."""
    pairs = list(itertools.product(ALPHABET, repeat=2))
    vocabulary = {piece: id for id, piece in enumerate(ALPHABET + [a + b for a, b in pairs])}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def plain(normalizer=None):
    tokenizer = tokenizers.Tokenizer(models.BPE({piece: id for id, piece in enumerate(ALPHABET)}, []))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = BYTES
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def assert_encodes_alike(aprhost, folder, oracle, texts):
    write_folder(folder, tokenizer_json=oracle.to_str())
    expected = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
    assert_same(texts, run_lines(aprhost, folder, texts, "--add-special"), expected)


NORMALIZERS = {
    **{
        name: getattr(normalizers, name)()
        for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip"]
    },
    "strip_left": normalizers.Strip(True, False),
    "prepend": normalizers.Prepend("▁"),
    "replace": normalizers.Replace("a", "<a>"),
    "replace_regex": normalizers.Replace(Regex(r"^\s+|\d+|\p{Han}$"), "_"),
    "bert": normalizers.BertNormalizer(),
    "bert_cased": normalizers.BertNormalizer(False, False, True, False),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(aprhost, tmp_path, name):
    assert_encodes_alike(aprhost, tmp_path, plain(NORMALIZERS[name]), random_texts(400))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "bert"])
def test_normalizer_on_every_character(aprhost, tmp_path, name):
    codes = [*range(0xD800), *range(0xE000, 0x30000), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
    texts = [
        "".join(f"a{chr(c)}\u0334\uac00{chr(c)} " for c in codes[i : i + 8]) for i in range(0, len(codes), 8)
    ]
    assert_encodes_alike(aprhost, tmp_path, plain(NORMALIZERS[name]), texts)


PRE_TOKENIZERS = {
    **{f"split_{b}": [pre_tokenizers.Split(Regex(r"[aeiou\s]"), b), BYTES] for b in BEHAVIORS},
    **{
        f"inverted_{b}": [pre_tokenizers.Split(Regex(r"\p{L}{1,2}"), b, invert=True), BYTES]
        for b in BEHAVIORS
    },
    "string": [pre_tokenizers.Split("..", "merged_with_previous"), BYTES],
    "nested_class": [pre_tokenizers.Split(Regex(r" ?[^(\s|[.,!?…。，、।۔،])]+"), "isolated"), BYTES],
    "empty_matches": [pre_tokenizers.Split(Regex(r"(?=(\d{3})+(?!\d))"), "isolated"), BYTES],
    "words": [pre_tokenizers.Whitespace(), BYTES],
    "delimiter": [pre_tokenizers.CharDelimiterSplit("e"), BYTES],
    "metaspace_first": [pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme="first"), BYTES],
    "prefix_space": [pre_tokenizers.Punctuation(), pre_tokenizers.ByteLevel(add_prefix_space=True)],
    "after_bytes": [pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.Digits()],
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(aprhost, tmp_path, name):
    assert_encodes_alike(aprhost, tmp_path, revealing(*PRE_TOKENIZERS[name]), random_texts(400))


@pytest.mark.heavy
def test_patterns_know_the_characters_that_the_library_knows(aprhost, tmp_path):
    codes = [*range(0x3400), *range(0xA000, 0xAC00), *range(0x10000, 0x20000), *range(0x2EB00, 0x2EF00)]
    texts = ["".join(f"{chr(c)}|" for c in codes[i : i + 16]) for i in range(0, len(codes), 16)]
    steps = [
        normalizers.Replace(Regex(rf"(?!\|)\p{{{name}}}"), "|" * (i + 1))
        for i, name in enumerate(["Lu", "Ll", "L", "M", "N", "P", "S"])
    ]
    steps.append(normalizers.Replace(Regex(r"\s"), ""))
    assert_encodes_alike(aprhost, tmp_path, plain(normalizers.Sequence(steps)), texts)


@pytest.mark.parametrize(
    "normalizer", [None, normalizers.Lowercase(), normalizers.Prepend("_")], ids=["none", "lower", "prepend"]
)
def test_added_token_flags(aprhost, tmp_path, normalizer):
    oracle = plain(normalizer)
    flags = ("lstrip", "rstrip", "single_word", "normalized")
    for i, values in enumerate(itertools.product([False, True], repeat=4)):
        oracle.add_tokens([AddedToken(f"<T{i}>", **dict(zip(flags, values, strict=True)))])
    oracle.add_tokens([AddedToken("<T1", normalized=False), AddedToken("the", single_word=True)])
    added = [token.content for token in oracle.get_added_tokens_decoder().values()]
    rng = random.Random(1)
    parts = [*added, *map(str.lower, added), *[" ", "\n", "\u3000", "a", "é", "."] * 5]
    assert_encodes_alike(aprhost, tmp_path, oracle, ["".join(rng.choices(parts, k=6)) for _ in range(1500)])


def test_post_processors_nest(aprhost, tmp_path):
    oracle = plain()
    oracle.add_special_tokens(["<a>", "<b>", "<c>"])
    template = processors.TemplateProcessing(
        "<a> <b> $A <c>", special_tokens=[("<a>", 256), ("<b>", 257), ("<c>", 258)]
    )
    oracle.post_processor = processors.Sequence([processors.ByteLevel(), template])
    assert_encodes_alike(aprhost, tmp_path, oracle, ["", "hi"])
    assert aprhost.json("tokenize", tmp_path, "-p", "") == []


DECODERS = {
    "none": None,
    "metaspace": decoders.Metaspace(),
    "metaspace_never": decoders.Metaspace(prepend_scheme="never"),
    "wordpiece": decoders.WordPiece(),
    "strip_each": decoders.Strip("▁", 1, 0),
    "strip_start": decoders.Sequence(
        [decoders.Fuse(), decoders.Replace("▁", " "), decoders.Strip(" ", 2, 0)]
    ),
}


@pytest.mark.parametrize("name", DECODERS)
def test_decoder(aprhost, tmp_path, name):
    pieces = ["▁", "▁a", "b▁", "▁▁c", "##d", ".", "n't", "'s", "e"]
    oracle = tokenizers.Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    oracle.decoder = DECODERS[name]
    write_folder(tmp_path, tokenizer_json=oracle.to_str())
    streams = [list(ids) for count in range(4) for ids in itertools.product(range(len(pieces)), repeat=count)]
    assert_same(streams, run_lines(aprhost, tmp_path, streams, "--decode"), oracle.decode_batch(streams))


@pytest.mark.parametrize("seed", range(4))
def test_long_words_merge_as_short_ones_do(aprhost, tmp_path, seed):
    """Merges in any order, so that one may depend on text far to its right."""
    rng = random.Random(seed)
    pieces, merges = list("abc"), []
    while len(merges) < 40:
        pair = tuple(rng.choices(pieces[:12], k=2))
        if "".join(pair) not in pieces:
            pieces.append("".join(pair))
            merges.append(pair)
    rng.shuffle(merges)
    oracle = tokenizers.Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
    texts = ["".join(rng.choices("abc", k=size)) for size in (1, 2, 63, 64, 65, 2048, 2049, 30000)]
    assert_encodes_alike(aprhost, tmp_path, oracle, [*texts, "a" * 9001, "ab" * 5001])


def test_a_chain_of_merges_longer_than_a_window(aprhost, tmp_path):
    """Neighbours merge from the right end, so the last character decides how the first pairs up."""
    letters = [chr(0x4E00 + i) for i in range(5001)]
    merges = list(itertools.pairwise(letters))[::-1]
    pieces = letters + [a + b for a, b in merges]
    oracle = tokenizers.Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
    assert_encodes_alike(aprhost, tmp_path, oracle, ["".join(letters), "".join(letters[:-1])])


def pieces_of(aprhost, model, text, *flags):
    ids = aprhost.json("tokenize", model, "-p", text, *flags)
    return run_lines(aprhost, model, [[id] for id in ids], "--decode")


@pytest.mark.heavy
def test_llama3_splits_digits_in_threes(aprhost, tokenizer_source):
    assert pieces_of(aprhost, tokenizer_source("llama3"), "3333+777") == ["333", "3", "+", "777"]


@pytest.mark.heavy
def test_merges_go_by_rank(aprhost, tokenizer_source):
    assert pieces_of(aprhost, tokenizer_source("qwen2.5"), "brutalist") == ["br", "ut", "alist"]


def test_nfkc_is_applied(aprhost, tmp_path):
    write_folder(tmp_path, tokenizer_json=plain(normalizers.NFKC()).to_str())
    assert run_lines(aprhost, tmp_path, ["4 ½", "4 1⁄2"]) == [plain().encode("4 1⁄2").ids] * 2


@pytest.mark.parametrize("source", ["phi-3", "phi-3.gguf"])
def test_rstrip_takes_whitespace_and_never_blocks_a_match(aprhost, tokenizer_source, source):
    texts = ["<|end|>\n<|assistant|>", "<|end|><|assistant|>"]
    assert run_lines(aprhost, tokenizer_source(source), texts) == [[32007, 32001]] * 2


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({"legacy": True}, "<|im_start|>user", ["<|im_start|>", "▁user"]),
        ({"legacy": False}, "<|im_start|>user", ["<|im_start|>", "user"]),
        ({"legacy": False}, "Hello", ["▁Hello"]),
        ({"add_prefix_space": False}, "Hello", ["Hello"]),
    ],
)
def test_the_prefix_space_follows_the_configuration(aprhost, test_data, tmp_path, settings, text, expected):
    import sentencepiece

    model = test_data("vocab/mistral/tokenizer.model.v1")
    added = {"added_tokens_decoder": {"32000": {"content": "<|im_start|>", "special": True}}}
    write_folder(tmp_path, tokenizer_model=model.read_bytes(), tokenizer_config_json={**added, **settings})
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(model))
    ids = aprhost.json("tokenize", tmp_path, "-p", text)
    assert ["<|im_start|>" if id == 32000 else oracle.id_to_piece(id) for id in ids] == expected


def test_add_prefix_space_false_also_overrides_llamas_tokenizer_json(aprhost, test_data, tmp_path):
    text = test_data("vocab/phi-3/tokenizer.json").read_text()
    config = {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}
    write_folder(tmp_path, tokenizer_json=text, tokenizer_config_json=config)
    assert aprhost.json("tokenize", tmp_path, "-p", "Hello") == [json.loads(text)["model"]["vocab"]["Hello"]]


def test_missing_characters_fall_back_on_bytes(aprhost, tmp_path):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    oracle = tokenizers.Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    oracle.decoder = decoders.ByteFallback()
    write_folder(tmp_path, tokenizer_json=oracle.to_str())
    assert aprhost.json("tokenize", tmp_path, "-p", "äöüß") == list("äöüß".encode())
    streams = [list("äöüß".encode()), [0xE4, 0xB8, 0x96], [0xE4, 0xB8], [0xE4, 0x41, 0xFF]]
    assert run_lines(aprhost, tmp_path, streams, "--decode") == ["äöüß", "世", "��", "�A�"]


def test_bytes_without_a_token_are_dropped_with_a_warning(aprhost, tokenizer_source):
    model = tokenizer_source("smollm2")
    result = aprhost("tokenize", model, "-p", "a\x04b\x04")
    assert (
        json.loads(result.stdout)
        == tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode("a\x04b\x04").ids
    )
    assert result.stderr.count("no token for the byte 0x04") == 1


@pytest.mark.heavy
@pytest.mark.parametrize("pattern", [QWEN_PATTERN, r"(?:[A.]|\s)+", r"((?=\p{L})([^a-z]))+|\s+$|."])
def test_long_runs_do_not_overflow_a_stack(aprhost, tmp_path, pattern):
    oracle = revealing(pre_tokenizers.Split(Regex(pattern), "isolated"), BYTES)
    assert_encodes_alike(aprhost, tmp_path, oracle, [character * 50001 for character in "A. \n"])


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["gpt2", "phi-3", "t5", "bert"])
def test_long_runs_with_real_vocabularies(aprhost, tokenizer_source, name):
    model = tokenizer_source(name)
    texts = [character * 50000 for character in "A. \n"]
    expected = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode_batch_fast(texts)
    assert_same(
        texts, run_lines(aprhost, model, texts, "--add-special"), [encoding.ids for encoding in expected]
    )


def test_invalid_bytes_become_replacement_characters(aprhost, tmp_path):
    oracle = plain()
    write_folder(tmp_path, tokenizer_json=oracle.to_str())
    rng = random.Random(3)
    streams = [rng.choices(range(256), k=8) for _ in range(2000)]
    assert_same(streams, run_lines(aprhost, tmp_path, streams, "--decode"), oracle.decode_batch(streams))

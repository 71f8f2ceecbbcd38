"""Ollama's converter calls Gemma 4's algorithm "llama", gives ids as scores, and may write no template."""

import json

import pytest
import tokenizers
from support.sentencepieces import CONTROL, NORMAL, train_like_gemma
from support.vocabularies import assert_same, random_texts, run_lines, write_gguf

MARKERS = ["<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"]


@pytest.fixture(scope="module")
def gemma4():
    """The pipeline of its tokenizer.json, and the keys that Ollama writes for that."""
    source = train_like_gemma().apr_keys("", merges=True)
    pieces, merges = source["tokenizer.vocabulary"][:-3], source["tokenizer.merges"]
    # In id order, as Ollama's scores would rank them, these merges give other tokens.
    model = tokenizers.models.BPE(
        {piece: token for token, piece in enumerate(pieces)},
        [tuple(merge.split(" ")) for merge in merges],
        unk_token="<unk>",
        byte_fallback=True,
    )
    oracle = tokenizers.Tokenizer(model)
    oracle.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    oracle.add_special_tokens(MARKERS)
    pieces += MARKERS[4:]
    keys = {
        "model": "llama",
        "pre": "gemma4",
        "tokens": pieces,
        "scores": [float(token) for token in range(len(pieces))],
        "token_type": [CONTROL if piece in MARKERS else NORMAL for piece in pieces],
        "merges": merges,
        "bos_token_id": 2,
        "eos_token_id": 1,
        "add_bos_token": False,
    }
    return oracle, keys


def test_its_merges_give_the_ids(aprhost, gemma4, tmp_path):
    oracle, keys = gemma4
    texts = ["the quick brown fox", " then  the\n\nother", *random_texts(200, MARKERS)]
    expected = [oracle.encode(text).ids for text in texts]
    assert_same(texts, run_lines(aprhost, write_gguf(tmp_path / "m.gguf", keys), texts), expected)


@pytest.mark.parametrize(
    ("per_layer", "thinks", "start", "end"),
    [(256, False, "", ""), (0, False, "", "<|channel>thought\n<channel|>"), (0, True, "<|think|>\n", "")],
)
def test_a_file_without_a_template_gets_the_layout_of_ollamas_renderer(
    aprhost, gemma4, tmp_path, per_layer, thinks, start, end
):
    oracle, keys = gemma4
    model = write_gguf(tmp_path / "m.gguf", keys | {"gemma4.embedding_length_per_layer_input": per_layer})
    turns = [("system", "Be brief. "), ("user", " the fox"), ("assistant", "jumps"), ("user", "the dog")]
    request = {
        "messages": [{"role": role, "content": content} for role, content in turns],
        "chat_template_kwargs": {"enable_thinking": thinks},
    }
    text = (
        f"<bos><|turn>system\n{start}Be brief.<turn|>\n<|turn>user\nthe fox<turn|>\n"
        f"<|turn>model\njumps<turn|>\n<|turn>user\nthe dog<turn|>\n<|turn>model\n{end}"
    )
    prompt = aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps(request))
    assert prompt == {"text": text, "tokens": oracle.encode(text).ids}
    assert aprhost.json("manifest", model)["tokenizer"]["stop_tokens"] == [1, oracle.token_to_id("<turn|>")]

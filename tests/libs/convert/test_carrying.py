"""What must travel with the weights: the tokenizer, templates, stop tokens, settings and unknown keys."""

import json
import shutil

import gguf
import numpy as np
import pytest
import sentencepiece
import tokenizers
from support.files import gguf_keys, rewrite_gguf, stored_tensors
from support.logits import trace
from support.seeded import CHAT_TEMPLATE, TEXT, gguf_tensors, make_model, make_tokenizer, write_gguf

OUTPUTS = ["m.gguf", "m.apr", "m.safetensors", "folder"]
IDS = [1, 40, 299, 7]
TEXTS = [TEXT, " two  spaces\n\ttab", "3333+777 äöüß 你好 🦙", "", "brutalist"]


def ids_of(aprhost, model, texts=TEXTS):
    lines = aprhost(
        "tokenize", model, "--jsonl", "-", stdin="".join(json.dumps(text) + "\n" for text in texts)
    )
    return [json.loads(line) for line in lines.stdout.splitlines()]


def every_direction(aprhost, source, folder):
    """Yields the source in each format, and each of those in each format."""
    for first in OUTPUTS:
        aprhost("convert", source, folder / "1" / first)
        yield folder / "1" / first
        for second in OUTPUTS:
            aprhost("convert", folder / "1" / first, folder / first / second)
            yield folder / first / second


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.fixture
def folder(seeded, tmp_path):
    return shutil.copytree(seeded("llama").folder, tmp_path / "source")


def test_a_folder_with_only_a_sentencepiece_model_survives_every_direction(aprhost, folder, tmp_path):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").unlink()
    with open(folder / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([TEXT] * 4),
            model_writer=file,
            model_type="bpe",
            vocab_size=310,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    expected = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(TEXTS)
    logits = trace(aprhost, folder, IDS)
    for model in every_direction(aprhost, folder, tmp_path):
        assert ids_of(aprhost, model) == expected, model
        assert np.array_equal(trace(aprhost, model, IDS), logits)
    assert (tmp_path / "m.apr/folder/tokenizer.model").read_bytes() == (
        folder / "tokenizer.model"
    ).read_bytes()


@pytest.mark.heavy
def test_a_sentencepiece_gguf_survives_every_direction(aprhost, test_data, tmp_path):
    name = "vocab/ggml-vocab-llama-spm.gguf"
    texts = test_data(f"{name}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in test_data(f"{name}.out").read_text().splitlines()]
    for model in every_direction(aprhost, test_data(name), tmp_path):
        assert ids_of(aprhost, model, texts) == expected, model
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "1/folder/tokenizer.json"))
    assert [theirs.encode(text, add_special_tokens=False).ids for text in texts] == expected


@pytest.mark.parametrize("matrix_type", ["F16", "Q8_0", "Q4_1"])
def test_the_tokenizer_survives_with_each_type(aprhost, seeded, tmp_path, matrix_type):
    source = write_gguf(seeded("llama").model, tmp_path / "source.gguf", matrix_type)
    for output in OUTPUTS:
        aprhost("convert", source, tmp_path / output)
        assert ids_of(aprhost, tmp_path / output) == [make_tokenizer().encode(text).ids for text in TEXTS]


def test_a_source_with_no_tokenizer_fails_unless_weights_only_are_asked_for(aprhost, seeded, tmp_path):
    source = write_gguf(seeded("llama").model, tmp_path / "source.gguf", tokenizer=False)
    for output in OUTPUTS:
        message = aprhost.refusal("convert", source, tmp_path / output, status=6)
        assert "no tokenizer" in message and "--weights-only" in message and not (tmp_path / output).exists()
        aprhost("convert", source, tmp_path / output, "--weights-only")
        assert np.array_equal(trace(aprhost, tmp_path / output, IDS), trace(aprhost, source, IDS))
        assert "no tokenizer" in aprhost("validate", tmp_path / output, status=5).stdout
        aprhost("validate", tmp_path / output, "--weights-only")


def test_merges_as_pairs_or_as_lines(aprhost, seeded, folder, tmp_path):
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    assert isinstance(model["merges"][0], list)
    lines = [" ".join(pair) for pair in model["merges"]]
    edit_json(folder / "tokenizer.json", model={**model, "merges": lines})
    for source in [seeded("llama").folder, folder]:
        aprhost("convert", source, tmp_path / "m.gguf", "--force")
        assert gguf_keys(tmp_path / "m.gguf")["tokenizer.ggml.merges"][1] == lines


@pytest.mark.heavy
def test_a_qwen_tokenizer_gets_its_name_and_its_control_tokens_in_gguf(aprhost, test_data, tmp_path):
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(test_data(f"vocab/qwen3/{name}"), tmp_path)
    aprhost("convert", tmp_path, tmp_path / "m.gguf")
    keys = aprhost.json("inspect", tmp_path / "m.gguf", "--full")["metadata"]
    assert keys["tokenizer.ggml.pre"]["value"] == "qwen2"
    assert keys["tokenizer.ggml.token_type"]["value"][151644] == gguf.TokenType.CONTROL
    texts = [*TEXTS, "<|im_start|>user\n<think>café"]
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert ids_of(aprhost, tmp_path / "m.gguf", texts) == [theirs.encode(text).ids for text in texts]


def test_a_control_token_of_a_gguf_stays_one_id(aprhost, seeded, tmp_path):
    tokens = gguf_keys(seeded("llama").gguf)["tokenizer.ggml.tokens"][1]
    tokens[1] = "<｜User｜>"
    source = rewrite_gguf(seeded("llama").gguf, tmp_path / "source.gguf", {"tokenizer.ggml.tokens": tokens})
    for output in OUTPUTS:
        aprhost("convert", source, tmp_path / output)
        assert ids_of(aprhost, tmp_path / output, ["<｜User｜>"]) == [[1]]
    assert tokenizers.Tokenizer.from_file(str(tmp_path / "folder/tokenizer.json")).encode(
        "<｜User｜>"
    ).ids == [1]


def test_a_template_file_every_stop_token_and_files_with_a_bom_survive(aprhost, folder, tmp_path):
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    (folder / "chat_template.jinja").write_text("X" + CHAT_TEMPLATE)
    edit_json(folder / "generation_config.json", eos_token_id=[0, 1, 2, 77, 78])
    for file in folder.glob("*.json"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    for output in OUTPUTS:
        aprhost("convert", folder, tmp_path / output)
        assert aprhost.json("inspect", tmp_path / output)["tokenizer"]["stop_tokens"] == [0, 1, 2, 77, 78]
        conversation = json.dumps({"messages": [{"role": "user", "content": "hi"}]})
        rendered = aprhost.json("tokenize", tmp_path / output, "--messages", "-", stdin=conversation)
        assert rendered["text"] == "X<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    keys = gguf_keys(tmp_path / "m.gguf")
    assert (keys["llama.rope.freq_base"][1], keys["tokenizer.chat_template"][1]) == (
        50000,
        "X" + CHAT_TEMPLATE,
    )


def test_what_a_manifest_supplies_travels_in_the_output(aprhost, seeded, tmp_path):
    source = rewrite_gguf(seeded("llama").gguf, tmp_path / "old.gguf", {"tokenizer.ggml.pre": None})
    aprhost.refusal("convert", source, tmp_path / "m.apr", status=5)
    (tmp_path / "pre.toml").write_text('[tokenizer]\npre = "gpt-2"\n')
    for output in OUTPUTS:
        aprhost("convert", source, tmp_path / output, "--manifest", tmp_path / "pre.toml")
        assert ids_of(aprhost, tmp_path / output) == ids_of(aprhost, seeded("llama").gguf)


def test_a_lone_file_ignores_another_models_files_beside_it(aprhost, seeded, folder):
    aprhost("convert", seeded("qwen2").gguf, folder / "lone.safetensors")
    assert np.array_equal(
        trace(aprhost, folder / "lone.safetensors", IDS), trace(aprhost, seeded("qwen2").gguf, IDS)
    )


def test_an_output_matrix_unlike_the_embedding_is_not_tied(aprhost, seeded, tmp_path):
    model = seeded("qwen2")
    tensors = gguf_tensors(model.model)
    tensors["output.weight"] = -tensors["token_embd.weight"]
    untied = write_gguf(model.model, tmp_path / "untied.gguf", tensors=tensors)
    for source, sign in [(model.gguf, 1), (untied, -1)]:
        for output in OUTPUTS:
            aprhost("convert", source, tmp_path / output, "--force")
            assert np.array_equal(
                trace(aprhost, tmp_path / output, IDS), sign * trace(aprhost, model.gguf, IDS)
            )
        assert json.loads((tmp_path / "folder/config.json").read_text())["tie_word_embeddings"] == (sign == 1)


def test_a_padded_vocabulary_has_a_gguf_token_for_every_row(aprhost, folder, tmp_path):
    aprhost("convert", folder, tmp_path / "m.gguf")
    types = gguf_keys(tmp_path / "m.gguf")["tokenizer.ggml.token_type"][1]
    assert types[299:] == [gguf.TokenType.NORMAL] + [gguf.TokenType.UNUSED] * 20
    assert (
        aprhost("tokenize", tmp_path / "m.gguf", "--decode", "--jsonl", "-", stdin="[319]\n").stdout == '""\n'
    )


def test_unknown_gguf_keys_come_back_from_a_folder(aprhost, seeded, tmp_path):
    def edit(writer):
        writer.add_key_value("mine.small", [1, 2], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT8)
        writer.add_float64("mine.endless", float("inf"))

    source = write_gguf(seeded("llama").model, tmp_path / "source.gguf", edit=edit)
    aprhost("convert", source, tmp_path / "folder")
    aprhost("convert", tmp_path / "folder", tmp_path / "back.gguf")
    before = list(gguf_keys(source).items())
    assert list(gguf_keys(tmp_path / "back.gguf").items())[: len(before)] == before


def test_entries_yield_to_what_another_tool_has_changed(aprhost, folder, tmp_path):
    aprhost("convert", folder, tmp_path / "m.gguf")
    edited = rewrite_gguf(tmp_path / "m.gguf", tmp_path / "edited.gguf", {"llama.rope.freq_base": 777.0})
    assert "aprhost.source is ignored" in aprhost("convert", edited, tmp_path / "back").stderr
    assert json.loads((tmp_path / "back/config.json").read_text())["rope_theta"] == 777

    name, stored = "blk.0.ffn_up.weight", gguf.GGMLQuantizationType.Q8_0
    values = next(t.data for t in gguf.GGUFReader(edited).tensors if t.name == name)
    requantized = rewrite_gguf(
        tmp_path / "m.gguf", tmp_path / "q.gguf", tensors={name: (gguf.quantize(values, stored), stored)}
    )
    result = aprhost("validate", requantized)
    assert "aprhost.hashes is ignored" in result.stderr and "probes give their ids" in result.stdout


def test_probes_apply_whatever_else_has_changed(aprhost, folder, tmp_path):
    aprhost("convert", folder, tmp_path / "m.gguf")
    merges = gguf_keys(tmp_path / "m.gguf")["tokenizer.ggml.merges"][1]
    edited = rewrite_gguf(
        tmp_path / "m.gguf", tmp_path / "edited.gguf", {"tokenizer.ggml.merges": merges[:1]}
    )
    assert "probe" in aprhost("validate", edited, status=5).stdout
    assert "probe" in aprhost.refusal("convert", edited, tmp_path / "m.apr", status=5)


def test_an_unsupported_model_is_copied_but_not_translated(aprhost, folder, tmp_path):
    edit_json(folder / "config.json", model_type="mamba")
    assert "'mamba' is not supported" in aprhost.refusal("convert", folder, tmp_path / "m.gguf", status=6)
    assert "cannot run this model" in aprhost("convert", folder, tmp_path / "m.apr").stderr
    aprhost("convert", tmp_path / "m.apr", tmp_path / "back")
    assert stored_tensors(tmp_path / "back") == stored_tensors(folder)
    assert (tmp_path / "back/config.json").read_bytes() == (folder / "config.json").read_bytes()


def test_settings_that_the_target_cannot_state_fail_the_verification(aprhost, tmp_path):
    """transformers' Llama has biases on all four attention matrices or on none."""
    model = make_model("llama", attention_bias=True)
    tensors = {name: t for name, t in gguf_tensors(model).items() if "attn_output.bias" not in name}
    source = write_gguf(model, tmp_path / "source.gguf", tensors=tensors)
    assert "failed its verification" in aprhost.refusal("convert", source, tmp_path / "folder", status=5)
    assert list(tmp_path.iterdir()) == [source]

"""Conversions beside other files, and of sources that keep parts in unusual places."""

import json
import shutil

import gguf
import pytest
import transformers
from support.seeded import make_tokenizer, write_gguf


@pytest.fixture
def model(seeded):
    return seeded("qwen2")


@pytest.mark.parametrize("names", [["model-a.safetensors", "model_tuned.safetensors"], ["config.json"]])
def test_force_replaces_only_the_folder_of_one_model(aprhost, model, tmp_path, names):
    for name in names:
        shutil.copy(
            model.folder / ("config.json" if name == "config.json" else "model.safetensors"), tmp_path / name
        )
    aprhost("convert", model.gguf, tmp_path, "--force", status=5)
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_a_sharded_source_is_neither_replaced_nor_shadowed(aprhost, model, tmp_path):
    model.model.save_pretrained(tmp_path, max_shard_size="2MB")
    shutil.copy(model.folder / "tokenizer.json", tmp_path)
    for output in (min(tmp_path.glob("*-of-*")), tmp_path / "model.safetensors"):
        result = aprhost("convert", tmp_path / "model.safetensors.index.json", output, "--force", status=5)
        assert "the source lies there" in result.stderr


def test_our_own_mix_survives_a_round_trip(aprhost, model, tmp_path):
    aprhost("convert", model.folder, tmp_path / "q.gguf", "--quantize", "q4_k_m")
    aprhost("rosetta", "verify", tmp_path / "q.gguf")


@pytest.mark.parametrize("anchor", [b"for m in messages", b"aprhost.hashes"])
def test_validate_sees_a_zeroed_template_or_hash_entry(aprhost, model, tmp_path, anchor):
    path = tmp_path / "m.gguf"
    aprhost("convert", model.gguf, path)
    content = bytearray(path.read_bytes())
    start = content.index(anchor) + len(anchor) + 12  # Past a GGUF string's type and length.
    content[start : start + 8] = bytes(8)
    path.write_bytes(content)
    aprhost("validate", path, status=5)


@pytest.mark.parametrize("output", ["m.gguf", "m.safetensors", "folder"])
def test_additional_templates_are_found_and_kept(aprhost, model, tmp_path, output):
    source = shutil.copytree(model.folder, tmp_path / "source")
    (source / "chat_template.jinja").write_text("plain {{ messages[0].content }}")
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates/tool_use.jinja").write_text("{{ tools[0].function.name }}")
    tools = [{"type": "function", "function": {"name": "weather"}}]
    request = {"messages": [{"role": "user", "content": "a"}], "tools": tools}
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    expected = tokenizer.apply_chat_template(request["messages"], tools=tools, tokenize=False)
    for _ in range(2):
        aprhost("convert", source, tmp_path / output, "--force")
    for path in (source, tmp_path / output):
        assert (
            aprhost.json("tokenize", path, "--messages", "-", stdin=json.dumps(request))["text"] == expected
        )


def test_what_a_manifest_supplies_is_written_for_other_readers(aprhost, model, tmp_path):
    old = write_gguf(
        model.model, tmp_path / "old.gguf", edit=lambda w: w.kv_data[0].pop("tokenizer.ggml.pre")
    )
    (tmp_path / "old.gguf.manifest.toml").write_text('[tokenizer]\npre = "smollm"')
    aprhost("convert", old, tmp_path / "new.gguf")
    assert gguf.GGUFReader(tmp_path / "new.gguf").fields["tokenizer.ggml.pre"].contents() == "smollm"


def test_a_manifest_left_beside_the_output_takes_part_in_verification(aprhost, model, tmp_path):
    (tmp_path / "m.gguf.manifest.toml").write_text('[model]\narchitecture = "gpt2"')
    aprhost("convert", model.folder, tmp_path / "m.gguf", status=5)
    assert not (tmp_path / "m.gguf").exists()


def test_a_stop_token_added_to_a_converted_config_counts(aprhost, model, tmp_path):
    folder = tmp_path / "folder"
    aprhost("convert", model.folder, folder)
    command = ["run", folder, "-p", "fox", "-n", 8]
    tokens = aprhost.json(*command)["tokens"]
    stop = next(token for token in tokens if token < 300)
    config = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps({**config, "eos_token_id": [2, stop]}))
    assert aprhost.json(*command)["tokens"] == tokens[: tokens.index(stop)]


def test_a_pad_id_that_names_ordinary_text_does_not_split_words(aprhost, model, tmp_path):
    tokenizer = make_tokenizer()
    path = write_gguf(
        model.model, tmp_path / "m.gguf", edit=lambda w: w.add_pad_token_id(tokenizer.token_to_id("h"))
    )
    assert aprhost.json("tokenize", path, "-p", "the other") == tokenizer.encode("the other").ids

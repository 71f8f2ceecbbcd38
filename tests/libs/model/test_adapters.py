"""An adapter is never ignored by accident, and never taken for a model."""

import json
import shutil

import pytest
from support import files, logits
from support.families import IDS
from support.foreign import SPARE, assert_gives, plain_gguf


@pytest.fixture(scope="module")
def adapter(family, tmp_path_factory):
    import peft

    folder = tmp_path_factory.mktemp("adapter")
    settings = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(logits.load_oracle(family("qwen3").folder), settings).save_pretrained(folder)
    return folder


@pytest.fixture
def both(family, adapter, tmp_path):
    folder = shutil.copytree(family("qwen3").folder, tmp_path / "both")
    return shutil.copytree(adapter, folder, dirs_exist_ok=True)


def test_an_adapter_beside_the_weights_needs_a_decision(aprhost, family, both, tmp_path):
    for command in [
        ["run", both, "-p", "a"],
        ["run", both / "model.safetensors", "-p", "a"],
        ["convert", both, tmp_path / "m.gguf"],
        ["run", family("qwen3").folder, "-p", "a", "--draft", both],
    ]:
        message = aprhost.refusal(*command, status=6)
        assert "--no-lora" in message and f"--stage lora:adapter={both}" in message
    assert_gives(family("qwen3").logits, aprhost, both, "--no-lora")
    aprhost("convert", both, tmp_path / "out", "--no-lora")
    assert_gives(family("qwen3").logits, aprhost, tmp_path / "out")


def test_the_stage_that_applies_it_is_such_a_decision(aprhost, build, family, adapter, both, tmp_path):
    import peft

    command = ["--add-plugins", build / "tests/stages", "convert", both, tmp_path / "m.gguf", "--stage"]
    assert "--no-lora" in aprhost.refusal(*command, f"lora:adapter={adapter}", status=6)
    aprhost(*command, f"lora:adapter={both}/.")
    adapted = peft.PeftModel.from_pretrained(logits.load_oracle(family("qwen3").folder), adapter)
    assert_gives(logits.oracle(adapted, IDS), aprhost, tmp_path / "m.gguf")


def test_what_does_not_use_those_weights_needs_none(aprhost, family, both):
    aprhost("tokenize", both, "-p", "a")
    aprhost("run", plain_gguf(aprhost, family("qwen3").folder, both / "merged.gguf"), "-p", "a", "-n", 1)


@pytest.mark.parametrize("command", ["inspect", "tensors", "validate"])
def test_a_command_that_only_looks_mentions_the_adapter(aprhost, both, command):
    assert "there is an adapter beside the weights" in aprhost(command, both).stderr
    assert "adapter" not in aprhost(command, both, "--no-lora").stderr.replace(str(both), "")


def test_an_adapters_own_file_can_be_listed_converted_and_compared(aprhost, adapter, tmp_path):
    path = adapter / "adapter_model.safetensors"
    listed = aprhost("tensors", path)
    assert "lora_A" in listed.stdout and "this is an adapter for" in listed.stderr
    aprhost("convert", path, tmp_path / "adapter.apr", "--weights-only")
    aprhost("diff", path, path)


def test_a_comparison_does_not_overlook_the_adapter(aprhost, family, both):
    assert "--no-lora" in aprhost.refusal("diff", family("qwen3").folder, both, status=6)


def test_an_adapter_alone_is_named_with_its_base(aprhost, adapter):
    base = json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    for path in [adapter, adapter / "adapter_model.safetensors"]:
        for options in [[], ["--no-lora"]]:
            message = aprhost.refusal("run", path, "-p", "a", *options, status=6)
            assert f"an adapter for the base model '{base}'" in message


def test_an_adapter_in_gguf_is_named_with_its_base(aprhost, tmp_path):
    def describe(writer):
        writer.add_type("adapter")
        writer.add_base_model_name(0, "Qwen3 0.6B")

    path = files.write_gguf(tmp_path / "m.gguf", {"blk.0.attn_q.weight.lora_a": SPARE}, describe)
    assert "an adapter for the base model 'Qwen3 0.6B'" in aprhost.refusal("run", path, "-p", "a", status=6)

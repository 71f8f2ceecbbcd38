"""What a stage or an adapter does reaches the output, or is refused."""

import json
import shutil

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file, save_file
from support import logits
from support.files import gguf_keys
from support.seeded import CHAT_TEMPLATE, make_model, write_gguf

OUTPUTS = ["m.gguf", "m.apr", "m.safetensors", "folder"]
IDS = [1, 40, 299, 7, 150, 33]
MESSAGES = [{"role": "user", "content": "hi"}]
TEMPLATE = "Q: {{ messages[0].content }} A:"


@pytest.fixture
def convert(aprhost, build):
    def run(source, output, *options, status=0):
        plugins = build / "tests/stages"
        result = aprhost("--add-plugins", plugins, "convert", source, output, *options, status=status)
        assert output.exists() == (status == 0)
        return result.stderr

    return run


def prompt_of(aprhost, model):
    return aprhost.json("tokenize", model, "--messages", "-", stdin=json.dumps({"messages": MESSAGES}))[
        "text"
    ]


def their_prompt(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False)


def write_adapter(folder, value=0.01, **files):
    """As PEFT saves one, for the seeded Llama."""
    folder.mkdir()
    stem = "base_model.model.model.layers.1.mlp.up_proj"
    shapes = {"A": (2, 96), "B": (160, 2)}
    tensors = {
        f"{stem}.lora_{half}.weight": np.full(shape, value, np.float32) for half, shape in shapes.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 4}')
    for name, content in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(content)
    return f"lora:adapter={folder}"


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
@pytest.mark.parametrize(
    ("kind", "tensor"),
    [("F32", "output_norm.weight"), ("F16", "blk.1.ffn_up.weight"), ("BF16", "token_embd.weight")],
)
def test_a_stage_cannot_write_what_is_not_finite(convert, seeded, tmp_path, kind, tensor, value):
    source = write_gguf(seeded("llama").model, tmp_path / "source.gguf", kind)
    message = convert(source, tmp_path / "m.gguf", "--stage", f"edit:tensor={tensor},real={value}", status=5)
    assert f"'{tensor}' from stage 'edit' is not finite" in message


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_nor_can_an_adapter(convert, seeded, tmp_path, value):
    stage = write_adapter(tmp_path / "adapter", value)
    message = convert(seeded("llama").folder, tmp_path / "folder", "--stage", stage, status=5)
    assert "layers.1.mlp.up_proj.weight' from stage 'lora' is not finite" in message


@pytest.mark.parametrize("output", OUTPUTS)
def test_nor_is_a_source_with_such_a_weight_called_verified(convert, seeded, tmp_path, output):
    source = shutil.copytree(seeded("llama").folder, tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["lm_head.weight"][300, 5] = np.nan
    save_file(tensors, source / "model.safetensors")
    message = convert(source, tmp_path / output, status=5)
    assert "'lm_head.weight' of the source is not finite: it has NaN in row 300" in message


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_setting_that_a_stage_changes_is_not_undone_by_the_way_back(convert, seeded, tmp_path, output):
    stage = "edit:key=llama.rope.freq_base,real=777"
    convert(seeded("llama").folder, tmp_path / output, "--stage", stage)
    convert(tmp_path / output, tmp_path / "back")
    changed = make_model("llama", rope_parameters={"rope_type": "default", "rope_theta": 777.0})
    actual = logits.oracle(logits.load_oracle(tmp_path / "back"), IDS)
    assert logits.largest_difference(logits.oracle(changed, IDS), actual) < logits.REFERENCE_BOUND


@pytest.mark.parametrize("kind", ["folder", "gguf"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_template_that_a_stage_sets_is_the_only_one(aprhost, convert, seeded, tmp_path, kind, output):
    stage = f"edit:key=tokenizer.chat_template,text={TEMPLATE}"
    convert(getattr(seeded("llama"), kind), tmp_path / output, "--stage", stage)
    convert(tmp_path / output, tmp_path / "back")
    convert(tmp_path / output, tmp_path / "back.gguf")
    assert prompt_of(aprhost, tmp_path / output) == their_prompt(tmp_path / "back") == "Q: hi A:"
    assert gguf_keys(tmp_path / "back.gguf")["tokenizer.chat_template"][1] == TEMPLATE


@pytest.mark.parametrize("output", ["m.gguf", "folder"])
def test_so_is_an_end_token(aprhost, convert, seeded, tmp_path, output):
    convert(
        seeded("llama").folder, tmp_path / output, "--stage", "edit:key=tokenizer.ggml.eos_token_id,count=0"
    )
    convert(tmp_path / output, tmp_path / "back")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "back").eos_token_id == 0
    assert 0 in aprhost.json("inspect", tmp_path / output)["tokenizer"]["stop_tokens"]


@pytest.mark.parametrize("kind", ["folder", "gguf"])
@pytest.mark.parametrize(
    "files",
    [{"chat_template_jinja": TEMPLATE}, {"tokenizer_config_json": json.dumps({"chat_template": TEMPLATE})}],
    ids=["file", "config"],
)
def test_an_adapter_brings_its_template(aprhost, convert, seeded, tmp_path, kind, files):
    source = getattr(seeded("llama"), kind)
    if kind == "folder":
        source = shutil.copytree(source, tmp_path / "source")
        (source / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    stage = write_adapter(tmp_path / "adapter", **files)
    for output in ["m.gguf", "folder"]:
        convert(source, tmp_path / output, "--stage", stage)
        assert prompt_of(aprhost, tmp_path / output) == "Q: hi A:"
    assert their_prompt(tmp_path / "folder") == "Q: hi A:"
    assert gguf_keys(tmp_path / "m.gguf")["tokenizer.chat_template"][1] == TEMPLATE


@pytest.mark.parametrize("kind", ["folder", "gguf"])
def test_an_adapter_brings_its_tokenizer_and_leaves_a_template_that_it_lacks(
    aprhost, convert, seeded, tmp_path, kind
):
    stage = write_adapter(tmp_path / "adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(seeded("llama").folder)
    tokenizer.add_special_tokens({"eos_token": "<done>"})
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "adapter")
    convert(getattr(seeded("llama"), kind), tmp_path / "m.gguf", "--stage", stage)
    assert aprhost.json("tokenize", tmp_path / "m.gguf", "-p", "the<done>") == tokenizer.encode("the<done>")
    assert gguf_keys(tmp_path / "m.gguf")["tokenizer.ggml.eos_token_id"][1] == tokenizer.eos_token_id
    assert prompt_of(aprhost, tmp_path / "m.gguf") == their_prompt(seeded("llama").folder)

"""The conversion gates at their strictest: bytes survive a round trip, and logits every format.

G is GGUF, A is APR and S is SafeTensors.
"""

import json
import shutil

import gguf
import numpy as np
import pytest
from support import apr
from support.files import gguf_keys, stored_tensors
from support.logits import REFERENCE_BOUND, largest_difference, load_oracle, oracle, trace
from support.seeded import make_model, write_folder

IDS = [1, 40, 299, 7, 150, 33, 2, 260]
EXTENSIONS = ["gguf", "apr", "safetensors"]
QUESTION = "What is 2+2?"


def behaviour(aprhost, model, reply_tokens=8):
    reply = aprhost.json("run", model, "-p", QUESTION, "--max-tokens", reply_tokens)
    return reply["prompt_tokens"], reply["tokens"], reply["text"], trace(aprhost, model, IDS).tobytes()


def contents(path):
    return apr.parse(path.read_bytes())[1] if path.suffix == ".apr" else stored_tensors(path)


def pass_the_gates(aprhost, source, folder):
    """One walk through all six directions, each output in a folder of its own."""
    own = "gguf" if source.suffix == ".gguf" else "safetensors"
    other = "safetensors" if own == "gguf" else "gguf"
    expected = behaviour(aprhost, source)
    seen = {own: stored_tensors(source)}
    model = source
    for step, extension in enumerate(["apr", other, own, other, "apr", own, own]):
        output = folder / str(step) / f"model.{extension}"
        aprhost("rosetta", "convert", model, output)
        if model != source:
            shutil.rmtree(model.parent)
        model = output
        assert behaviour(aprhost, model) == expected, model
        tensors = contents(model)
        same = seen.setdefault(extension, tensors) == tensors
        assert same, model
    if own == "gguf":
        assert (
            aprhost.json("inspect", source, "--full")["metadata"].items()
            <= metadata_of(aprhost, model).items()
        )
    else:
        aprhost("convert", model, folder / "back")
        for file in source.glob("*.json"):
            assert (folder / "back" / file.name).read_bytes() == file.read_bytes()
        shutil.rmtree(folder / "back")
    assert "failed" not in aprhost("validate", model).stdout
    shutil.rmtree(model.parent)


def metadata_of(aprhost, model):
    return aprhost.json("inspect", model, "--full")["metadata"]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("kind", ["folder", "gguf", "q4_k_m"])
def test_seeded_models_pass_the_gates(aprhost, seeded, tmp_path, architecture, kind):
    source = seeded(architecture).folder if kind == "folder" else seeded(architecture).gguf
    if kind == "q4_k_m":
        source = quantized(aprhost, source, tmp_path)
    pass_the_gates(aprhost, source, tmp_path)


def quantized(aprhost, source, folder):
    aprhost("convert", source, folder / "q4_k_m.gguf", "--quantize", "q4_k_m")
    return folder / "q4_k_m.gguf"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_models_pass_the_gates(aprhost, request, tmp_path, name):
    pass_the_gates(aprhost, request.getfixturevalue(name), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "gpt2", "qwen2"])
@pytest.mark.parametrize("mix", ["F32", "Q4_K_M"])
def test_the_files_of_llama_cpp_pass_the_gates(aprhost, peer_gguf, tmp_path, name, mix):
    pass_the_gates(aprhost, peer_gguf(name, mix), tmp_path)


def test_stdout_is_the_same_from_gguf_and_apr(aprhost, seeded, tmp_path):
    aprhost("rosetta", "convert", seeded("qwen2").gguf, tmp_path / "model.apr")
    texts = {
        aprhost("run", m, "-p", "2+2=", "--max-tokens", 8).stdout
        for m in [seeded("qwen2").gguf, tmp_path / "model.apr"]
    }
    assert len(texts) == 1 and len(texts.pop()) > 3


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_each_dialect_is_laid_out_as_its_own_tools_do_it(aprhost, seeded, tmp_path, architecture):
    """Q and K rows by head, with fewer key heads; none moved for Qwen2; GPT-2's matrices transposed."""
    model = seeded(architecture)
    aprhost("convert", model.folder, tmp_path / "m.gguf")
    assert stored_tensors(tmp_path / "m.gguf") == stored_tensors(model.gguf)
    ours = gguf_keys(tmp_path / "m.gguf")
    assert {key: ours.get(key) for key in gguf_keys(model.gguf)} == gguf_keys(model.gguf)
    aprhost("convert", model.gguf, tmp_path / "folder")
    assert stored_tensors(tmp_path / "folder") == stored_tensors(model.folder)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_transformers_loads_a_portable_folder_of_exactly_the_decoded_weights(
    aprhost, seeded, tmp_path, architecture
):
    import transformers

    # Made from the folder, so that its config is restored; and from the GGUF, so that one is written.
    for name in ["folder", "gguf"]:
        source = quantized(aprhost, getattr(seeded(architecture), name), tmp_path / name)
        folder = tmp_path / name / "portable"
        assert "portable: for aprhost, transformers" in aprhost("convert", source, folder).stderr
        ours = trace(aprhost, source, IDS, "--backend", "reference")
        assert largest_difference(oracle(load_oracle(folder), IDS), ours) < REFERENCE_BOUND

        aprhost("convert", folder, tmp_path / name / "floats.gguf")
        assert {
            name: data for name, (_, _, data) in stored_tensors(tmp_path / name / "floats.gguf").items()
        } == {
            t.name: gguf.dequantize(t.data, t.tensor_type).tobytes() for t in gguf.GGUFReader(source).tensors
        }
    messages = [{"role": "user", "content": QUESTION}]
    theirs = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    assert theirs == behaviour(aprhost, source)[0]


def test_lossless_blocks_keep_their_rows_in_safetensors(aprhost, seeded, tmp_path):
    """GPT-2's float matrices are transposed there, but blocks cannot be."""
    source = quantized(aprhost, seeded("gpt2").gguf, tmp_path)
    assert "only aprhost" in aprhost("convert", source, tmp_path / "folder", "--lossless").stderr
    _, (outputs, _), blocks = stored_tensors(source)["blk.0.ffn_down.weight"]
    stored = stored_tensors(tmp_path / "folder")["transformer.h.0.mlp.c_proj.weight"]
    assert stored == ("U8", [outputs, len(blocks) // outputs], blocks)
    aprhost("convert", tmp_path / "folder", tmp_path / "cast.safetensors", "--stage", "cast")
    aprhost("convert", source, tmp_path / "portable.safetensors", "--portable")
    assert stored_tensors(tmp_path / "cast.safetensors") == stored_tensors(tmp_path / "portable.safetensors")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_weights_keep_their_bits(aprhost, tmp_path, dtype):
    import torch

    model = make_model("qwen2").to(getattr(torch, dtype))
    with torch.no_grad():
        for weight in model.parameters():
            weight.view(torch.int16).view(-1)[:4] = torch.tensor([1, 0x81, -0x8000, 0x0200])  # Tiny, and -0.
    source = write_folder(model, tmp_path / "source")
    aprhost("convert", source, tmp_path / "m.gguf")
    types = {(len(shape), name) for name, shape, _ in stored_tensors(tmp_path / "m.gguf").values()}
    assert types == {(1, "F32"), (2, {"bfloat16": "BF16", "float16": "F16"}[dtype])}
    pass_the_gates(aprhost, source, tmp_path)

    # The config that comes back must not make transformers round decoded weights.
    aprhost("convert", quantized(aprhost, source, tmp_path), tmp_path / "decoded")
    assert json.loads((tmp_path / "decoded/config.json").read_text())["dtype"] == "float32"


def test_a_bare_gpt2_with_its_masks_comes_back(aprhost, seeded, tmp_path):
    from safetensors.numpy import load_file, save_file

    source = shutil.copytree(seeded("gpt2").folder, tmp_path / "source")
    tensors = {
        name.removeprefix("transformer."): t for name, t in load_file(source / "model.safetensors").items()
    }
    for layer in range(2):
        tensors[f"h.{layer}.attn.bias"] = np.tril(np.ones((1, 1, 512, 512), np.float32))
        tensors[f"h.{layer}.attn.masked_bias"] = np.array(-1e4, np.float32)
    save_file(tensors, source / "model.safetensors", {"format": "pt", "unknown": "kept"})
    aprhost("convert", source, tmp_path / "m.gguf")
    assert stored_tensors(tmp_path / "m.gguf") == stored_tensors(seeded("gpt2").gguf)
    assert aprhost.json("rosetta", "verify", source, "--intermediate", "gguf")["identical"]
    pass_the_gates(aprhost, source, tmp_path)


def test_the_same_input_gives_the_same_bytes(aprhost, seeded, tmp_path):
    moved = shutil.copytree(seeded("qwen2").folder, tmp_path / "moved")
    for extension in EXTENSIONS:
        first, second = tmp_path / f"first.{extension}", tmp_path / f"second.{extension}"
        aprhost("convert", seeded("qwen2").folder, first, "--quantize", "q4_k_m")
        aprhost("convert", moved, second, "--quantize", "Q4_K_M")
        assert first.read_bytes() == second.read_bytes()


def test_rosetta_chain(aprhost, seeded, tmp_path):
    source = seeded("llama").gguf
    for formats in [["gguf", "apr", "st", "gguf"], ["APR", "safetensors", "gguf"]]:
        report = aprhost.json("rosetta", "chain", source, *formats, "--work-dir", tmp_path, "--force")
        assert sorted(p.name for p in tmp_path.iterdir()) == [
            "step_0.apr",
            "step_1.safetensors",
            "step_2.gguf",
        ]
        assert report["output"] == str(tmp_path / "step_2.gguf")
        assert stored_tensors(tmp_path / "step_2.gguf") == stored_tensors(source)
    assert "unknown format 'onnx'" in aprhost.refusal("rosetta", "chain", source, "onnx", status=2)


def test_rosetta_verify_sees_a_difference(aprhost, seeded, tmp_path):
    source = quantized(aprhost, seeded("qwen2").gguf, tmp_path)
    for intermediate in EXTENSIONS:
        assert (
            "identical"
            in aprhost(
                "rosetta", "verify", source, "--intermediate", intermediate, "--work-dir", tmp_path
            ).stdout
        )
    report = aprhost.json("rosetta", "verify", source, "--portable", "--work-dir", tmp_path, status=5)
    assert "tensor 'blk.0.attn_q.weight' is f32 [256, 256], not q4_k [256, 256]" in report["differences"]
    assert list(tmp_path.iterdir()) == [source]


def test_the_plan_names_each_step_and_its_losses(aprhost, seeded, tmp_path):
    result = aprhost(
        "convert", seeded("llama").folder, tmp_path / "m.apr", "--quantize", "q4_k_m", "--dry-run", "--json"
    )
    plan = {step["step"]: "\n".join(step["notes"]) for step in json.loads(result.stdout)["plan"]}
    assert list(plan) == ["read safetensors", "dialect huggingface to gguf", "stage quantize", "write apr"]
    assert "reorders the rows of 4 Q and K" in plan["dialect huggingface to gguf"]
    # Rows of 96 and 160 hold no block of 256, and the plan says what they get instead.
    assert "q5_0 in place of q4_k" in plan["stage quantize"] and "bits per weight" in plan["stage quantize"]
    assert "q4_k" not in plan["write apr"] and "3. stage quantize" in result.stderr
    assert list(tmp_path.iterdir()) == []

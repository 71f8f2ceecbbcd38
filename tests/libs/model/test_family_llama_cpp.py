"""Each family to and from llama.cpp."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
from safetensors.numpy import load_file, save_file
from support import logits
from support.families import CONFIGS, FAMILIES, IDS, WINDOW, with_config
from support.files import gguf_keys, stored_tensors, table
from support.foreign import assert_gives, with_tensors
from support.llama_cpp import quantize
from support.seeded import VOCABULARY

pytestmark = pytest.mark.slow

WIDE = [name for name in CONFIGS if name.endswith("-wide")]


def as_published(config):
    """The converter knows only the older spelling of Gemma 4's second head size."""
    if config.pop("per_layer_config", None):
        config["global_head_dim"] = 64


def with_drafting_layer(source, folder):
    with_config(source, folder, {"mtp_num_hidden_layers": 1})
    tensors = load_file(folder / "model.safetensors")
    last = "model.layers.3."
    tensors |= {name.replace(last, "mtp.layers.0."): t for name, t in tensors.items() if last in name}
    tensors["mtp.fc.weight"] = np.ones((64, 128), np.float32)
    save_file(tensors, folder / "model.safetensors")
    return folder


def as_mistral_small(source, folder):
    with_tensors(source, folder, lambda tensors: {f"language_model.{k}": t for k, t in tensors.items()})
    text = json.loads((folder / "config.json").read_text())
    del text["architectures"]
    whole = {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "text_config": text,
    }
    (folder / "config.json").write_text(json.dumps(whole))
    return folder


@pytest.fixture(scope="module")
def theirs(llama_cpp, family, tmp_path_factory):
    """Gives the GGUF that llama.cpp's converter makes of a family."""
    root = tmp_path_factory.mktemp("theirs")
    folders = [with_config(family(name).folder, root / name, as_published) for name in FAMILIES + WIDE]
    # It cuts one of Gemma's embeddings to the number of tokens that this file has, and reads no more of it.
    for folder in folders:
        counted = {"model": {"vocab": [""] * VOCABULARY}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(counted))
    folders.append(with_drafting_layer(family("qwen3.5").folder, root / "drafting"))
    folders.append(as_mistral_small(family("nemo").folder, root / "mistral3"))
    script = Path(support.__file__).parent / "peer_converter.py"
    subprocess.run([sys.executable, script, llama_cpp, *folders], check=True)
    return lambda name: root / f"{name}.gguf"


def reference(aprhost, model):
    return logits.trace(aprhost, model, IDS, "--backend", "reference")


def test_we_run_its_mistral_small(aprhost, family, theirs):
    assert gguf_keys(theirs("mistral3"))["general.architecture"][1] == "mistral3"
    assert_gives(family("nemo").logits, aprhost, theirs("mistral3"))


@pytest.mark.parametrize("name", FAMILIES)
def test_we_run_its_gguf(aprhost, family, theirs, tmp_path, name):
    actual = reference(aprhost, theirs(name))
    # It drops Mistral's window.
    count = WINDOW if name == "mistral" else len(IDS)
    expected = family(name).logits[:count]
    assert logits.largest_difference(expected, actual[:count]) < logits.REFERENCE_BOUND
    aprhost("convert", theirs(name), tmp_path / "folder")
    assert reference(aprhost, tmp_path / "folder").tobytes() == actual.tobytes()
    assert aprhost.json("rosetta", "verify", theirs(name), "--work-dir", tmp_path)["identical"]


@pytest.mark.parametrize("name", [*FAMILIES, "llama3-odd", "gemma4-odd"])
def test_it_runs_our_gguf(aprhost, family, peer_logits, tmp_path, name):
    notes = aprhost("convert", family(name).folder, tmp_path / "m.gguf").stderr
    # It has no window for these two, and convert says so.
    lacks_window = name in {"mistral", "phi3"}
    assert ("llama.cpp will not read" in notes) == lacks_window
    count = WINDOW if lacks_window else len(IDS)
    actual = peer_logits(tmp_path / "m.gguf", IDS[:count], False)
    assert logits.mean_kl(family(name).logits[:count], actual) < logits.FLOAT_KL_BOUND


@pytest.mark.parametrize("name", FAMILIES)
def test_our_tensors_are_its_tensors(aprhost, family, theirs, tmp_path, name):
    aprhost("convert", family(name).folder, tmp_path / "m.gguf")
    ours, its = stored_tensors(tmp_path / "m.gguf"), stored_tensors(theirs(name))
    assert ours.keys() == its.keys()
    # Its exponential is not always rounded to nearest.
    assert [key for key in ours if ours[key] != its[key] and not key.endswith("ssm_a")] == []


@pytest.mark.parametrize("name", WIDE)
def test_its_quantized_files(aprhost, llama_cpp, family, theirs, peer_logits, tmp_path, name):
    its, ours = quantize(llama_cpp, theirs(name), tmp_path / "its.gguf", "Q4_K_M"), tmp_path / "ours.gguf"
    aprhost("convert", theirs(name), ours, "--quantize", "q4_k_m")
    assert table(aprhost, ours) == table(aprhost, its)
    exact = reference(aprhost, its)
    fast = logits.trace(aprhost, its, IDS, "--backend", "cpu", "--threads", 1)
    assert logits.mean_kl(exact, fast) < 1.5 * logits.mean_kl(exact, peer_logits(its, IDS, False))


def test_layers_that_predict_further_tokens_are_left_out(aprhost, family, theirs):
    for model in (theirs("drafting"), theirs("drafting").with_suffix("")):
        errors = aprhost("run", model, "-p", "fox", "-n", 1, "--backend", "reference").stderr
        assert "left out: the layers that predict further tokens (12 tensors)" in errors
        difference = logits.largest_difference(family("qwen3.5").logits, reference(aprhost, model))
        assert difference < logits.REFERENCE_BOUND

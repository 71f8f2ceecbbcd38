"""Folders that mlx-lm has converted and saved, against mlx-lm's own logits."""

import json
import shutil

import numpy as np
import pytest
from support import logits
from support.foreign import SOME_IDS, assert_gives, with_tensors


def through_mlx(source, target):
    """Does what mlx_lm.convert does to the model's files, and returns the logits of the result."""
    import mlx.core as mx
    from mlx_lm import utils

    model, config = utils.load_model(source)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.safetensors"))
    utils.save_model(target, model)
    utils.save_config(config, target / "config.json")
    with mx.stream(mx.cpu):
        mx.disable_compile()  # It would need a C++ compiler.
        return np.array(utils.load_model(target)[0](mx.array([SOME_IDS]))[0])


def as_published(name, family, seeded, folder):
    """mlx-lm reads the spellings of the published checkpoints."""
    source = seeded(name).folder if name == "gpt2" else family(name).folder
    prefix = "transformer." * (name == "gpt2")
    with_tensors(source, folder, lambda tensors: {key.removeprefix(prefix): t for key, t in tensors.items()})
    config = json.loads((folder / "config.json").read_text())
    if name == "qwen3.5":
        config = {"model_type": "qwen3_5", "text_config": config, "tie_word_embeddings": False}
    elif name == "gpt2":
        config["n_ctx"] = config["n_positions"]
    else:
        config |= {"num_experts": config.pop("num_local_experts"), "rope_theta": 5000.0}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3-moe", "gpt2"])
def test_a_float_folder_runs_and_converts(aprhost, family, seeded, tmp_path, name):
    model = tmp_path / "mlx"
    expected = through_mlx(as_published(name, family, seeded, tmp_path / "source"), model)
    assert_gives(expected, aprhost, model)
    aprhost("convert", model, tmp_path / "m.gguf")
    assert_gives(expected, aprhost, tmp_path / "m.gguf")
    aprhost("convert", model, tmp_path / "folder")
    theirs = logits.oracle(logits.load_oracle(tmp_path / "folder"), SOME_IDS)
    assert logits.largest_difference(expected, theirs) < logits.REFERENCE_BOUND


def test_the_name_of_the_format_alone_changes_nothing(aprhost, family, tmp_path):
    from safetensors.numpy import load_file, save_file

    weights = shutil.copytree(family("qwen3.5").folder, tmp_path / "m") / "model.safetensors"
    save_file(load_file(weights), weights, {"format": "mlx"})
    assert_gives(family("qwen3.5").logits, aprhost, weights.parent)

"""What users stored with version 1 opens whole. That version made the archive, through make_files.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support.logits import REFERENCE_BOUND, largest_difference, trace

ARCHIVE = Path(__file__).parent / "v1/files.tar.xz"

with tarfile.open(ARCHIVE) as listing:
    MODELS = [path.name for path in map(Path, listing.getnames()) if path.parent.name == "models"]
    INPUTS = json.load(listing.extractfile("./inputs.json"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("v1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    return root


def assert_gives_the_logits_of_transformers(aprhost, stored, model, name, *flags):
    logits = trace(aprhost, model, INPUTS["ids"], "--backend", "reference", *flags)
    assert largest_difference(np.load(stored / f"logits/{name}.npy"), logits[-1:]) < REFERENCE_BOUND


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_runs_validates_and_converts(aprhost, stored, tmp_path, name):
    model = stored / "models" / name
    assert_gives_the_logits_of_transformers(aprhost, stored, model, name)
    validation = aprhost("validate", model, "--json")
    assert validation.stderr == ""  # An entry that no longer applies would give a notice.
    checks = json.loads(validation.stdout)["checks"]
    assert {"hashes", "tokenizer"} <= {check["name"] for check in checks if check["outcome"] == "passed"}
    again = tmp_path / ("again.safetensors" if model.suffix == ".gguf" else "again.gguf")
    aprhost("convert", model, again)
    assert_gives_the_logits_of_transformers(aprhost, stored, again, name)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("mistral")])
def test_a_printed_manifest_still_matches_its_model(aprhost, stored, name):
    command = ["tokenize", stored / "models" / name, "--manifest", stored / f"manifests/{name}.toml"]
    assert aprhost.json(*command, "-p", INPUTS["text"]) == INPUTS["text_ids"]


def test_a_saved_chat_loads_and_is_saved_again_whole(aprhost, stored, tmp_path):
    turns = f"/load {stored / 'chat.json'}\n/save {tmp_path / 'again.json'}\n"
    aprhost("chat", stored / "models/mistral.gguf", stdin=turns)
    messages = json.loads((stored / "chat.json").read_text())["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant"]
    assert json.loads((tmp_path / "again.json").read_text())["messages"] == messages


def test_a_download_is_listed_and_runs_offline(aprhost, stored, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(stored / "hf/hub"))
    (row,) = aprhost.json("list")
    assert_gives_the_logits_of_transformers(aprhost, stored, row["reference"], "mistral.gguf", "--offline")
    aprhost("run", "hf://org/model", "-p", "the fox", "-n", 1, "--offline")

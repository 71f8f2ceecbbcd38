"""The cache, shared with huggingface_hub, and commands that take hf:// references."""

import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from support.hub import REPOSITORY, etag
from support.tiny import write_tiny

REF = f"hf://{REPOSITORY}"


@pytest.fixture(scope="module")
def model(seeded):
    return {path.name: path.read_bytes() for path in seeded("qwen2").folder.iterdir()}


def run(aprhost, model=REF, **options):
    return aprhost("run", model, "-p", "the fox", "-n", 4, **options)


@pytest.mark.parametrize("listing", [True, False])
def test_a_model_runs_as_its_folder_does_and_then_without_a_request(aprhost, hub, seeded, model, listing):
    hub.listing = listing
    hub.publish(model)
    expected = run(aprhost, seeded("qwen2").folder).stdout
    assert run(aprhost).stdout == expected
    hub.requests.clear()
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        result = run(aprhost, env=env)
        assert result.stdout == expected and "cached files" not in result.stderr
    aprhost("tokenize", REF, "-p", "the fox")
    assert hub.requests == []


def test_tokenize_leaves_the_weights_and_run_adds_them(aprhost, hub, model):
    hub.publish(model)
    aprhost("tokenize", REF, "-p", "the fox")
    assert "model.safetensors" not in hub.downloads()
    hub.requests.clear()
    assert "lacks model.safetensors" in run(aprhost, status=10, env={"HF_HUB_OFFLINE": "true"}).stderr
    assert hub.requests == []
    run(aprhost)
    assert hub.downloads() == ["model.safetensors"]


def test_huggingface_hub_reuses_our_files(aprhost, hub, cache, model, python_client):
    commit = hub.publish({**model, "README.md": b"Hello"})
    path = aprhost.json("pull", REF)["path"]
    assert huggingface_hub.snapshot_download(REPOSITORY, local_files_only=True, **python_client) == path
    scan = huggingface_hub.scan_cache_dir(cache.parent)
    assert scan.warnings == []
    assert [(r.commit_hash, r.refs, r.nb_files) for repo in scan.repos for r in repo.revisions] == [
        (commit, {"main"}, len(model))
    ]
    hub.requests.clear()
    assert huggingface_hub.snapshot_download(REPOSITORY, **python_client) == path
    assert hub.downloads() == ["README.md"]


def test_we_reuse_its_snapshot_without_a_request(aprhost, hub, model, python_client):
    hub.publish(model)
    huggingface_hub.snapshot_download(REPOSITORY, **python_client)
    hub.requests.clear()
    run(aprhost)
    assert hub.requests == []


@pytest.mark.parametrize("left_out", ["model.safetensors", "generation_config.json", "tokenizer.json"])
@pytest.mark.parametrize("as_snapshot", [True, False])
def test_we_complete_its_partial_snapshot(aprhost, hub, model, python_client, left_out, as_snapshot):
    hub.publish(model)
    if as_snapshot:
        huggingface_hub.snapshot_download(REPOSITORY, ignore_patterns=left_out, **python_client)
    else:
        for name in model.keys() - {left_out}:
            huggingface_hub.hf_hub_download(REPOSITORY, name, **python_client)
    hub.requests.clear()
    run(aprhost)
    assert hub.downloads() == [left_out]


def test_weights_without_a_tokenizer_wait_for_a_busy_hub(aprhost, hub, model, python_client, system):
    hub.publish(model)
    for name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(REPOSITORY, name, **python_client)
    hub.faults["hub"] = [lambda request: request.reply(503)]
    assert "trying again" in run(aprhost, env=system.env).stderr


def test_blobs_that_are_links_and_snapshots_that_are_not(aprhost, hub, cache, model, tmp_path):
    hub.publish(model)
    snapshot = Path(aprhost.json("pull", REF)["path"])
    blob = (snapshot / "model.safetensors").resolve()
    blob.symlink_to(shutil.move(blob, tmp_path / "elsewhere"))
    shutil.move((snapshot / "config.json").resolve(), snapshot / "config.json")
    assert aprhost.json("pull", REF)["downloaded"] == []
    run(aprhost)
    (tmp_path / "elsewhere").unlink()
    hub.requests.clear()
    run(aprhost)
    assert hub.downloads() == ["model.safetensors"]


def test_only_pull_moves_to_a_newer_revision(aprhost, hub, cache):
    files = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors": b"weights"}
    old = hub.publish(files)
    aprhost("pull", REF)
    new = hub.publish({**files, "config.json": b"{ }", "generation_config.json": b"other"})
    hub.headers = {"ETag": "0" * 40}
    aprhost.refusal("pull", REF, status=5)
    assert (cache / "refs/main").read_text() == old
    hub.headers = {}
    assert aprhost.json("pull", REF)["downloaded"] == ["config.json", "generation_config.json"]
    assert (cache / "refs/main").read_text() == new


def test_pull_finds_and_repairs_damage_that_keeps_the_size(aprhost, hub, cache):
    hub.publish({"m.gguf": b"weights"})
    path = Path(aprhost.json("pull", REF)["path"])
    (cache / "blobs" / etag("m.gguf", b"weights")).write_bytes(bytes(7))
    assert "m.gguf is damaged" in aprhost("pull", REF).stderr
    assert path.read_bytes() == b"weights"


def test_where_the_cache_is(aprhost, hub, tmp_path):
    hub.publish({"m.gguf": b"weights"})
    env = {"HF_HOME": "", "XDG_CACHE_HOME": ""}
    for variable, value, folder in [
        ("HOME", tmp_path, ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", tmp_path / "a", "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HF_HUB_CACHE", tmp_path / "c", "c"),
    ]:
        env[variable] = str(value)
        assert Path(aprhost.json("pull", REF, env=env)["path"]).parents[3] == tmp_path / folder


@pytest.mark.heavy
def test_the_real_hub(aprhost, hub_model, tmp_path):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    expected = hub_model(repository, weights=False)
    env = {"HF_HUB_CACHE": str(tmp_path)}
    result = aprhost.json("pull", f"hf://{repository}", "--no-weights", env=env)
    assert {"config.json", "tokenizer.json"} <= set(result["downloaded"])
    for name in result["files"]:
        ours = Path(result["path"]) / name
        assert ours.read_bytes() == (expected / name).read_bytes()
        assert os.readlink(ours) == os.readlink(expected / name)
    offline = {**env, "HF_HUB_OFFLINE": "1"}
    assert aprhost("tokenize", f"hf://{repository}", "-p", "Hello", env=offline).stdout.strip() == "[19556]"


def test_a_partial_pull_keeps_the_model_working_offline(aprhost, hub, model):
    offline = {"HF_HUB_OFFLINE": "1"}
    hub.publish(model)
    expected = run(aprhost).stdout
    hub.publish({**model, "README.md": b"New"})
    aprhost("pull", REF, "--no-weights")
    assert run(aprhost, env=offline).stdout == expected
    assert "nor checked" in aprhost.refusal("pull", REF, status=10, env=offline)


@pytest.mark.parametrize("offline", ["", "1"])
def test_tokenize_does_without_the_shards_of_a_cached_index(aprhost, hub, tmp_path, python_client, offline):
    folder = write_tiny(tmp_path / "m")
    files = {path.name.replace("model.s", "shard.s"): path.read_bytes() for path in folder.iterdir()}
    hub.publish(files | {"model.safetensors.index.json": b'{"weight_map": {"t": "shard.safetensors"}}'})
    huggingface_hub.snapshot_download(REPOSITORY, ignore_patterns="*.safetensors", **python_client)
    ids = aprhost.json("tokenize", REF, "-p", "the fox", env={"HF_HUB_OFFLINE": offline})
    assert ids == aprhost.json("tokenize", folder, "-p", "the fox")
    assert "shard.safetensors" not in hub.downloads()

"""Caches on file systems without working locks or links."""

import os
import random
import subprocess
import threading
from pathlib import Path

import huggingface_hub
import pytest
from support.hub import REPOSITORY, etag

REF = f"hf://{REPOSITORY}"
CONTENT = random.Random(2).randbytes(100_000)


def test_no_locks(aprhost, hub, system):
    hub.publish({"m.gguf": CONTENT})
    assert (
        Path(aprhost.json("pull", REF, env=system.env | {"SHIM_LOCKS": "none"})["path"]).read_bytes()
        == CONTENT
    )


@pytest.mark.parametrize("late_bytes", [CONTENT, CONTENT[::-1]], ids=["right", "wrong"])
def test_a_lock_that_holds_nobody_off_spoils_nothing(aprhost, hub, cache, system, late_bytes):
    """One process stalls in a download, another does the whole of it, and then the first goes on."""
    hub.publish({"m.gguf": CONTENT})
    stalled, release = threading.Event(), threading.Event()
    hub.faults["storage"] = [
        lambda request: request.send_content(CONTENT, cut_at=5000),
        lambda request: (stalled.set(), release.wait(600), request.send_content(late_bytes)),
    ]
    env = system.env | {"SHIM_LOCKS": "node-local"}
    with subprocess.Popen([aprhost.path, "pull", REF], env=os.environ | env) as first:
        assert stalled.wait(600)
        try:
            path = Path(aprhost.json("pull", REF, env=env)["path"])
        finally:
            release.set()
    assert first.returncode == 0 and path.read_bytes() == CONTENT
    assert [blob.name for blob in cache.glob("blobs/*")] == [etag("m.gguf", CONTENT)]


@pytest.mark.parametrize("cause", ["file system", "variable"])
def test_no_links(aprhost, hub, cache, system, tiny_files, python_client, cause):
    env = {"HF_HUB_DISABLE_SYMLINKS": "1"}
    if cause == "file system":
        env = system.env | {"SHIM_NO_LINKS_IN": str(cache)}
    files = tiny_files | {"added_tokens.json": b"{}", "special_tokens_map.json": b"{}"}  # These share a blob.
    hub.publish(files)
    snapshot = Path(aprhost.json("pull", REF, env=env)["path"])
    assert {path.name: path.read_bytes() for path in snapshot.iterdir() if not path.is_symlink()} == files
    assert not (cache / "blobs" / etag("model.safetensors", files["model.safetensors"])).exists()
    assert aprhost.json("pull", REF, env=env)["downloaded"] == []
    assert huggingface_hub.snapshot_download(REPOSITORY, local_files_only=True, **python_client) == str(
        snapshot
    )

    hub.publish(files | {"README.md": b"New"})
    aprhost("pull", REF, "--no-weights", env=env)
    aprhost("run", REF, "-p", "a", "-n", 1, "--offline")

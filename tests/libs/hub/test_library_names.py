"""The library takes the names that the program does."""

import json
import os
import shutil
import subprocess

import pytest
from support.hub import REPOSITORY
from support.program import SANITIZERS


@pytest.fixture
def use_library(build, hub, tiny_folder, tmp_path):
    """Converts a model to `copy`, loads it with another template, and runs the copy."""

    def run(name, copy):
        template = tiny_folder / "chat_template.jinja"
        command = [build / "tests/bin/use_library", name, tmp_path / copy, name, template]
        return subprocess.run(
            command, capture_output=True, cwd=tmp_path, env=os.environ | SANITIZERS, check=False
        )

    return run


def reply_of(result):
    assert result.returncode == 0, result.stderr
    (line,) = [line for line in result.stdout.splitlines() if line.startswith(b"reply: ")]
    return line


def test_a_repository_and_a_folder_with_one_gguf(use_library, hub, tiny_gguf, tmp_path):
    hub.publish({"m-Q8_0.gguf": tiny_gguf.read_bytes()})
    (tmp_path / "folder").mkdir()
    shutil.copy(tiny_gguf, tmp_path / "folder")
    expected = reply_of(use_library(tiny_gguf, "a.apr"))
    assert reply_of(use_library(f"{REPOSITORY}:Q8_0", "b.apr")) == expected
    assert reply_of(use_library("folder", "c.apr")) == expected


def test_an_unsupported_model_is_refused_before_its_weights(use_library, hub, tiny_files):
    hub.publish(tiny_files | {"config.json": json.dumps({"model_type": "rwkv9"}).encode()})
    assert b"rwkv9" in use_library(f"hf://{REPOSITORY}", "m.gguf").stderr
    assert hub.downloads() == ["config.json"]

"""Files that commands write: saved chats and arrays. Nothing of the user's is lost or opened to others."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest


@pytest.fixture(scope="module")
def model(seeded):
    return seeded("llama").gguf


@pytest.fixture(params=["chat", "trace"])
def rewrite(request, aprhost, model, tmp_path):
    """Gives the path of a file that is there, and a function that replaces the one at a path."""
    is_chat = request.param == "chat"
    path = tmp_path / ("chat.json" if is_chat else "logits.npy")
    path.write_text("[]")

    def write(name):
        if is_chat:
            aprhost("chat", model, "--messages", name, "--system", "s", stdin=f"/save {name}\n")
            assert json.loads(path.read_text())["messages"][0]["content"] == "s"
        else:
            aprhost("trace", model, "--ids", "-", "--logits", name, stdin="[1, 2]")
            assert np.load(path).shape == (2, 320)

    return path, write


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_is_kept(rewrite, mode):
    path, write = rewrite
    path.chmod(mode)
    write(path)
    assert path.stat().st_mode & 0o7777 == mode


def test_the_access_list_is_kept(rewrite):
    path, write = rewrite
    anyone = 0xFFFFFFFF  # The owner and one other user may read, and the group may not.
    entries = [(1, 6, anyone), (2, 4, os.getuid()), (4, 0, anyone), (16, 4, anyone), (32, 0, anyone)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", access)
    write(path)
    assert os.getxattr(path, "system.posix_acl_access") == access


def test_a_link_stays_and_its_file_is_replaced(rewrite, tmp_path):
    path, write = rewrite
    link = tmp_path / "elsewhere" / path.name
    link.parent.mkdir()
    link.symlink_to(f"../{path.name}")
    write(link)
    assert link.is_symlink()


def test_no_other_file_is_touched(rewrite, tmp_path):
    path, write = rewrite
    neighbour = tmp_path / f"{path.name}.partial"
    neighbour.write_text("mine")
    write(path)
    assert set(tmp_path.iterdir()) == {path, neighbour} and neighbour.read_text() == "mine"


def test_a_new_file_may_have_the_longest_name_or_be_empty(aprhost, model, tmp_path):
    longest, empty = tmp_path / ("n" * 255), tmp_path / "from mktemp"
    empty.touch()
    aprhost("chat", model, stdin=f"/save {longest}\n/save {empty}\n")
    assert json.loads(longest.read_text()) == json.loads(empty.read_text()) == {"messages": []}


def test_a_new_file_takes_its_mode_from_the_umask(aprhost, model, tmp_path):
    for command, text in [(["chat"], "/save a.json"), (["trace", "--ids", "-", "--logits", "a.npy"], "[1]")]:
        subprocess.run(
            [aprhost.path, *command, model], input=text.encode(), cwd=tmp_path, umask=0o027, check=True
        )
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o640] * 2


def test_a_file_that_another_chat_has_changed_is_not_replaced(aprhost, model, tmp_path):
    path = tmp_path / "chat.json"
    path.write_text("[]")
    command = ["chat", model, "-n", "1", "--messages", path]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([aprhost.path, *command], text=True, **pipes) as first:
        assert "loaded 0 messages" in next(line for line in first.stderr if "loaded" in line)
        aprhost(*command, stdin=f"the fox\n/save {path}\n")
        errors = first.communicate(f"the dog\n/save {path}\n")[1]
    assert first.returncode == 5 and "has changed" in errors
    assert json.loads(path.read_text())["messages"][0]["content"] == "the fox"
    assert list(tmp_path.iterdir()) == [path]

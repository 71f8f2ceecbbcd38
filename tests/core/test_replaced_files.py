"""A model whose file changes while it is in use gives its old replies or an error, and never a mixture."""

import os
import shutil
import subprocess

import pytest
from support.program import SANITIZERS
from support.server import Server
from support.tiny import tiny_tensors, write_tiny

CHANGED = "has changed since it was opened"


@pytest.fixture(scope="module")
def versions(aprhost, tmp_path_factory):
    """Gives two models of one size, whose output matrices are not their embeddings, in a format."""
    root = tmp_path_factory.mktemp("versions")
    old = write_tiny(root / "old")
    new = write_tiny(root / "new", {name: values[::-1].copy() for name, values in tiny_tensors().items()})

    def convert(suffix):
        for folder in [old, new]:
            if not folder.with_suffix(suffix).exists():
                aprhost("convert", folder, folder.with_suffix(suffix))
        return old.with_suffix(suffix), new.with_suffix(suffix)

    return convert


def copy_over(live, new):
    shutil.copyfile(new, live)


def copy_with_the_same_time(live, new):
    before = live.stat()
    shutil.copyfile(new, live)
    os.utime(live, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(live, new):
    os.truncate(live, 0)


def reply(server):
    return server.complete(max_tokens=8, temperature=0)


@pytest.mark.parametrize("change", [copy_over, copy_with_the_same_time, truncate])
@pytest.mark.parametrize(
    ("suffix", "backend"),
    [(".gguf", "cpu"), (".gguf", "reference"), (".apr", "cpu"), (".safetensors", "cpu")],
)
def test_a_server_never_answers_from_an_overwritten_file(
    aprhost, versions, tmp_path, suffix, backend, change
):
    old, new = versions(suffix)
    live = tmp_path / f"live{suffix}"
    shutil.copy2(old, live)
    with Server(aprhost, live, "--backend", backend) as server:
        reply(server).json()
        change(live, new)
        assert f"{live} {CHANGED}" in reply(server).error(500)["message"]
        for other in ["cpu", "reference"]:
            assert f"{live} {CHANGED}" in server("/backend", {"backend": other}).error(400)["message"]


def test_renaming_removing_and_permissions_change_nothing(aprhost, versions, tmp_path):
    old, new = versions(".gguf")
    live = tmp_path / "live.gguf"
    shutil.copy2(old, live)
    with Server(aprhost, live) as server:
        expected = reply(server).json()["choices"]
        for change in [
            lambda: live.chmod(0o400),
            lambda: os.link(live, tmp_path / "link"),
            lambda: os.replace(shutil.copy(new, tmp_path / "next"), live),
            (tmp_path / "link").unlink,
            lambda: server("/backend", {"backend": "reference"}).json(),
        ]:
            change()
            assert reply(server).json()["choices"] == expected


@pytest.mark.parametrize("change", [copy_over, truncate])
def test_a_chat_never_answers_from_an_overwritten_file(aprhost, versions, tmp_path, change):
    old, new = versions(".gguf")
    live = tmp_path / "live.gguf"
    shutil.copy2(old, live)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [aprhost.path, "chat", live, "-n", "4", "-t", "2"]
    with subprocess.Popen(command, **pipes, env=os.environ | SANITIZERS) as chat:
        chat.stdin.write(b"the fox\n")
        chat.stdin.flush()
        assert chat.stdout.read(1)
        change(live, new)
        _, errors = chat.communicate(b"the dog\n")
    assert f"{live} {CHANGED}" in errors.decode(errors="replace") and chat.returncode >= 0

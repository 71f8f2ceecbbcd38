"""A model whose file changes while it is in use gives its old replies or an error, and never a mixture."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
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


def rename_over(live, new):
    os.replace(shutil.copy(new, live.with_name("next")), live)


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


@pytest.mark.parametrize("suffix", [".gguf", ".apr", ""], ids=["gguf", "apr", "folder"])
def test_renaming_removing_and_permissions_change_nothing(aprhost, versions, tmp_path, suffix):
    old, new = versions(suffix)
    model = live = tmp_path / f"live{suffix}"
    if suffix:
        shutil.copy2(old, live)
    else:
        live, new = shutil.copytree(old, model) / "model.safetensors", new / "model.safetensors"
    with Server(aprhost, model) as server:
        expected = reply(server).json()["choices"]
        for change in [
            lambda: live.chmod(0o400),
            lambda: os.link(live, tmp_path / "link"),
            lambda: rename_over(live, new),
            lambda: model.rename(tmp_path / "moved"),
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


@pytest.mark.parametrize("change", [copy_over, copy_with_the_same_time, truncate, rename_over])
def test_nor_does_the_library(build, versions, tmp_path, change):
    old, new = versions(".gguf")
    live = tmp_path / "live.gguf"
    shutil.copy2(old, live)
    command = [build / "tests/bin/change_under_library", live]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, env=os.environ | SANITIZERS) as program:
        before = program.stdout.readline().rstrip("\n")
        change(live, new)
        after = program.communicate("\n")[0].splitlines()
    assert (program.returncode, len(before.split()), len(after)) == (0, 8, 2)
    if change is rename_over:
        assert after == [before, before]
    else:
        assert all(line.startswith("error 7: ") and f"{live} {CHANGED}" in line for line in after), after


def long_header(aprhost, path):
    if path.suffix == ".gguf":
        count = 1_000_000  # Empty strings, in one array.
        key = struct.pack("<Q5sIIQ", 5, b"words", 9, 8, count) + bytes(8 * count)
        return b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + key
    source = path.with_name("source.safetensors")
    save_file({f"w{i}": np.ones(1, np.float32) for i in range(1500)}, source)
    aprhost("convert", source, path, "--weights-only")
    return path.read_bytes()


@pytest.mark.parametrize("suffix", [".gguf", ".apr"])
def test_truncation_while_the_header_is_parsed_raises_no_signal(aprhost, tmp_path, suffix):
    """Any order of events must pass. Cutting the file as soon as it is mapped makes the worst one likely."""
    live = tmp_path / f"live{suffix}"
    content = long_header(aprhost, live)
    for _ in range(5):
        live.write_bytes(content)
        command = [aprhost.path, "tensors", live]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | SANITIZERS) as program:
            while program.poll() is None:
                maps = Path(f"/proc/{program.pid}/maps").read_text()
                if str(live) in maps and f"aprhost-{suffix[1:]}.so" in maps:
                    break
            os.truncate(live, 0)
        assert program.returncode in {0, 4, 7}

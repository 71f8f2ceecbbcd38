"""A command that is told to stop removes its drafts, and then ends by that signal."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from support.seeded import write_gguf
from support.server import PATIENCE, eventually

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@contextlib.contextmanager
def started(command, ignored=None, **options):
    def set_signals():
        for number in STOPS:
            signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=set_signals, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def endless_trace(aprhost, seeded, tmp_path_factory):
    """A command that lacks only its output's name, and would write it for hours."""
    folder = tmp_path_factory.mktemp("endless")
    model = write_gguf(seeded("llama").model, folder / "m.gguf", edit=lambda w: w.add_context_length(10**6))
    (folder / "ids.json").write_text(json.dumps([1] * 200_000))
    return [aprhost.path, "trace", model, "--ids", folder / "ids.json", "--stepwise", "-t", "1", "--logits"]


def wait_for_draft(folder):
    eventually(lambda: any(size_of(path) > 1000 for path in folder.iterdir()))


def size_of(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


@pytest.mark.parametrize("number", STOPS)
def test_an_array_that_is_cut_short_leaves_the_earlier_one(endless_trace, tmp_path, number):
    out = tmp_path / "logits.npy"
    out.write_text("earlier")
    with started([*endless_trace, out]) as process:
        wait_for_draft(tmp_path)
        process.send_signal(number)
        if number != signal.SIGINT:  # A closing terminal and `timeout` send theirs twice.
            process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"


def test_ctrl_c_stops_a_shell_loop(endless_trace, tmp_path):
    loop = ["bash", "-c", 'for i in 1 2; do "$@" $i.npy; touch went-on; done', "bash", *endless_trace]
    with started(loop, cwd=tmp_path) as shell:
        wait_for_draft(tmp_path)
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.wait(PATIENCE) == -signal.SIGINT
    assert not any(tmp_path.iterdir())


def test_a_signal_that_nohup_ignores_stays_ignored(endless_trace, tmp_path):
    with started([*endless_trace, tmp_path / "logits.npy"], ignored=signal.SIGHUP) as process:
        wait_for_draft(tmp_path)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGPIPE])
def test_conform_removes_its_scratch_folder(aprhost, build, tmp_path, number):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(1 << 20))  # It fills the pipe, so the command cannot end by itself.
    os.set_blocking(writer, True)
    command = [aprhost.path, "conform", build / "plugins" / "stages"]
    with started(command, stdout=writer, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        eventually(lambda: any(tmp_path.iterdir()))
        if number == signal.SIGINT:
            process.send_signal(number)
        os.close(reader)
        assert process.wait(PATIENCE) == -number
    os.close(writer)
    assert not any(tmp_path.iterdir())

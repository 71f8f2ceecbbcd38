"""A conversion that is stopped half way leaves the earlier output, and nothing else."""

import os
import signal
import subprocess

import pytest

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def with_usual_signals():
    for number in STOPS:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(aprhost, build, seeded):
    """Starts a command whose stage sends it a signal when the last layer is written."""

    def run(command, arguments, number, prepare=with_usual_signals):
        stage = f"edit:tensor=blk.1.ffn_up.weight,signal={int(number)}"
        front = [
            aprhost.path,
            "--add-plugins",
            build / "tests/stages",
            *command.split(),
            seeded("qwen2").gguf,
        ]
        return subprocess.Popen(
            [*front, *arguments, "--force", "--stage", stage],
            preexec_fn=prepare,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return run


@pytest.fixture
def output(tmp_path):
    (tmp_path / "m.gguf").write_text("earlier")
    return tmp_path / "m.gguf"


def assert_untouched(output):
    assert list(output.parent.iterdir()) == [output] and output.read_text() == "earlier"


@pytest.fixture
def paused(start, output):
    """Gives a conversion that stands still, and its draft."""
    with start("convert", [output], signal.SIGSTOP) as process:
        assert (
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
        )
        yield process, output.with_name("m.gguf.aprhost-partial") / "draft"
        process.kill()


@pytest.mark.parametrize("number", STOPS)
@pytest.mark.parametrize("command", ["convert", "rosetta chain"])
def test_a_signal_removes_the_draft_and_ends_the_program(start, output, command, number):
    arguments = [output] if command == "convert" else ["apr", "gguf", "--work-dir", output.parent]
    process = start(command, arguments, number)
    assert process.communicate()[0] == "" and process.returncode == -number
    assert_untouched(output)


def test_a_hang_up_is_ignored_under_nohup(start, output):
    process = start("convert", [output], signal.SIGHUP, lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert "verified" in process.communicate()[0] and process.returncode == 0


def test_rosetta_verify_removes_its_copies_when_its_pipe_closes(aprhost, seeded, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [aprhost.path, "rosetta", "verify", seeded("llama").gguf, "--work-dir", tmp_path]
        assert subprocess.run(command, stdout=pipe, check=False).returncode == -signal.SIGPIPE
    assert list(tmp_path.iterdir()) == []


def test_a_kill_leaves_the_earlier_output_and_the_next_run_clears_up(aprhost, seeded, paused, output):
    process, draft = paused
    again = ["convert", seeded("llama").gguf, output, "--force"]
    assert "another conversion" in aprhost.refusal(*again, status=5)
    process.kill()
    process.wait()
    assert output.read_text() == "earlier"
    aprhost.refusal("inspect", draft, status=4)
    aprhost(*again)
    assert list(output.parent.iterdir()) == [output]


def test_the_output_is_read_back_before_it_gets_its_name(paused, output):
    process, draft = paused
    with open(draft, "r+b") as file:
        file.seek(1 << 19)
        file.write(b"other bytes")
    process.send_signal(signal.SIGCONT)
    assert "failed its verification" in process.communicate()[1] and process.returncode == 5
    assert_untouched(output)

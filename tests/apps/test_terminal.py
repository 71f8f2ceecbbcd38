"""The line editor, its history, and the progress bar, on a pseudo-terminal."""

import os
import select
import signal
import termios

import pexpect
import pytest
from support.chat_terminal import Terminal, spawn
from support.server import eventually

HISTORY = ".local/state/aprhost/history"
# As libedit writes it.
FIRST_LINE = "_HiStOrY_V2_\n"


@pytest.fixture
def arguments(seeded):
    return ["chat", seeded("llama").gguf, "-n", 1, "--ignore-eos", "-t", 1]


@pytest.fixture
def start(aprhost, arguments, tmp_path):
    return lambda **env: Terminal(aprhost, tmp_path, *arguments, env=env)


def say(terminal, keys):
    terminal.type(keys + "\r", "was cut")


def said(terminal):
    return [message["content"] for message in terminal.leave() if message["role"] != "assistant"]


def test_the_history_is_announced_once_and_is_private(start, tmp_path):
    first = start()
    assert first.greeting.count(str(tmp_path / HISTORY)) == 1
    say(first, "secret")
    first.close()
    assert (tmp_path / HISTORY).stat().st_mode & 0o777 == 0o600
    assert "history" not in start().greeting


def test_an_earlier_history_is_announced_and_goes_on(start, tmp_path):
    path = tmp_path / HISTORY
    path.parent.mkdir(parents=True)
    path.write_text(FIRST_LINE + "".join(f"line\\040{i}\n" for i in range(1005)))
    terminal = start()
    assert str(path) in terminal.greeting and path.stat().st_mode & 0o777 == 0o600
    assert path.read_text() == FIRST_LINE + "".join(f"line\\040{i}\n" for i in range(5, 1005))
    say(terminal, "\x10\x10")
    assert said(terminal) == ["line 1003"]


def test_two_windows_append_to_one_history(start, tmp_path):
    first, second = start(), start()
    for terminal, text in [(first, "one"), (second, "two"), (first, "three"), (first, "three")]:
        say(terminal, text)
    assert (tmp_path / HISTORY).read_text() == FIRST_LINE + "one\ntwo\nthree\n"


def test_an_erased_history_does_not_come_back(aprhost, arguments, start, tmp_path):
    first = start()
    say(first, "secret")
    second = start()
    first.type("/clear history\r", "erased")
    say(second, "later")
    say(first, "\x10\x10again")
    assert (tmp_path / HISTORY).read_text() == FIRST_LINE + "later\nagain\n"
    assert said(first) == ["secret", "again"]
    aprhost(*arguments, stdin="/clear history\n", env={"APRHOST_HISTORY": str(tmp_path / HISTORY)})
    assert (tmp_path / HISTORY).read_text() == ""


@pytest.mark.parametrize(
    ("name", "warning"), [("notes", "not a history file"), ("notes/below", "cannot write")]
)
def test_a_history_that_cannot_be_kept_harms_nothing(start, tmp_path, name, warning):
    (tmp_path / "notes").write_text("mine")
    terminal = start(APRHOST_HISTORY=str(tmp_path / name))
    say(terminal, "a")
    assert (tmp_path / "notes").read_text() == "mine" and warning in terminal.greeting


def test_the_history_can_be_turned_off(start, tmp_path):
    (tmp_path / "link").symlink_to("/dev/null")
    for name in ("", str(tmp_path / "link")):
        terminal = start(APRHOST_HISTORY=name)
        say(terminal, "a")
        assert "What you type" not in terminal.greeting and "warning" not in terminal.greeting
    assert [path.is_symlink() for path in tmp_path.iterdir()] == [True]


def test_ctrl_c_between_the_echo_and_the_next_read_drops_the_line(start):
    terminal = start()
    with open(os.open(os.readlink(f"/proc/{terminal.child.pid}/fd/0"), os.O_RDONLY | os.O_NOCTTY)) as theirs:
        termios.tcflow(theirs, termios.TCOOFF)  # The echo cannot finish.
        terminal.child.send("x")
        eventually(lambda: not select.select([theirs], [], [], 0)[0])
        terminal.child.kill(signal.SIGINT)
        termios.tcflow(theirs, termios.TCOON)
    terminal.wait()
    say(terminal, "kept")
    assert said(terminal) == ["kept"]


def test_a_paste_arrives_whole(start):
    """All of it waits in the terminal before the editor goes on, so that no delay can split it."""
    terminal = start()
    text = "\n".join(f"{i} é " + "x" * 90 for i in range(30))
    terminal.child.kill(signal.SIGSTOP)
    os.waitpid(terminal.child.pid, os.WUNTRACED)
    terminal.child.send("/system " + text.replace("\n", "\r") + "\r")
    terminal.child.kill(signal.SIGCONT)
    terminal.child.expect("system message")
    terminal.wait()
    assert said(terminal) == [text]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_at_the_prompt_restores_the_terminal_and_spares_the_script(
    aprhost, arguments, tmp_path, number
):
    script = """sh -c 'echo "pid $$."; exec "$@"' sh "$@"; echo "status $?"; stty -a"""
    child = spawn("bash", tmp_path, "-c", script, "bash", aprhost.path, *arguments)
    child.expect(r"pid (\d+)\.")
    pid = int(child.match[1])
    child.expect("\n> $")
    child.waitnoecho()
    os.kill(pid, number)
    child.expect(pexpect.EOF)
    assert f"status {128 + number}" in child.before and {"icanon", "echo"} <= set(child.before.split())


def test_ctrl_z_and_a_resize_keep_the_line(aprhost, arguments, tmp_path):
    script = 'set -m; "$@"; echo "stopped $?"; stty -a; echo "resuming"; fg >/dev/null'
    child = spawn("bash", tmp_path, "-c", script, "bash", aprhost.path, *arguments)
    child.expect("\n> $")
    child.waitnoecho()
    child.send("/system one")
    child.expect("one")
    child.sendcontrol("z")
    child.expect("resuming")
    assert f"stopped {128 + signal.SIGTSTP}" in child.before and "icanon" in child.before.split()
    child.expect("/system one")
    child.setwinsize(30, 50)
    child.send(" two\r")
    child.expect('system message: "one two"')


def test_a_long_prompt_shows_its_progress_only_on_a_terminal(aprhost, seeded, tmp_path):
    def shown(prompt, **env):
        return spawn(aprhost.path, tmp_path, "run", seeded("llama").gguf, prompt, "-n", 1, env=env).read()

    # The first bar is always drawn. Whether more follow depends on time.
    bars, _, after = shown("x" * 900).rpartition("\x1b[K\r")
    assert "0% of 9" in bars and "reading the prompt" in bars and after.startswith("\x1b[K")
    assert "reading" not in shown("x" * 900, TERM="dumb")
    assert "reading" not in shown("x") + aprhost("run", seeded("llama").gguf, "x" * 900, "-n", 1).stderr


def test_a_chat_shows_no_progress_for_what_it_has_read_before(start):
    terminal = start()
    terminal.type("x" * 600 + "\r", "(?s)reading the prompt.*was cut")
    terminal.child.send("x\r")
    terminal.child.expect("was cut")
    assert "reading" not in terminal.child.before

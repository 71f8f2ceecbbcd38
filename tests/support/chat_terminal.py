"""A chat on a pseudo-terminal, typed into as a person would."""

import json
import os

import pexpect

from support.program import SANITIZERS
from support.server import PATIENCE


def spawn(program, home, *arguments, env=None):
    inherited = {name: value for name, value in os.environ.items() if name != "APRHOST_HISTORY"}
    settings = {"HOME": str(home), "XDG_STATE_HOME": "", "TERM": "xterm", "LC_ALL": "C"}
    # Ctrl-C discards the output that is on its way, which can cut a character in two.
    child = pexpect.spawn(
        str(program),
        list(map(str, arguments)),
        env=inherited | SANITIZERS | settings | (env or {}),
        encoding="utf-8",
        codec_errors="replace",
        timeout=PATIENCE,
    )
    child.delaybeforesend = None
    return child


class Terminal:
    """`greeting` is what the program wrote before its first prompt."""

    def __init__(self, aprhost, home, *arguments, env=None):
        self.child = spawn(aprhost.path, home, *arguments, env=env)
        self.saved = home / "saved.json"
        self.wait()
        self.greeting = self.child.before

    def wait(self):
        """Until the editor has the terminal and waits for a key."""
        self.child.expect("\n> $")
        self.child.waitnoecho()

    def type(self, keys, until):
        self.child.send(keys)
        self.child.expect(until)
        self.wait()

    def close(self):
        self.child.sendeof()
        self.child.expect(pexpect.EOF)
        assert self.child.wait() == 0

    def leave(self):
        """Gives the messages of the conversation."""
        self.saved.unlink(missing_ok=True)
        self.type(f"/save {self.saved}\r", r"saved \d+ messages")
        self.close()
        return json.loads(self.saved.read_text())["messages"]

"""Runs the built program."""

import json
import os
import subprocess
from pathlib import Path

from support.hub_guard import hub_guard

# GCC 12's runtime guesses the extent of a plugin's thread-local block from its address. When the guess is
# wrong, the leak check crashes.
os.environ.setdefault("ASAN_OPTIONS", "intercept_tls_get_addr=0")

# A sanitizer's finding must not pass for one of the program's own exit codes.
SANITIZERS = {
    "ASAN_OPTIONS": "exitcode=99:handle_sigill=1:handle_sigtrap=1:" + os.environ["ASAN_OPTIONS"],
    "LSAN_OPTIONS": f"print_suppressions=0:suppressions='{Path(__file__).parent / 'leaks.supp'}'",
}


class Program:
    def __init__(self, build):
        self.path = build / "bin" / "aprhost"

    def __call__(self, *arguments, status=0, stdin=b"", env=None):
        """Checks the exit code. `stdout` and `stderr` of the result are text, with line ends untouched."""
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**os.environ, **SANITIZERS, **hub_guard(arguments), **(env or {})},
            check=False,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
        assert result.returncode == status, f"exit {result.returncode}: {result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, status, **options):
        """The message of a run that must fail with `status` and print no result."""
        result = self(*arguments, status=status, **options)
        assert result.stdout == ""
        return result.stderr

"""As a container's first process, which the kernel spares every signal that it does not handle."""

import os
import signal
import subprocess
import threading

from support.hub import REPOSITORY


def test_sigterm_ends_a_download(aprhost, hub, system):
    asked, release = threading.Event(), threading.Event()
    hub.faults["hub"] = [lambda request: (asked.set(), release.wait(600))]
    env = os.environ | system.env | {"SHIM_PROCESS": "first"}
    with subprocess.Popen([aprhost.path, "pull", REPOSITORY], env=env) as process:
        assert asked.wait(600)
        process.terminate()
        # Only a handler gives this code. Without one, the signal itself ends this stand-in.
        assert process.wait(600) == 128 + signal.SIGTERM
    release.set()

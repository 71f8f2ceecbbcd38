"""No program that a test starts takes a mistyped path to the real hub."""

import os
import subprocess

from support.hub import Hub


def test_a_program_that_is_started_directly_is_offline(aprhost, tmp_path):
    hub = Hub()  # It gets the request if the guard fails.
    env = os.environ | {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "no_proxy": "*"}
    result = subprocess.run([aprhost.path, "inspect", "mistyped/path"], env=env, capture_output=True)
    hub.close()
    assert b"offline mode is on" in result.stderr and hub.requests == []

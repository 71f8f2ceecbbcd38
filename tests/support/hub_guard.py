"""A pytest plugin that keeps every program that a test starts from the real hub.

A missing relative path can look like ORG/REPO. So programs inherit offline mode, unless the test uses real
models. A test with a mock hub turns it off itself.
"""

import os

import huggingface_hub.constants  # noqa: F401  It reads the variable now, so this process stays online.
import pytest

AS_STARTED = os.environ.get("HF_HUB_OFFLINE", "0")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ["HF_HUB_OFFLINE"] = AS_STARTED if "hub_model" in item.fixturenames else "1"


def hub_guard(arguments):
    """For one command: only a mock, or a name with hf://, may be asked for."""
    if "//127.0.0.1:" in os.environ.get("HF_ENDPOINT", ""):
        return {}
    return {"HF_HUB_OFFLINE": AS_STARTED if any(str(a).startswith("hf://") for a in arguments) else "1"}

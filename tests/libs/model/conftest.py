import functools

import pytest


@pytest.fixture(scope="module")
def on_backend(aprhost, build, cuda_emulation):
    """The program, with lavapipe and the emulated GPU at hand."""
    env = {
        "VK_LOADER_DRIVERS_SELECT": "lvp*",
        "LP_NUM_THREADS": "1",
        "XDG_CACHE_HOME": str(build / "tests" / "cache"),
    }
    return functools.partial(aprhost, "--add-plugins", cuda_emulation, env=env)

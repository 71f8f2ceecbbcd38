import os
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
from support.hub import Hub
from support.program import SANITIZERS
from support.tiny import write_tiny


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock hub, and an environment that knows of nothing else."""
    for name in list(os.environ):
        prefixed = name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "SSL_CERT_"))
        if prefixed or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    server = Hub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf hôme"))
    # No test may depend on how soon the mock answers.
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "600")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "600")
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    """The mock repository's folder in the cache."""
    return tmp_path / "hf hôme" / "hub" / "models--org--model"


@pytest.fixture
def python_client(hub, cache):
    """Arguments for huggingface_hub. Its session keeps the proxies and certificates that it started with."""
    huggingface_hub.close_session()
    yield {"endpoint": hub.url, "cache_dir": cache.parent, "token": False}
    huggingface_hub.close_session()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("hub") / "tiny")


@pytest.fixture
def tiny_files(tiny_folder):
    return {path.name: path.read_bytes() for path in tiny_folder.iterdir()}


@pytest.fixture(scope="session")
def tiny_gguf(aprhost, tiny_folder):
    path = tiny_folder.with_suffix(".gguf")
    aprhost("convert", tiny_folder, path)
    return path


@pytest.fixture(scope="session")
def shim_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).parent / "system_shim.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    return path


class System:
    """`env` makes the program run on system_shim.c."""

    def __init__(self, library, log):
        self.log = log
        self.env = {
            "LD_PRELOAD": str(library),
            "SHIM_WAITS": str(log),
            "ASAN_OPTIONS": SANITIZERS["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        }

    def waits(self):
        """The seconds of each sleep so far."""
        return [int(line) for line in self.log.read_text().split()]


@pytest.fixture
def system(shim_library, tmp_path):
    (tmp_path / "waits").touch()
    return System(shim_library, tmp_path / "waits")

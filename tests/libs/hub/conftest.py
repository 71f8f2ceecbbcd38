import os

import pytest
from support.hub import Hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock hub, and an environment that knows of nothing else."""
    for name in list(os.environ):
        prefixed = name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "SSL_CERT_", "XDG_CACHE"))
        if prefixed or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    server = Hub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf hôme"))
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    """The mock repository's folder in the cache."""
    return tmp_path / "hf hôme" / "hub" / "models--org--model"

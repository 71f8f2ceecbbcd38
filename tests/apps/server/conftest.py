import socket

import pytest
from support.scripted import write_scripted
from support.server import Server


@pytest.fixture(scope="session")
def greeter(tmp_path_factory):
    """A model that always says "Hello there, world"."""
    return write_scripted(
        tmp_path_factory.mktemp("scripted") / "greeter.gguf", ["Hello", " there", ", world"]
    )


@pytest.fixture(scope="module")
def server(aprhost, greeter):
    with Server(aprhost, greeter, "--context", 4096, "--max-body", 100_000) as running:
        yield running


@pytest.fixture
def reserved_port():
    """Bound but not listening: nginx can take it, and the system gives it to no other test."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]

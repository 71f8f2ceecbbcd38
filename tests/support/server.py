"""Runs `aprhost serve` on a free port of the loopback interface, and talks to it."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support.program import SANITIZERS

PATIENCE = 600  # Seconds. It only keeps a broken build from hanging the tests.
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
KEY_VARIABLES = {"APRHOST_API_KEY", "APRHOST_ADMIN_KEY"}
HELLO = [{"role": "user", "content": "hello"}]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    def events(self):
        """Those of a stream that was complete."""
        assert (self.status, self.headers.get_content_type()) == (200, "text/event-stream"), self.body
        *blocks, done, rest = self.body.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(block.removeprefix("data: ")) for block in blocks if not block.startswith(":")]

    def error(self, status):
        """Checks OpenAI's shape."""
        assert self.status == status, self.body
        error = json.loads(self.body)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def start(self, path, body=None, headers=None, method=None):
        """Sends a request, and gives its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def __call__(self, *arguments, **options):
        connection = self.start(*arguments, **options)
        try:
            return Answer.of(connection.getresponse())
        finally:
            connection.close()

    def raw(self, data):
        """All that comes back until the server closes the connection."""
        with self.connect() as connection:
            connection.sendall(data)
            return connection.makefile("rb").read()

    def chat(self, **fields):
        return self(CHAT, {"messages": HELLO, **fields})

    def complete(self, prompt="the quick", **fields):
        return self(COMPLETIONS, {"prompt": prompt, **fields})

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self("/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        assert samples, name
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for(self, name, value):
        eventually(lambda: self.metric(name) == value)


class Server(Client):
    """Leaving the `with` block sends SIGTERM and checks the exit code, and so the sanitizers' verdict."""

    def __init__(self, aprhost, model, *options, env=None, until="ready", status=0):
        self.status = status
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        defaults = {"--backend": "cpu", "--idle-timeout": PATIENCE}
        usual = [word for name, value in defaults.items() if name not in options for word in (name, value)]
        inherited = {name: value for name, value in os.environ.items() if name not in KEY_VARIABLES}
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [aprhost.path, "serve", *map(str, [model, "--port", 0, "--threads", 1, *usual, *options])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**inherited, **SANITIZERS, **(env or {})},
            )
        eventually(
            lambda: re.search(f"^{until}", self.log(), re.MULTILINE) or self.process.poll() is not None
        )
        assert self.process.returncode is None, self.log()
        super().__init__(int(re.search(r"listening on http://127\.0\.0\.1:(\d+)", self.log())[1]))

    def log(self):
        return self.log_path.read_text(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self.folder, self.process:
            try:
                if kind is None:
                    self.process.terminate()
                    assert self.process.wait(PATIENCE) == self.status, self.log()
                    assert self.process.stdout.read() == b""
            finally:
                self.process.kill()


@contextlib.contextmanager
def nginx(folder, site):
    """Runs nginx with `site` as its `http` block."""
    paths = "".join(
        f"{kind}_temp_path {kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
    )
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "errors"]) as process:
        try:
            eventually(lambda: (folder / "pid").exists() or process.poll() is not None)
            assert process.returncode is None, (folder / "errors").read_text()
            yield
        finally:
            process.terminate()

"""Hubs and mirrors that answer in other ways. Where it can, huggingface_hub shows that they are valid."""

import hashlib
import random
import socket
import socketserver
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest
from support.hub import REPOSITORY, Hub

REF = f"hf://{REPOSITORY}/m.gguf"
CONTENT = random.Random(1).randbytes(100_000)


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish({"m.gguf": CONTENT})


def pulled(aprhost, **env):
    return Path(aprhost.json("pull", REF, env=env)["path"]).read_bytes()


def serve_plainly(hub, headers):
    """With no redirect, and with the headers that `headers(content)` gives."""

    def send_file(request, commit, name):
        if name not in hub.commits[commit]:
            return request.reply(404, {"X-Error-Code": "EntryNotFound"})
        content = hub.commits[commit][name]
        return request.send_content(content, {"X-Repo-Commit": commit, **headers(content)})

    hub.send_file = send_file


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": '"api";r=0;t=20'},
        {"RateLimit": '"pages";r=7;t=99, "resolvers"; r=0; t=290', "Retry-After": 2},
        {"RateLimit": '"api";r=3;t=20'},
        {"Retry-After": 120},
    ],
    ids=["used up", "several", "not used up", "retry after"],
)
def test_a_rate_limit_is_waited_out(aprhost, hub, system, python_client, monkeypatch, headers):
    waits = []
    with monkeypatch.context() as patch:
        patch.setattr("time.sleep", waits.append)
        # huggingface_hub reads only the first limit of a list.
        last = {name: str(value).split(", ")[-1] for name, value in headers.items()}
        hub.faults["hub"] = [lambda request: request.reply(429, last)]
        huggingface_hub.utils.http_backoff("HEAD", f"{hub.url}/{REPOSITORY}/resolve/main/m.gguf")
    hub.faults["hub"] = [lambda request: request.reply(429, headers)]
    result = aprhost("pull", REF, env=system.env)
    assert system.waits() == waits and f"trying again in {waits[0]:.0f} s" in result.stderr


def test_a_wait_of_hours_is_an_error(aprhost, hub, system):
    hub.faults["hub"] = [lambda request: request.reply(429, {"RateLimit": '"api";r=0;t=86399'})]
    assert "86400 s" in aprhost.refusal("pull", REF, status=10, env=system.env)
    assert system.waits() == []


def test_a_slow_first_answer_gets_a_longer_wait(aprhost, hub, system):
    release = threading.Event()
    hub.faults["hub"] = [lambda request: release.wait(600)]
    result = aprhost("pull", REF, env=system.env | {"HF_HUB_ETAG_TIMEOUT": "1"})
    release.set()
    assert "silent for 1 s; trying again" in result.stderr


ANSWERS = {
    "no length": lambda content: {"ETag": hashlib.sha256(content).hexdigest(), "Content-Length": None},
    "md5": lambda content: {"ETag": f'"{hashlib.md5(content).hexdigest()}"'},
    "md5 of something else": lambda content: {"ETag": f'"{"5" * 32}"'},
    "plain sha1": lambda content: {"ETag": hashlib.sha1(content).hexdigest()},
    "multipart": lambda content: {"ETag": f'"{hashlib.md5(content).hexdigest()}-3"'},
    "time and size": lambda content: {"ETag": f'W/"65f1c2d3-{len(content):x}"'},
}


@pytest.mark.parametrize("listing", [True, False])
@pytest.mark.parametrize("answer", ANSWERS)
def test_other_etags_and_no_length(aprhost, hub, python_client, tmp_path, answer, listing):
    hub.listing = listing
    serve_plainly(hub, ANSWERS[answer])
    theirs = huggingface_hub.hf_hub_download(REPOSITORY, "m.gguf", **python_client | {"cache_dir": tmp_path})
    assert pulled(aprhost) == Path(theirs).read_bytes() == CONTENT


def test_storage_need_not_tell_the_size(aprhost, hub):
    hub.listing, hub.headers = False, {"X-Linked-Size": None}
    hub.faults["storage"] = [lambda request: request.reply(403)] * 2  # It is asked twice with HEAD.
    assert pulled(aprhost) == CONTENT


def test_an_md5_finds_a_bad_leftover(aprhost, hub, cache):
    serve_plainly(hub, ANSWERS["md5"])
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{hashlib.md5(CONTENT).hexdigest()}.incomplete").write_bytes(b"wrong")
    assert pulled(aprhost) == CONTENT


@pytest.mark.parametrize(
    "wrong",
    [(200, {}, b"<html>Blocked</html>"), (206, {"Content-Range": "bytes 0-99/100000"}, CONTENT[:100])],
    ids=["a proxy's page", "another range"],
)
def test_other_bytes_never_join_a_download_that_has_no_hash(aprhost, hub, system, wrong):
    serve_plainly(hub, ANSWERS["time and size"])
    send_file = hub.send_file
    faults = [lambda request: request.reply(*wrong)]
    if wrong[0] == 206:
        faults.insert(0, lambda request: request.send_content(CONTENT, cut_at=5000))
    hub.send_file = lambda request, *rest: (
        faults.pop(0)(request) if faults and request.command == "GET" else send_file(request, *rest)
    )
    assert hub.url in aprhost.refusal("pull", REF, status=5 if wrong[0] == 200 else 10, env=system.env)
    assert pulled(aprhost) == CONTENT


def test_a_proxys_page_does_not_cost_what_has_arrived(aprhost, hub, cache, system):
    hub.faults["storage"] = [lambda request: request.send_content(CONTENT, cut_at=5000)]
    hub.faults["storage"] += [lambda request: request.reply(200, body=b"<html>Log in</html>")] * 3
    assert "login page" in aprhost.refusal("pull", REF, status=5, env=system.env)
    assert [path.read_bytes() for path in cache.glob("blobs/*")] == [CONTENT[:5000]]


@pytest.mark.usefixtures("python_client")
def test_a_mirror_is_told_not_to_compress(aprhost, hub):
    huggingface_hub.get_hf_file_metadata(f"{hub.url}/{REPOSITORY}/resolve/main/m.gguf", token=False)
    pulled(aprhost)
    assert {seen.headers["Accept-Encoding"] for seen in hub.requests} == {"identity"}


def test_parts_with_one_etag_stay_apart(aprhost, hub):
    parts = {"m-00001-of-00002.gguf": b"first", "m-00002-of-00002.gguf": b"other"}
    hub.publish(parts)
    serve_plainly(hub, ANSWERS["time and size"])
    folder = Path(aprhost.json("pull", REPOSITORY)["path"]).parent
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == parts


def test_a_very_large_file_is_asked_for_in_parts(aprhost, hub, cache):
    size, spans = 250 * 10**9, []

    def send_part(request):
        first, last = request.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        if not last or int(last) - int(first) >= huggingface_hub.constants.MAX_HTTP_DOWNLOAD_SIZE:
            return request.reply(400)
        spans.append(int(first))
        return request.reply(206, {"Content-Range": f"bytes {first}-{int(first) + 999}/{size}"}, b"x" * 1000)

    hub.headers = {"X-Linked-Size": size}
    hub.faults["storage"] = [send_part] * 3 + [lambda request: request.reply(403)]
    assert "HTTP 403" in aprhost.refusal("inspect", REF, status=10)
    assert spans == [0, 1000, 2000]
    assert [path.stat().st_size for path in cache.glob("blobs/*.incomplete")] == [3000]


@pytest.fixture
def public_hub(tmp_path, monkeypatch):
    """A mock that plays huggingface.co. A proxy takes every HTTPS request to it, and only it is trusted."""
    certificate, key = tmp_path / "mock.pem", tmp_path / "key.pem"
    names = "subjectAltName=DNS:huggingface.co,IP:127.0.0.1"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext {names}"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    mock = Hub((certificate, key))

    def pump(source, target):
        while data := source.recv(1 << 16):
            target.sendall(data)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", urlsplit(mock.url).port)) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=(upstream, self.request), daemon=True).start()
                pump(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "no certificates").mkdir()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "no certificates"))
        yield mock
        proxy.shutdown()
    mock.close()


def test_the_token_follows_a_mirrors_redirect_to_the_hub(aprhost, hub, public_hub):
    public_hub.publish({"m.gguf": CONTENT})
    public_hub.token = "hf_made_up"
    hub.answer = lambda request, *_: request.reply(308, {"Location": f"https://huggingface.co{request.path}"})
    assert pulled(aprhost, HF_TOKEN="hf_made_up") == CONTENT
    sent = {(seen.server, seen.headers["Authorization"]) for seen in public_hub.requests}
    assert sent == {("hub", "Bearer hf_made_up"), ("storage", None)}


def test_the_token_does_not_follow_a_redirect_to_plain_http(aprhost, hub, public_hub):
    public_hub.answer = lambda request, *_: request.reply(307, {"Location": hub.url + request.path})
    assert pulled(aprhost, HF_TOKEN="hf_made_up", HF_ENDPOINT=public_hub.url) == CONTENT
    assert {seen.headers["Authorization"] for seen in hub.requests} == {None}


def test_the_pages_of_a_listing_stay_on_the_mirror(aprhost, hub, public_hub):
    hub.publish(dict.fromkeys(["a", "b", "c", "m.gguf"], CONTENT))
    hub.url = "https://huggingface.co"  # In the link to the next page.
    assert aprhost.json("pull", REPOSITORY)["files"] == ["m.gguf"]
    assert public_hub.requests == []

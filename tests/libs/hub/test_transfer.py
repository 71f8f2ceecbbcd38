"""Downloads over a bad network, and the settings that they obey."""

import os
import pty
import random
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from filelock import FileLock
from support.hub import Hub, etag
from support.terminal import read_all

REF = "hf://org/model/m.gguf"
CONTENT = random.Random(0).randbytes(300_000)
HASH = etag("m.gguf", CONTENT)


@pytest.fixture(autouse=True)
def published(hub):
    hub.publish({"m.gguf": CONTENT})


def pulled(aprhost, **env):
    return Path(aprhost.json("pull", REF, env=env)["path"]).read_bytes()


def ranges(hub):
    return [seen.headers["Range"] for seen in hub.requests if seen.server == "storage"]


def start(aprhost, **options):
    return subprocess.Popen([aprhost.path, "pull", REF], stdout=subprocess.PIPE, **options)


def nothing_is_final(cache):
    return not (cache / "blobs" / HASH).exists() and not list(cache.glob("snapshots/*/*"))


def test_dropped_connections_are_resumed_as_long_as_they_make_progress(aprhost, hub, system):
    hub.faults["storage"] = [lambda request: request.send_content(CONTENT, cut_at=10_000)] * 7
    assert pulled(aprhost, **system.env) == CONTENT
    assert ranges(hub) == [None] + [f"bytes={10_000 * i}-" for i in range(1, 8)]


def test_a_server_may_ignore_or_refuse_the_range(aprhost, hub, system):
    def drop(request):
        request.send_content(CONTENT, cut_at=10_000)

    hub.faults["storage"] = [drop, lambda r: r.reply(416), drop, lambda r: r.reply(200, body=CONTENT)]
    assert pulled(aprhost, **system.env) == CONTENT
    assert ranges(hub) == [None, "bytes=10000-", None, "bytes=10000-"]


def test_a_killed_download_leaves_no_final_name_and_is_resumed(aprhost, hub, cache, system):
    asked_again, release = threading.Event(), threading.Event()
    hub.faults["storage"] = [
        lambda request: request.send_content(CONTENT, cut_at=5000),
        lambda request: (asked_again.set(), release.wait(600)),
    ]
    with start(aprhost, env=os.environ | system.env) as process:
        assert asked_again.wait(600)
        process.kill()
    release.set()
    assert nothing_is_final(cache)
    assert pulled(aprhost) == CONTENT
    assert ranges(hub) == [None, "bytes=5000-", "bytes=5000-"]


@pytest.mark.parametrize("leftover", [b"wrong", bytes(len(CONTENT)), CONTENT + b"more"], ids=len)
def test_a_bad_leftover_is_not_trusted(aprhost, cache, leftover):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{HASH}.incomplete").write_bytes(leftover)
    assert pulled(aprhost) == CONTENT


@pytest.mark.parametrize("server", ["hub", "storage"])
def test_busy_servers_are_asked_again(aprhost, hub, system, server):
    hub.faults[server] = [
        lambda request: request.reply(429, {"Retry-After": 1}, b"slow down"),
        lambda request: request.reply(503, body=b"busy"),
        lambda request: setattr(request, "close_connection", True),
    ]
    assert pulled(aprhost, **system.env) == CONTENT


def test_a_server_that_stays_broken_is_given_up(aprhost, hub, cache, system):
    hub.faults["storage"] = [lambda request: request.reply(500)] * 100
    message = aprhost.refusal("pull", REF, status=10, env=system.env)
    assert system.waits() == [1, 2, 4, 8, 8]
    assert "m.gguf" in message and "HTTP 500" in message and "secret" not in message
    assert len(ranges(hub)) == 6 and nothing_is_final(cache)


def test_a_download_that_stalls_is_resumed(aprhost, hub, system):
    release = threading.Event()
    hub.faults["storage"] = [lambda request: (request.send_content(CONTENT, cut_at=5000), release.wait(600))]
    timeouts = {"HF_HUB_DOWNLOAD_TIMEOUT": "1", "HF_HUB_ETAG_TIMEOUT": "1500000000"}
    result = aprhost("pull", REF, env=system.env | timeouts)
    release.set()
    assert "silent for 1 s" in result.stderr and Path(result.stdout.strip()).read_bytes() == CONTENT
    assert "HF_HUB_ETAG_TIMEOUT" in aprhost.refusal(
        "pull", REF, status=2, env={"HF_HUB_ETAG_TIMEOUT": "soon"}
    )


@pytest.mark.parametrize("served", [CONTENT[::-1], CONTENT[:-1], CONTENT + b"x"], ids=len)
def test_wrong_bytes_never_get_the_final_name(aprhost, hub, cache, served):
    hub.storage[HASH] = served
    assert "m.gguf" in aprhost.refusal("pull", REF, status=5)
    assert nothing_is_final(cache)


def test_small_files_are_checked_by_their_git_hash(aprhost, hub):
    hub.publish({"config.json": b"{}", "model.safetensors": b"weights"})
    hub.headers = {"ETag": etag("config.json", b"[]")}
    assert "config.json" in aprhost.refusal("pull", "hf://org/model", status=5)


def test_a_file_that_changes_midway_is_finished_as_it_was(aprhost, hub, system):
    def change(request):
        hub.publish({"m.gguf": CONTENT[::-1]})
        request.send_content(CONTENT, cut_at=5000)

    hub.faults["storage"] = [change]
    assert pulled(aprhost, **system.env) == CONTENT
    assert pulled(aprhost) == CONTENT[::-1]


def test_a_full_disk_is_an_io_error(aprhost, cache):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    process = start(aprhost, stderr=subprocess.PIPE, preexec_fn=limit)
    assert b"cannot write" in process.communicate()[1]
    assert process.returncode == 7 and nothing_is_final(cache)


def test_processes_wait_for_huggingface_hubs_lock_and_download_once(aprhost, hub, cache):
    with FileLock(cache.parent / ".locks" / cache.name / f"{HASH}.lock"):
        processes = [start(aprhost, stderr=subprocess.PIPE) for _ in range(3)]
        for process in processes:
            assert b"waiting for another process" in process.stderr.readline()
        assert ranges(hub) == []
    for process in processes:
        assert Path(process.communicate()[0].decode().strip()).read_bytes() == CONTENT
    assert ranges(hub) == [None]


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_nowhere_else(aprhost, hub, cache, source):
    hub.token = "hf_abc"
    cache.parents[1].mkdir()
    (cache.parents[1] / "token").write_bytes(b"\xef\xbb\xbfhf_abc\r\n" if source == "file" else b"stale")
    assert pulled(aprhost, HF_TOKEN="hf_abc" if source == "variable" else "") == CONTENT
    sent = {(seen.server, seen.headers["Authorization"]) for seen in hub.requests}
    assert sent == {("hub", "Bearer hf_abc"), ("storage", None)}


def test_a_token_cannot_add_a_header(aprhost, hub):
    assert "one line" in aprhost.refusal("pull", REF, status=2, env={"HF_TOKEN": "a\r\nX-Other: b"})
    assert hub.requests == []


def test_refusals_say_what_to_do(aprhost, hub):
    assert "no revision 'v9'" in aprhost.refusal("pull", "hf://org/model@v9", status=11)
    assert "hf://org/absent: " in aprhost.refusal("pull", "hf://org/absent", status=11)
    hub.token = "hf_abc"
    assert "if it is private, set HF_TOKEN" in aprhost.refusal("pull", REF, status=11)
    hub.gated = True
    message = aprhost.refusal("pull", REF, status=11, env={"HF_TOKEN": "hf_other"})
    assert "gated" in message and "your token" in message and "hf_other" not in message


def test_redirects(aprhost, hub, tmp_path):
    assert Path(aprhost.json("pull", "hf://org/old-name")["path"]).read_bytes() == CONTENT
    hub.faults["hub"] = [lambda request: request.reply(302, {"Location": tmp_path.as_uri()})]
    assert "not HTTP" in aprhost.refusal("pull", REF, status=10)
    hub.faults["hub"] = [lambda request: request.reply(302, {"Location": request.path})] * 30
    assert "redirects" in aprhost.refusal("pull", REF, status=10)


def test_something_else_than_a_hub_is_named(aprhost, hub):
    hub.faults["hub"] = [lambda request: request.reply(200, body=b"<html>Log in</html>")]
    assert "login page" in aprhost.refusal("pull", REF, status=10)
    assert "HF_ENDPOINT" in aprhost.refusal("pull", REF, status=2, env={"HF_ENDPOINT": "no url"})


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxies(aprhost, hub, variable):
    proxy = Hub()
    proxy.faults["hub"] = [lambda request: request.reply(418)]
    assert "HTTP 418" in aprhost.refusal("pull", REF, status=10, env={variable: proxy.url})
    assert pulled(aprhost, **{variable: proxy.url, "NO_PROXY": "127.0.0.1"}) == CONTENT
    proxy.close()
    assert len(proxy.requests) == 1


def test_certificates(aprhost, tmp_path, monkeypatch):
    folder = tmp_path / "certificates"
    folder.mkdir()
    certificate, key = folder / "mock.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", folder], check=True)
    secure = Hub((certificate, key))
    secure.publish({"m.gguf": CONTENT})
    monkeypatch.setenv("HF_ENDPOINT", secure.url + "/")
    assert "certificate" in aprhost.refusal("pull", REF, status=10)
    for variable in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        assert pulled(aprhost, **{variable: str(certificate)}) == CONTENT
    assert pulled(aprhost, SSL_CERT_DIR=str(folder)) == CONTENT
    secure.close()


@pytest.mark.parametrize(("terminal", "disabled"), [(True, ""), (True, "1"), (False, "")])
def test_the_bar_is_drawn_only_on_a_terminal(aprhost, hub, terminal, disabled):
    hub.faults["storage"] = [lambda request: request.send_content(CONTENT, cut_at=5000)]
    ours, theirs = pty.openpty() if terminal else os.pipe()
    process = start(aprhost, stderr=theirs, env={**os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": disabled})
    assert b"%" not in process.communicate()[0]
    shown = read_all(ours, theirs)
    assert (b"% of 293.0 KiB" in shown) == (terminal and not disabled)


def test_the_token_can_be_withheld(aprhost, hub):
    assert pulled(aprhost, HF_TOKEN="hf_abc", HF_HUB_DISABLE_IMPLICIT_TOKEN="1") == CONTENT
    assert {seen.headers["Authorization"] for seen in hub.requests} == {None}


def test_a_blocked_storage_server_is_a_network_error(aprhost, hub):
    hub.faults["storage"] = [lambda request: request.reply(403)] * 10
    assert "storage server answered HTTP 403" in aprhost.refusal("pull", REF, status=10)


def test_the_token_does_not_follow_a_redirect_to_another_host_name(aprhost, hub):
    """The same server and port, so that only the name tells the two apart."""
    other = hub.url.replace("127.0.0.1", "localhost")
    hub.faults["hub"] = [lambda request: request.reply(307, {"Location": other + request.path})]
    assert pulled(aprhost, HF_TOKEN="hf_abc") == CONTENT
    sent = {
        (seen.headers["Host"].split(":")[0], seen.headers["Authorization"])
        for seen in hub.requests
        if seen.server == "hub"
    }
    assert sent == {("127.0.0.1", "Bearer hf_abc"), ("localhost", None)}

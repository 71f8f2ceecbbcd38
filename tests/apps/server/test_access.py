"""The API key, other origins, and the limits of HTTP."""

import contextlib
import json
import select

import pytest
from support.server import CHAT, COMPLETIONS, HELLO, PATIENCE, Answer, Server

REQUEST = {"messages": HELLO}
GUARDED = [(CHAT, REQUEST), (COMPLETIONS, {"prompt": "a"}), ("/tokenize", {"content": "a"})]
GUARDED += [("/detokenize", {"tokens": []}), ("/backend", {"backend": "cpu"}), ("/backend", None)]
GUARDED += [("/v1/models", None), ("/v1/models/greeter", None), ("/metrics", None)]


@pytest.mark.parametrize("source", ["option", "environment"])
def test_the_key_guards_all_but_health_and_the_page(aprhost, greeter, source):
    options, env = (
        (["--api-key", "s3cret"], {}) if source == "option" else ([], {"APRHOST_API_KEY": "s3cret"})
    )
    with Server(aprhost, greeter, "-v", *options, env=env) as server:
        for path, body in GUARDED:
            for wrong in [None, "Bearer s3cre", "Bearer s3crets", "Bearer ", "s3cret", "Basic s3cret"]:
                answer = server(path, body, {"Authorization": wrong} if wrong else {})
                assert answer.error(401)["code"] == "invalid_api_key"
            needs_admin = path == "/backend" and body is not None
            assert server(path, body, {"Authorization": "bearer s3cret"}).status == (
                403 if needs_admin else 200
            )
        assert [server(path).status for path in ["/health", "/", "/nothing"]] == [200, 200, 401]
        assert "s3cret" not in server.log()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--api-key", ""], "API key"),
        (["--api-key", "key\n"], "API key"),
        (["--allow-origin", "app.test"], "--allow-origin"),
        (["--allow-origin", "https://app.test/chat"], "--allow-origin"),
        (["--allow-host", "llm.test:80"], "without a scheme or port"),
        (["--parallel", "0"], "--parallel"),
    ],
)
def test_a_setting_that_could_never_work_is_refused(aprhost, greeter, options, message):
    assert message in aprhost.refusal("serve", greeter, "--port", 0, *options, status=2)


def test_a_port_in_use_and_a_missing_model_end_it(aprhost, greeter, server, tmp_path):
    assert str(server.port) in aprhost.refusal("serve", greeter, "--port", server.port, status=10)
    assert "none.gguf" in aprhost.refusal("serve", tmp_path / "none.gguf", "--port", 0, status=3)


@pytest.mark.parametrize("origin", ["http://other.test", "null", "http://127.0.0.1:1"])
def test_another_origin_is_refused_even_without_a_preflight(server, origin):
    headers = {"Origin": origin, "Content-Type": "text/plain"}
    answers = [server(path, body, headers) for path, body in GUARDED]
    for answer in [*answers, server(CHAT, None, headers, method="OPTIONS")]:
        assert answer.error(403)["code"] == "origin_not_allowed"
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert server(CHAT, REQUEST, {"Origin": server.url}).status == 200


def test_a_name_that_was_rebound_to_this_server_is_refused(server):
    rebound = f"other.test:{server.port}"
    assert server(CHAT, REQUEST, {"Host": rebound, "Origin": f"http://{rebound}"}).error(403)["code"]
    assert server("/v1/models", headers={"Host": "127.0.0.1.other.test"}).error(403)["code"]
    for host in ["localhost", "LocalHost:80", "[::1]:80"]:
        assert server("/v1/models", headers={"Host": host}).status == 200


def test_an_allowed_host_is_served(aprhost, greeter):
    with Server(aprhost, greeter, "--allow-host", "LLM.test") as server:
        assert server("/v1/models", headers={"Host": "llm.test:8000"}).status == 200
        assert server("/v1/models", headers={"Host": "other.test"}).status == 403


def test_an_allowed_origin_can_read_replies_and_errors(aprhost, greeter):
    origin = {"Origin": "https://app.test"}
    with Server(aprhost, greeter, "--allow-origin", "https://App.test:443/", "--api-key", "k") as server:
        preflight = server(
            CHAT, None, origin | {"Access-Control-Request-Headers": "authorization"}, "OPTIONS"
        )
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        stream = server(CHAT, REQUEST | {"stream": True}, origin | {"Authorization": "Bearer k"})
        refused = server(CHAT, REQUEST, origin)
        assert (stream.status, refused.status) == (200, 401)
        for answer in [preflight, stream, refused]:
            assert answer.headers["Access-Control-Allow-Origin"] == "https://app.test"
        assert server(CHAT, REQUEST, {"Origin": "https://app.test.other.test"}).status == 403


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"messages": ', "not valid JSON"),
        (b'{"messages": "\xff"}', "not valid JSON"),
        (b'{"messages": "\\ud800"}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 50_000, "nested deeper"),
    ],
    ids=range(6),
)
def test_a_malformed_body_is_a_400(server, body, message):
    for path in [CHAT, "/tokenize", "/backend"]:
        assert message in server(path, body).error(400)["message"]


def test_a_body_may_have_a_bom_and_come_in_chunks_up_to_the_limit(server):
    body = b"\xef\xbb\xbf" + json.dumps(REQUEST).encode()
    for size, status in [(100_000, 200), (100_001, 413), (5_000_000, 413)]:
        padded = body.ljust(size)
        chunks = (padded[start : start + 999] for start in range(0, size, 999))
        assert [server(CHAT, padded).status, server(CHAT, chunks).status] == [status, status]
    assert "100000" in server(CHAT, body.ljust(100_001)).error(413)["message"]


def test_what_is_not_a_route(server):
    assert "/v1/embeddings" in server("/v1/embeddings", {}).error(404)["message"]
    assert server(CHAT).error(405) and server(CHAT).headers["Allow"] == "POST"
    assert server(CHAT, b"x", {"Content-Encoding": "gzip"}).error(415)
    assert server("/health", headers={"X-Long": "a" * 40_000}).error(431)
    assert server.raw(b"\x16\x03\x01 hello\r\n\r\n").startswith(b"HTTP/1.1 400 ")
    smuggled = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\nGET /health HTTP/1.1\r\n\r\n"
    assert server.raw(smuggled).count(b"HTTP/1.1 ") == 1


def test_one_connection_serves_many_requests_also_when_pipelined(server):
    with contextlib.closing(server.start(CHAT, REQUEST | {"stream": True})) as connection:
        assert Answer.of(connection.getresponse()).events()
        first = connection.sock
        connection.request("HEAD", "/health?probe=1")
        assert Answer.of(connection.getresponse()).status == 200
        connection.request("POST", CHAT, json.dumps(REQUEST))
        assert Answer.of(connection.getresponse()).json()["choices"]
        assert connection.sock is first

    post = b'POST /v1/completions HTTP/1.1\r\nContent-Length: 14\r\n\r\n{"prompt":"a"}'
    answers = server.raw(post * 3 + b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert (answers.count(b"HTTP/1.1 200 "), answers.count(b"Hello there")) == (4, 3)


def test_http_1_0_streams_without_chunks(server):
    body = b'{"prompt":"a","stream":true}'
    answer = server.raw(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    assert answer.split(b"\r\n\r\n")[1].startswith(b"data: {")
    assert answer.endswith(b"data: [DONE]\n\n")


def test_a_client_that_expects_100_continue_gets_it(server):
    with server.connect() as connection, connection.makefile("rb") as answer:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 15\r\n\r\n")
        assert answer.readline() + answer.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'{"content":"a"}')
        assert answer.readline().startswith(b"HTTP/1.1 200 ")


def test_an_idle_or_unfinished_request_is_closed(aprhost, greeter):
    with Server(aprhost, greeter, "--idle-timeout", 1) as server, contextlib.ExitStack() as stack:
        starts = [b"", b"GET /health HTTP/1.1\r\nX-Slow: "]
        starts += [b"POST /tokenize HTTP/1.1\r\nContent-Length: 15\r\n\r\n{"]
        connections = [stack.enter_context(server.connect()) for _ in starts]
        for connection, start in zip(connections, starts, strict=True):
            connection.sendall(start)
        for connection in connections:
            # A reset means that the server had closed it even before the bytes came.
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""


def test_silent_connections_do_not_lock_others_out(aprhost, greeter):
    options = ["--parallel", 1, "--queue", 0, "--idle-timeout", 3600]
    with Server(aprhost, greeter, *options) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(600)]
        assert server.chat().status == 200
        assert connections[0].recv(1) == b""


def test_unfinished_bodies_together_have_a_limit(aprhost, greeter):
    with Server(aprhost, greeter, "--max-body", 70_000) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(33)]
        for connection in connections:
            connection.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 70000\r\n\r\n" + b" " * 69_999)
        (refused,), _, _ = select.select(connections, [], [], PATIENCE)
        assert refused.recv(100).startswith(b"HTTP/1.1 429 ")
        assert server.chat().status == 200

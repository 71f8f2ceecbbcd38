"""A Hugging Face hub on loopback, with a second server that plays its storage for large files."""

import hashlib
import json
import ssl
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "org/model"
Seen = namedtuple("Seen", "server method path headers")


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_hash(content)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=None, body=b"", cut_at=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), **(headers or {})}
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.hub.sent_bytes += len(body[:cut_at])
            self.wfile.write(body[:cut_at])
            self.close_connection = cut_at is not None or headers["Content-Length"] is None

    def send_content(self, content, headers=None, cut_at=None):
        if "Range" not in self.headers:
            return self.reply(200, headers, content, cut_at)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(content)) + 1, len(content))
        if start >= end:
            return self.reply(416)
        span = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
        return self.reply(206, {**(headers or {}), **span}, content[start:end], cut_at)

    def do_GET(self):
        hub, role = self.server.hub, self.server.role
        url = urlsplit(self.path)
        hub.requests.append(Seen(role, self.command, unquote(url.path), self.headers))
        faults = hub.faults[role]
        if faults:
            return faults.pop(0)(self)
        if role == "storage":
            return self.send_content(hub.storage[url.path[1:]], {"ETag": '"not-the-hash"'})
        return hub.answer(self, [unquote(part) for part in url.path.split("/")[1:]], parse_qs(url.query))

    do_HEAD = do_GET

    def do_POST(self):
        hub = self.server.hub
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        hub.forms.append((self.path, form))
        self.reply(200 if "access_token" in hub.grant else 400, body=json.dumps(hub.grant).encode())


class Hub:
    """Serves REPOSITORY. `faults[server]` holds functions that answer that server's next requests."""

    def __init__(self, certificate=None):
        self.commits, self.refs, self.storage = {}, {}, {}
        self.requests, self.faults = [], {"hub": [], "storage": []}
        self.listing, self.token, self.gated = True, None, False
        self.headers = {}  # Replace those of every file. None leaves one out.
        self.sent_bytes = 0
        self.forms, self.grant = [], {"error": "invalid_grant"}  # What was posted, and the answer to it.
        self.servers = []
        self.url, self.storage_url = self.serve("hub", certificate), self.serve("storage", certificate)

    def serve(self, role, certificate):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role, server.handle_error = self, role, lambda *arguments: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, files, revision="main"):
        commit = hashlib.sha1(b"commit %d" % len(self.commits)).hexdigest()
        self.commits[commit], self.refs[revision] = dict(files), commit
        self.storage |= {etag(name, content): content for name, content in files.items() if is_large(name)}
        return commit

    def downloads(self):
        """The names of the files whose content was asked for."""
        gets = [seen.path for seen in self.requests if seen.method == "GET" and "/resolve/" in seen.path]
        return sorted(path.split("/", 5)[5] for path in gets)

    def answer(self, request, parts, query):
        api = parts[:2] == ["api", "models"]
        owner, name, action, revision, *path = parts[2:] if api else parts
        authorized = self.token is None or request.headers["Authorization"] == f"Bearer {self.token}"
        if f"{owner}/{name}" == "org/old-name":
            return request.reply(307, {"Location": request.path.replace("old-name", "model")})
        if f"{owner}/{name}" != REPOSITORY or not authorized:
            return request.reply(401, {"X-Error-Code": "GatedRepo" if self.gated else "RepoNotFound"})
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return request.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "resolve":
            return self.send_file(request, commit, "/".join(path))
        if not self.listing:
            return request.reply(404)
        if action == "revision":
            siblings = [{"rfilename": name} for name in self.commits[commit]]
            return request.reply(
                200, body=json.dumps({"id": REPOSITORY, "sha": commit, "siblings": siblings}).encode()
            )
        return self.send_page(request, commit, int(query.get("cursor", [0])[0]))

    def send_page(self, request, commit, start, size=3):
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40}]
        for name, content in self.commits[commit].items():
            entries.append({"type": "file", "path": name, "size": len(content), "oid": git_hash(content)})
            if is_large(name):
                entries[-1]["lfs"] = {"oid": etag(name, content), "size": len(content), "pointerSize": 130}
        link = f'<{self.url}/api/models/{REPOSITORY}/tree/{commit}?cursor={start + size}>; rel="next"'
        headers = {"Link": link} if start + size < len(entries) else {}
        request.reply(200, headers, json.dumps(entries[start : start + size]).encode())

    def send_file(self, request, commit, name):
        content = self.commits[commit].get(name)
        if content is None:
            return request.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        tag = etag(name, content)
        if not is_large(name):
            return request.send_content(
                content, {"X-Repo-Commit": commit, "ETag": f'W/"{tag}"', **self.headers}
            )
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{tag}"', "X-Linked-Size": len(content)}
        location = f"{self.storage_url}/{tag}?signature=secret&name={quote(name)}"
        return request.reply(302, {**headers, "Location": location, **self.headers}, b"Found")

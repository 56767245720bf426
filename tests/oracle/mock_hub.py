"""A Hugging Face hub on loopback with one repository. Like the real one, it redirects large files to another origin."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "owner/name"
PAGE = 3  # entries of a listing


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def blob_name(path, data):
    return (hashlib.sha256(data) if is_large(path) else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, stop_after=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])
        if stop_after:
            self.server.hub.hang_up.wait()

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, token = unquote(url.path), self.headers.get("Authorization")
        hub.requests.append((self.server is hub.storage, path, token))
        if self.server is hub.storage and path.startswith("/detour/"):
            self.reply(302, headers={"Location": url.path.removeprefix("/detour")})
        elif self.server is hub.storage and path[1:] in hub.files:
            self.send_file(path[1:])
        elif self.server is hub.front and hub.token and token != f"Bearer {hub.token}":
            self.reply(401)
        elif hub.api_reply:
            self.reply(200, hub.api_reply)
        elif path in (f"/api/models/{REPO}/revision/main", f"/api/models/{REPO}"):
            self.reply(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())
        elif path == f"/api/models/{REPO}/tree/{hub.commit}":
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            entries = [{"type": "directory", "path": "sub", "oid": "0" * 40}, *map(hub.entry, hub.files)]
            origin = hub.storage_url if hub.pages_elsewhere else hub.url
            link = {"Link": f'<{origin}{path}?cursor={start + PAGE}>; rel="next"'}
            self.reply(200, json.dumps(entries[start:][:PAGE]).encode(), link if entries[start + PAGE :] else {})
        elif path.startswith((f"/{REPO}/resolve/{hub.commit}/", f"/{REPO}/resolve/main/")):
            self.resolve(path.split("/", 5)[5])
        else:
            self.reply(404)

    do_HEAD = do_GET

    def resolve(self, file):
        hub = self.server.hub
        if file not in hub.files:
            return self.reply(404)
        data = hub.files[file]
        about = {"X-Repo-Commit": hub.commit, "X-Linked-ETag": blob_name(file, data), "X-Linked-Size": len(data)}
        if not is_large(file):
            return self.send_file(file, about)
        self.reply(302, headers=about | {"Location": f"{hub.storage_url}{'/detour' * hub.detours}/{quote(file)}"})

    def send_file(self, file, headers=None):
        hub = self.server.hub
        data = hub.served.get(file, hub.files[file])
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges and file not in hub.served else 0
        if self.command == "GET":
            hub.downloads.append((file, start))
        if start:
            headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        self.reply(206 if start else 200, data[start:], headers, hub.stop_after if is_large(file) else None)


class MockHub:
    def __init__(self):
        self.files = {}  # path: contents
        self.served = {}  # path: what is sent in their place
        self.listed = {}  # path: changes to its entry in the listing
        self.token = None  # that the hub demands
        self.api_reply = None  # sent in place of everything
        self.stop_after = None  # bytes of a large file, at which each connection breaks
        self.hang_up = threading.Event()  # while it is clear, such a connection stalls instead
        self.hang_up.set()
        self.ranges = True
        self.detours = 0  # further redirects on the way to a large file
        self.pages_elsewhere = False  # the storage serves the listing's later pages
        self.requests = []  # (to the storage?, path, Authorization)
        self.downloads = []  # (path, first byte)
        self.front, self.storage = self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url = f"http://127.0.0.1:{self.front.server_port}"
        self.storage_url = f"http://localhost:{self.storage.server_port}"
        for server in self.servers:
            server.hub, server.handle_error = self, lambda *_: None  # clients hang up on bad replies
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.hang_up.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return hashlib.sha1(
            repr([(path, blob_name(path, data)) for path, data in self.files.items()]).encode()
        ).hexdigest()

    def entry(self, path):
        data = self.files[path]
        entry = {"type": "file", "path": path, "size": len(data), "oid": blob_name("", data)}
        if is_large(path):
            entry["lfs"] = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 134}
        return entry | self.listed.get(path, {})

    def check_cache(self, cache):
        """A blob is whole and right unless its name says otherwise, and each link leads to one."""
        good = {blob_name(path, data): data for path, data in self.files.items()}
        for blob in cache.glob("*/blobs/*"):
            whole, data = good[blob.name.removesuffix(".incomplete")], blob.read_bytes()
            assert whole.startswith(data) if blob.suffix == ".incomplete" else data == whole
        assert all(link.exists() for link in cache.glob("*/snapshots/*/*"))

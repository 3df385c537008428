"""A Hugging Face Hub on loopback, which answers as `huggingface_hub` expects the real one to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import _http

from ge2ae.cli import main

ROUTE = re.compile(
    r"/(?:api/models/)?(?P<name>[^/]+/[^/]+)/(?P<verb>resolve|tree|revision)/(?P<revision>[^/?]+)/?(?P<file>[^?]*)"
)


class Hub(ThreadingHTTPServer):
    """`gated` holds the names that need the token `hf_member`. `failures` maps a file's name to a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.refs = {}
        self.gated = set()
        self.failures = {}
        self.requests = []

    def push(self, name, folder, ref="main"):
        """Publish a folder's files, and return their commit."""
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = hashlib.sha1(f"{name} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(name, {}).update({ref: commit, commit: commit})
        return commit

    def answer(self, path, token):
        name, verb, revision, file = map(unquote, ROUTE.match(path).groups())
        self.requests.append((name, revision, file))
        if status := self.failures.get(file) or self.failures.get("*"):
            return status, {}, b""
        if name not in self.refs:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if name in self.gated and token != "Bearer hf_member":
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        commit = self.refs[name].get(revision)
        if commit is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if verb == "revision":
            return 200, {}, json.dumps({"id": name, "sha": commit}).encode()
        if verb == "tree":
            return (
                200,
                {},
                json.dumps([{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]).encode(),
            )
        if file not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[file]).hexdigest()}, files[file]


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, body = self.server.answer(self.path, self.headers.get("Authorization"))
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def send_to(url, home, monkeypatch):
    """Send this process to the hub at `url`, with a cache of its own and no token."""
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    # The library has read its variables already.
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(_http.time) | {"sleep": lambda seconds: None}))


def main_at(url, home, arguments):
    """Run the command line in a rank's process, with the hub at `url`."""
    send_to(url, home, pytest.MonkeyPatch())
    return main(arguments)


@contextmanager
def serving(home, monkeypatch):
    """Run a hub, and send this process to it."""
    with Hub() as hub:
        send_to(hub.url, home, monkeypatch)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()

"""A Hugging Face Hub on loopback, which answers as `huggingface_hub` expects the real one to."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import _http

from ge2ae.cli import main

ROUTE = re.compile(
    r"/(?:api/)?(?:models/|datasets/)?(?P<name>[^/]+/[^/]+)/(?P<verb>resolve|tree|revision|auth-check)"
    r"/?(?P<revision>[^/]*)/?(?P<file>.*)"
)
#: The files that a dataset's `.gitattributes` puts into LFS.
IN_LFS = (".parquet", ".tar", ".zip", ".gz", ".jpg", ".png")
MEMBER = "hf_member"


def digest_of(path, content):
    """Return what the Hub calls a file's content: its SHA-256 in LFS, and else git's id."""
    return hashlib.sha256(content).hexdigest() if path.endswith(IN_LFS) else _git_id(content)


def _git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        pass  # A client may hang up.


class Storage(_Server):
    """The other host, to which the Hub redirects for a dataset's files in LFS.

    Attributes:
        cuts: By a file's name, after how many bytes each of the next answers breaks off.
        swapped: By a file's name, the bytes that are sent in place of its own.
        requests: The name, the first byte and the token of each download.
    """

    def __init__(self):
        super().__init__()
        self.files = {}
        self.cuts = defaultdict(list)
        self.swapped = {}
        self.honours_ranges = True
        self.requests = []

    def answer(self, method, path, headers):
        name, content = self.files[path]
        content = self.swapped.get(name, content)
        start = int(re.findall(r"\d+", headers.get("Range", "0"))[0]) if self.honours_ranges else 0
        if method == "GET":
            self.requests.append((name, start, headers.get("Authorization")))
        sent = {"Content-Length": len(content) - start}
        if start:
            sent["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        cut = self.cuts[name].pop(0) if self.cuts[name] and method == "GET" else None
        return 206 if start else 200, sent, content[start:][:cut]


class Hub(_Server):
    """It serves each repository both as a model and as a dataset.

    Attributes:
        gated: The names that need the token `MEMBER`.
        failures: A status by a file's name, or by `*`.
        limited: By `resolve`, `tree` or `revision`, the headers of a 429 for each of the next such requests.
        renamed: A repository's new name by its old one.
        page_size: The entries on one page of a listing.
        object_id: If set, it gives each listed id from a file's path and content, as a plain mirror without LFS may.
        requests: The name, the revision and the file of each request.
    """

    def __init__(self):
        super().__init__()
        self.storage = Storage()
        self.commits = {}
        self.refs = {}
        self.gated = set()
        self.failures = {}
        self.limited = defaultdict(list)
        self.renamed = {}
        self.page_size = 1000
        self.object_id = None
        self.requests = []

    def push(self, name, folder, ref="main", commit=None):
        """Publish a folder's files, or bytes by their paths, and return their commit. `commit` sets its hash."""
        files = folder
        if not isinstance(folder, dict):
            paths = (path for path in folder.rglob("*") if path.is_file())
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = commit or hashlib.sha1(f"{name} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = dict(files)
        self.refs.setdefault(name, {}).update({ref: commit, commit: commit})
        return commit

    def answer(self, method, path, headers):
        url = urlsplit(path)
        if not (route := ROUTE.match(url.path)):
            return 404, {}, b""
        name, verb, revision, file = map(unquote, route.groups())
        self.requests.append((name, revision, file))
        if status := self.failures.get(file) or self.failures.get("*"):
            return status, {}, b""
        if self.limited[verb]:
            return 429, self.limited[verb].pop(0), b""
        if name in self.renamed:
            return 307, {"Location": path.replace(name, self.renamed[name], 1)}, b""
        if name not in self.refs:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        token = headers.get("Authorization")
        is_barred = name in self.gated and token != f"Bearer {MEMBER}"
        if is_barred and verb in ("resolve", "auth-check"):  # Anyone may list a gated repository.
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        if verb == "auth-check":
            return 200, {}, b""
        commit = self.refs[name].get(revision)
        if commit is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if verb == "revision":
            return 200, {}, json.dumps({"id": name, "sha": commit}).encode()
        if verb == "tree" and self.object_id:
            files = self.commits[commit].items()
            listed = [{"type": "file", "path": p, "size": len(c), "oid": self.object_id(p, c)} for p, c in files]
            return self._page(url, listed)
        if verb == "tree":
            return self._page(url, _entries(self.commits[commit], is_barred))
        return self._file(commit, file, is_dataset=path.startswith("/datasets/"))

    def _page(self, url, entries):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.url}{url.path}?recursive=true&cursor={end}>; rel="next"'
        return 200, {"Link": link} if end < len(entries) else {}, json.dumps(entries[start:end]).encode()

    def _file(self, commit, file, is_dataset):
        content = self.commits[commit].get(file)
        if content is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        digest = digest_of(file, content)
        if not (is_dataset and file.endswith(IN_LFS)):
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{digest}"'}, content
        self.storage.files[f"/{digest}"] = (file, content)
        linked = {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": len(content)}
        return 302, {"X-Repo-Commit": commit, "Location": f"{self.storage.url}/{digest}", **linked}, b""


def _entries(files, hides_hashes):
    """List a commit's folders, and then its files."""
    folders = sorted({str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."})
    entries = [{"type": "directory", "path": folder, "size": 0, "oid": _git_id(b"")} for folder in folders]
    for path, content in files.items():
        entry = {"type": "file", "path": path, "size": len(content), "oid": _git_id(content)}
        if path.endswith(IN_LFS):
            digest = digest_of(path, content)
            lfs = {"oid": "*" * 64 if hides_hashes else digest, "size": len(content), "pointerSize": 130}
            entry |= {"oid": _git_id(digest.encode()), "lfs": lfs}  # Git itself holds only a pointer.
        entries.append(entry)
    return entries


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, body = self.server.answer(self.command, self.path, self.headers)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def send_to(url, home, monkeypatch):
    """Send this process and its children to the hub at `url`, with a cache of their own and no token."""
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setenv("HF_HOME", str(home))
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    # The library has read its variables already.
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(_http.time) | {"sleep": lambda seconds: None}))


def main_at(url, home, arguments):
    """Run the command line in a rank's process, with the hub at `url`."""
    send_to(url, home, pytest.MonkeyPatch())
    return main(arguments)


@contextmanager
def serving(home, monkeypatch):
    """Run a hub, and send this process and its children to it."""
    with Hub() as hub, hub.storage:
        send_to(hub.url, home, monkeypatch)
        for server in (hub, hub.storage):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
            hub.storage.shutdown()

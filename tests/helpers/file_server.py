"""Serves files on 127.0.0.1 as a dataset's host does, with the faults of real ones, and packs archives to serve.

with FileServer({"a.zip": zip_bytes(folder)}) as server:
    server.plan("a.zip", Reply(cut_after=100), Reply(status=503))
    ...  # Fetch server.url("a.zip").
    assert server.bytes_sent == len(server.files["a.zip"])
"""

import hashlib
import io
import re
import tarfile
import threading
import zipfile
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Reply:
    """How one request is answered. The default is a faultless answer."""

    #: Sent with no body, in place of the file.
    status: int | None = None
    #: What the file changes to, from this request on.
    content: bytes | None = None
    #: Sent whole with status 200 in place of the file, this once.
    page: bytes | None = None
    #: The bytes of the body after which the connection is closed.
    cut_after: int | None = None
    #: The bytes of the body after which the server is silent, until `FileServer.release` is set.
    stall_after: int | None = None
    #: Added to the usual ones. `None` leaves one out.
    headers: dict[str, str | None] = field(default_factory=dict)


@dataclass
class Request:
    name: str
    headers: Message
    status: int = 0
    bytes_sent: int = 0


class FileServer:
    """A server for the length of a `with` block. It answers as a proxy for any host too.

    Args:
        files: The content by name, or a folder to read it from. `self.files` may be changed at any time.
        ranges: Whether Range is heeded.
        if_range: Whether If-Range is heeded.
        validator: The header that tells versions apart: "ETag", "Last-Modified" or `None`.
    """

    def __init__(self, files=None, ranges=True, if_range=True, validator="ETag"):
        self.files = _contents(files or {})
        self.ranges, self.if_range, self.validator = ranges, if_range, validator
        #: By name, the name to which it is redirected.
        self.redirects = {}
        self.requests = []
        self.stalled, self.release = threading.Event(), threading.Event()
        self.planned = defaultdict(deque)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def url(self, name=""):
        return f"http://127.0.0.1:{self._server.server_port}/{quote(name)}"

    def entry(self, name, **fields):
        """The fields of a `RemoteFile` for a served file, with its true checksum and size."""
        content = self.files[name]
        return {"url": self.url(name), "md5": hashlib.md5(content).hexdigest(), "size": len(content), **fields}

    def plan(self, name, *replies):
        """Answer the next requests for a file so, and later ones without a fault."""
        self.planned[name].extend(replies)

    @property
    def bytes_sent(self):
        return sum(request.bytes_sent for request in self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server.owner
        name = unquote(urlsplit(self.path).path).removeprefix("/")
        request = Request(name, self.headers)
        server.requests.append(request)
        reply = server.planned[name].popleft() if server.planned[name] else Reply()
        if reply.content is not None:
            server.files[name] = reply.content
        request.status, headers, body = self._answer(server, name, reply)
        self.send_response(request.status)
        for header, value in {"Content-Length": str(len(body)), **headers, **reply.headers}.items():
            if value is not None:
                self.send_header(header, value)
        body = body[: reply.cut_after]
        first = body[: reply.stall_after]
        with suppress(ConnectionError):
            self.end_headers()
            request.bytes_sent = len(first)
            self.wfile.write(first)
            if reply.stall_after is not None:
                server.stalled.set()
                server.release.wait()
                request.bytes_sent = len(body)
                self.wfile.write(body[len(first) :])

    def _answer(self, server, name, reply):
        if reply.status:
            return reply.status, {}, b""
        if reply.page:
            return 200, {"Content-Type": "text/html"}, reply.page
        if name in server.redirects:
            return 302, {"Location": server.url(server.redirects[name])}, b""
        if name not in server.files:
            return 404, {}, b""
        content = server.files[name]
        digest = hashlib.sha1(content).hexdigest()
        versions = {"ETag": f'"{digest}"', "Last-Modified": self.date_time_string(int(digest[:7], 16))}
        version = versions.get(server.validator)
        headers = {server.validator: version} if version else {}
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        is_stale = server.if_range and self.headers.get("If-Range", version) != version
        if not wanted or not server.ranges or is_stale:
            return 200, headers, content
        start = int(wanted[1])
        if start >= len(content):
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        return 206, {**headers, "Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}, content[start:]

    def log_message(self, *arguments):
        pass


def zip_bytes(files, top=""):
    """Pack a folder, or contents by name, as a zip. `top` is put before each name, as in "val2017/"."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in _contents(files).items():
            archive.writestr(zipfile.ZipInfo(top + name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def tar_bytes(files, top="", compression=""):
    """Pack a folder, or contents by name, as a tar. `compression` is "gz", "bz2", "xz" or none."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in _contents(files).items():
            member = tarfile.TarInfo(top + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _contents(files):
    if not isinstance(files, Path):
        return dict(files)
    return {str(path.relative_to(files)): path.read_bytes() for path in sorted(files.rglob("*")) if path.is_file()}

"""A download ends with the very bytes of one version of a file, or with an error that names the cause."""

import gzip
import hashlib
import re

import msgspec
import pytest

from ge2ae.data.sources import download
from ge2ae.data.sources.store import RemoteFile, dataset_folder, missing_bytes
from tests.helpers.fetching import fetched, noise, refusal
from tests.helpers.file_server import Reply, tar_bytes, zip_bytes

OLD, NEW = noise(20_000, 1), noise(20_000, 2)
PAGE = b"\n<!DOCTYPE html>\n<html><head><title>Quota\n exceeded</title></head><body>Sorry</body></html>"
OUTAGE = [Reply(status=503)] * 2


@pytest.fixture
def known(host):
    """A file with its checksum and size."""
    host.files["a.bin"] = OLD
    return RemoteFile(**host.entry("a.bin"))


@pytest.fixture
def bare(known):
    """The same file, of which only the URL is known."""
    return RemoteFile(known.url)


def missing(file):
    return missing_bytes(dataset_folder("set", [file]), [file])


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
def test_cut_connections_are_resumed_through_a_redirect_while_they_get_further(host, validator):
    host.validator = validator
    host.files["cdn/blob"] = OLD
    host.redirects["a.bin"] = "cdn/blob"
    host.plan("cdn/blob", *[Reply(cut_after=3000)] * 5)
    assert fetched(RemoteFile(host.url("a.bin"))) == {"a.bin": OLD}
    assert host.bytes_sent == len(OLD)


def test_the_next_call_goes_on_where_a_failed_one_stopped(host, bare):
    assert missing(bare) is None
    host.plan("a.bin", Reply(cut_after=5000), *OUTAGE)
    assert "answered 503" in refusal(bare)
    assert missing(bare) == 15_000
    assert fetched(bare) == {"a.bin": OLD}
    assert host.bytes_sent == len(OLD)
    assert missing(bare) == 0


@pytest.mark.parametrize("new", [NEW, NEW[:3000], NEW + OLD], ids=["as long", "shorter", "longer"])
@pytest.mark.parametrize(
    "habits",
    [{}, {"validator": "Last-Modified"}, {"validator": None}, {"if_range": False}, {"ranges": False}],
    ids=str,
)
def test_two_versions_are_never_joined(host, bare, habits, new):
    vars(host).update(habits)
    host.plan("a.bin", Reply(cut_after=5000), Reply(content=new))
    assert fetched(bare) == {"a.bin": new}


@pytest.mark.parametrize("headers", [{"ETag": 'W/"same"'}, {"ETag": None}])
def test_without_a_strong_validator_only_a_checksum_allows_resuming(host, known, bare, headers):
    for file, sent in ((bare, 25_000), (known, 20_000)):
        host.requests.clear()
        host.plan("a.bin", Reply(cut_after=5000, headers=headers))
        assert fetched(file) == {"a.bin": OLD}
        assert host.bytes_sent == sent


def test_a_damaged_partial_file_is_replaced_within_the_same_call(host, known, home):
    host.plan("a.bin", Reply(cut_after=5000), *OUTAGE)
    refusal(known)
    (partial,) = home.rglob(known.key)
    partial.write_bytes(bytes(5000))
    assert fetched(known) == {"a.bin": OLD}


@pytest.mark.parametrize("kind", ["md5", "sha256"])
def test_a_wrong_checksum_is_refused_and_blocks_nothing(host, known, kind):
    file = RemoteFile(known.url, **{kind: hashlib.new(kind, NEW).hexdigest().upper()})
    assert f"{kind} {hashlib.new(kind, OLD).hexdigest()} in place of" in refusal(file)
    assert len(host.requests) == 1
    host.files["a.bin"] = NEW
    assert fetched(file) == {"a.bin": NEW}


def test_a_wrong_length_is_refused(host, known):
    file = RemoteFile(known.url, size=19_999)
    assert "the server has 20,000 bytes in place of 19,999" in refusal(file)
    host.plan("a.bin", Reply(headers={"Content-Length": None}))
    assert "has 20,000 bytes in place of 19,999" in refusal(file)


def test_a_cut_shows_without_content_length_too(host, bare):
    cut = Reply(cut_after=5000, headers={"Content-Length": None})
    host.plan("a.bin", cut, cut)
    assert "needs its size or a checksum" in refusal(bare)
    assert fetched(RemoteFile(bare.url, size=len(OLD))) == {"a.bin": OLD}


def test_a_web_page_is_refused_by_its_title_and_costs_no_progress(host):
    host.files["a.zip"] = zip_bytes({"a": OLD})
    file = RemoteFile(host.url("a.zip"))
    host.plan("a.zip", Reply(cut_after=5000), Reply(page=PAGE))
    assert "a web page ('Quota exceeded') came in its place" in refusal(file)
    host.plan("a.zip", Reply(headers={"Content-Type": "text/html"}))  # A wrong label alone does no harm.
    assert fetched(file) == {"a": OLD}
    assert host.requests[-1].headers["Range"] == "bytes=5000-"


@pytest.mark.parametrize(
    ("name", "is_zipped_again"), [("a.gz", False), ("a.gz", True), ("a.txt", True)], ids=["label", "twice", "text"]
)
def test_content_encoding_leaves_the_published_bytes(host, name, is_zipped_again):
    content = host.files[name] = gzip.compress(OLD) if name == "a.gz" else OLD
    file = RemoteFile(**host.entry(name))
    if is_zipped_again:
        host.files[name] = gzip.compress(content)
    label = {"Content-Encoding": "gzip"}
    host.plan(name, Reply(cut_after=5000, headers=label), Reply(headers=label))
    assert fetched(file) == {name: content}
    assert host.bytes_sent == len(host.files[name])
    assert host.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (403, 1), (429, 3), (502, 3)])
def test_only_a_passing_fault_is_tried_again(host, known, status, requests):
    host.plan("a.bin", *[Reply(status=status)] * 9)
    assert f"{known.url} cannot be downloaded: the server answered {status}" in refusal(known)
    assert len(host.requests) == requests


def test_retry_after_is_heeded_up_to_a_minute(host, known, monkeypatch):
    pauses = []
    monkeypatch.setattr(download.time, "sleep", pauses.append)
    host.plan("a.bin", *(Reply(status=429, headers={"Retry-After": seconds}) for seconds in ("7", "86400")))
    assert fetched(known) == {"a.bin": OLD}
    assert [pause for pause in pauses if pause > 1] == [7, 60]


def test_a_silent_server_times_out_and_is_resumed(host, known, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    host.plan("a.bin", Reply(stall_after=5000))
    assert fetched(known) == {"a.bin": OLD}
    assert host.requests[-1].headers["Range"] == "bytes=5000-"


def test_a_loop_of_redirects_is_refused(host, known):
    host.redirects["a.bin"] = "a.bin"
    assert "its address leads nowhere" in refusal(known)


def test_a_proxy_is_used(host, known, monkeypatch):
    with type(host)(host.files) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", "nonsense://127.0.0.1")
        assert "settings for proxies" in refusal(known)
        monkeypatch.setenv("http_proxy", proxy.url())
        assert fetched(known) == {"a.bin": OLD}
        assert (len(proxy.requests), len(host.requests)) == (1, 0)


def test_size_and_progress_are_shown_in_whole_lines_on_any_rank(host, monkeypatch, capsys):
    monkeypatch.setattr("ge2ae.utils.logging.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setenv("RANK", "3")
    host.files["a.tar"] = tar_bytes({"a": bytes(2_500_000)})
    fetched(RemoteFile(**host.entry("a.tar")))
    printed = capsys.readouterr().err
    assert "Fetching set: 2.5 MB to download." in printed
    for label in ("a.tar", "verifying a.tar", "unpacking a.tar"):
        assert re.search(rf"^  {label} 2.5 MB/2.5 MB  0:00:\d\d spent, 0:00:\d\d left  .*B/s$", printed, re.MULTILINE)
    assert "\r" not in printed


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "ftp://127.0.0.1/a.zip"}, "must begin with http"),
        ({"url": "http://127.0.0.1/"}, "needs a `name`"),
        ({"name": "../a.zip"}, "needs a `name`"),
        ({"name": "a.zip", "md5": "abc"}, "32 hexadecimal digits"),
        ({"name": "a.zip", "size": 0}, "length in bytes"),
        ({"name": "a.zip", "into": "../b"}, "must be a subfolder"),
        ({"name": "a.mat", "strip": "top"}, "are for an archive"),
        ({"name": "a.zip", "sha1": "abc"}, "unknown field"),
    ],
)
def test_a_wrong_entry_is_refused_when_it_is_read(fields, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.convert(fields, RemoteFile)

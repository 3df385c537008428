"""The cache holds a dataset whole or not at all, whoever fetches it and however that ends."""

import os
import shutil
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.sources import store
from ge2ae.data.sources.store import RemoteFile, data_home, dataset_folder, fetch_files, is_complete, missing_bytes
from ge2ae.utils.errors import DataError
from tests.helpers.fetching import contents, fetched, fetching, noise, refusal
from tests.helpers.file_server import Reply, tar_bytes, zip_bytes
from tests.helpers.processes import wait_until

WHOLE = {"images/train/1": noise(90_000, 1), "images/val/2": noise(50_000, 2), "lists/labels.mat": b"labels"}
#: Forks a fetch that is killed just before its first change to the disk, then one before its second, and so on.
KILLS = """
import functools, itertools, httpx2, huggingface_hub.constants
httpx2.Client = functools.partial(httpx2.Client, transport=httpx2.HTTPTransport())
home = os.environ["GE2AE_DATA"]
for step in itertools.count():
    os.environ["GE2AE_DATA"] = f"{home}/{step}"
    folder = store.dataset_folder("set", files)
    if not os.fork():
        changes = itertools.count()
        def kill(event, arguments):
            if event in ("os.rename", "os.remove", "os.rmdir", "shutil.copyfile") and next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        break
    if os.wait()[1] == 0:
        sys.exit()
"""


@pytest.fixture
def files(host):
    """Two archives that share a folder, and a plain file."""
    host.files["train.zip"] = zip_bytes({"images/train/1": WHOLE["images/train/1"]})
    host.files["val.tgz"] = tar_bytes({"top/val/2": WHOLE["images/val/2"]}, compression="gz")
    host.files["labels.mat"] = WHOLE["lists/labels.mat"]
    places = {"train.zip": {}, "val.tgz": {"into": "images", "strip": "top"}, "labels.mat": {"into": "lists"}}
    return [RemoteFile(**host.entry(name, **place)) for name, place in places.items()]


@pytest.fixture
def folder(files):
    return dataset_folder("set", files)


def total(files):
    return sum(file.size for file in files)


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_cache_lies_beside_the_others_unless_it_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("GE2AE_CACHE", str(tmp_path))
    monkeypatch.delenv("GE2AE_DATA", raising=False)
    assert data_home() == tmp_path / "datasets"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GE2AE_DATA", "big")
    assert data_home() == tmp_path / "big"


def test_a_dataset_keeps_its_folder_in_later_releases(home):
    files = [RemoteFile(name="a.zip", md5="0" * 32), RemoteFile("http://127.0.0.1/b.mat", size=5, into="c")]
    assert dataset_folder("set", files) == home / "set-02a498f6" / "set"


def test_files_are_fetched_once_and_no_archive_stays(host, files, folder):
    assert missing_bytes(folder, files) == total(files)
    assert not host.requests
    assert fetched(*files) == fetched(*files) == WHOLE
    assert host.bytes_sent == total(files)
    assert sorted(path.name for path in folder.parent.iterdir()) == [".set.lock", "set"]
    assert sorted(path.name for path in folder.iterdir()) == [".ge2ae-complete", "images", "lists"]


@pytest.mark.parametrize("labels", ["classes", "instances", "masks"])
def test_a_fetched_dataset_is_the_one_that_is_unpacked_by_hand(host, shapes, tmp_path, labels):
    host.files["a.zip"] = zip_bytes(shapes[labels])
    (tmp_path / "a.zip").write_bytes(host.files["a.zip"])
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "by hand")
    files = [RemoteFile(**host.entry("a.zip"))]
    fetched(*files)
    ours, theirs = (read_dataset(labels, root) for root in (dataset_folder("set", files), tmp_path / "by hand"))
    assert (ours.fingerprint, ours.digest) == (theirs.fingerprint, theirs.digest)
    assert audit(ours).unused == audit(theirs).unused


def test_finished_files_outlast_a_later_failure(host, files, folder, home):
    host.plan("val.tgz", Reply(status=404))
    refusal(*files)
    assert missing_bytes(folder, files) == total(files[1:])
    assert bytes_in(home) == len(WHOLE["images/train/1"])
    assert fetched(*files) == WHOLE
    assert host.bytes_sent == total(files)


def test_an_archive_that_cannot_be_unpacked_blocks_no_later_call(host, home):
    good = tar_bytes(WHOLE)
    host.files["a.tar"] = good[:100_000]
    file = RemoteFile(host.url("a.tar"))
    assert f"{file.url} cannot be unpacked" in refusal(file)
    assert bytes_in(home) == 0
    host.files["a.tar"] = good
    assert fetched(file) == WHOLE


def test_other_files_get_another_folder_and_a_mirror_does_not(host):
    host.files |= {"v1/a.zip": zip_bytes({"a": b"old"}), "v2/a.zip": zip_bytes({"a": b"new"})}
    old, new = (RemoteFile(host.url(name)) for name in host.files)
    assert [fetched(old), fetched(new), contents(dataset_folder("set", [old]))] == [
        {"a": content} for content in (b"old", b"new", b"old")
    ]
    with pytest.raises(DataError, match="holds other files"):
        fetch_files(dataset_folder("set", [old]), [new])
    old, new = (RemoteFile(**host.entry(name, url=old.url)) for name in host.files)
    assert fetched(old) == {"a": b"old"}
    assert "in place of" in refusal(new)
    assert fetched(RemoteFile(host.url("mirror.zip"), md5=old.md5)) == {"a": b"old"}


@pytest.mark.parametrize("deleted", [[".."], ["."], ["images", "lists"]])
def test_a_deleted_dataset_is_fetched_again(files, folder, deleted):
    fetched(*files)
    for name in deleted:
        shutil.rmtree((folder / name).resolve())
    assert missing_bytes(folder, files) == total(files)
    assert fetched(*files) == WHOLE


def test_a_dataset_that_has_lost_a_part_is_neither_served_nor_deleted(files, folder):
    fetched(*files)
    shutil.rmtree(folder / "lists")
    with pytest.raises(DataError, match=r"has lost lists\. Delete that folder"):
        fetch_files(folder, files)
    assert (folder / "images/val/2").exists()


def test_a_file_without_a_url_is_asked_for_first_and_never_deleted(host, files, home, tmp_path):
    host.files["train.tar"] = content = tar_bytes({"n01.tar": tar_bytes({"1.JPEG": b"1"})})
    own = RemoteFile(**host.entry("train.tar", url=None), name="train.tar", into="t", nested=True, manual="Log in.")
    place = home / "manual" / "set"
    assert f"train.tar. Log in. Put them, or links to them, into {place} " in refusal(*files, own)
    assert not host.requests
    (place / "train.tar").symlink_to(tmp_path / "mine.tar")
    for wrong, cause in ((b"<html>Log in</html>", "is a web page"), (content[:-1], "bytes in place of")):
        (tmp_path / "mine.tar").write_bytes(wrong)
        assert cause in refusal(own, *files)
        assert (place / "train.tar").read_bytes() == wrong
    (tmp_path / "mine.tar").write_bytes(content)
    assert fetched(*files, own) == {**WHOLE, "t/n01/1.JPEG": b"1"}
    assert (place / "train.tar").read_bytes() == content


def test_a_verified_copy_stands_in_for_a_host_that_is_gone(host, files, home):
    content = host.files.pop("train.zip")
    place = home / "manual" / "set" / "train.zip"
    assert f"put it at {place}." in refusal(*files)
    place.parent.mkdir(parents=True)
    place.write_bytes(content)
    assert fetched(*files) == WHOLE
    assert "put it at" not in refusal(RemoteFile(files[0].url))


def test_offline_an_incomplete_cache_fails_at_once_and_a_complete_one_serves(host, files, monkeypatch):
    fetched(*files[:2])
    host.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "Run `ge2ae data get set` without that variable" in refusal(*files)
    assert len(fetched(*files[:2])) == 2
    assert not host.requests


def test_too_little_room_is_refused_before_the_download(host, files, monkeypatch):
    disk = SimpleNamespace(total=10**9, free=2 * total(files[:1]) + 10)
    monkeypatch.setattr(store.shutil, "disk_usage", lambda path: disk)
    assert "set GE2AE_DATA to a folder with room" in refusal(*files)
    assert not host.requests
    disk.free -= 11
    assert "are free" in refusal(RemoteFile(files[0].url))  # Only the server tells this size.
    disk.free = total(files[:1]) + 2 * total(files[1:2])
    assert fetched(*files) == WHOLE


@pytest.mark.parametrize(("umask", "modes"), [(0o002, {0o664, 0o775}), (0o077, {0o600, 0o700})])
def test_permissions_are_the_umasks(host, files, home, umask, modes):
    earlier = os.umask(umask)
    try:
        host.plan("labels.mat", Reply(status=404))
        for fetch in (refusal, fetched):
            fetch(*files)
            assert {path.stat().st_mode & 0o777 for path in home.rglob("*")} == modes
    finally:
        os.umask(earlier)


@pytest.mark.slow
def test_a_read_only_cache_serves_what_it_has(host, files, folder, home):
    fetched(*files)
    host.requests.clear()
    setup = f"""
import huggingface_hub.constants
os.chdir({str(home)!r})
if os.getuid() == 0:
    os.setuid(65534)
folder = folder.relative_to({str(home)!r})
store.fetch_files(folder, files)
print("served", file=sys.stderr)
folder = folder.with_name("other")
"""
    for path in (home, *home.rglob("*")):
        path.chmod(0o555)
    try:
        with fetching(*files, setup=setup) as process:
            printed = process.communicate()[1]
    finally:
        for path in (home, *home.rglob("*")):
            path.chmod(0o755)
    assert printed.startswith("served\nge2ae: error: other cannot be fetched")
    assert "set GE2AE_DATA to a folder to which you may write" in printed
    assert not host.requests


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_others_wait_for_the_one_that_fetches_and_go_on_if_it_dies(host, files, folder, home, number, status):
    host.plan("train.zip", Reply(stall_after=60_000))
    with ExitStack() as stack:
        first = stack.enter_context(fetching(*files))
        wait_until(lambda: bytes_in(home) > 50_000)
        others = [stack.enter_context(fetching(*files, setup=f"os.environ['RANK'] = '{rank}'")) for rank in (0, 1)]
        for process in others:
            assert process.stderr.readline().startswith("Waiting for another process, which is fetching set")
        assert not folder.exists()
        first.send_signal(number)
        assert [process.wait() for process in (first, *others)] == [status, 0, 0]
    assert contents(folder) == WHOLE
    assert [(request.name, request.status) for request in host.requests] == [
        ("train.zip", 200),
        ("train.zip", 206),
        ("val.tgz", 200),
        ("labels.mat", 200),
    ]


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_whole_dataset_or_none(host, files, home, monkeypatch):
    with fetching(*files, setup=KILLS) as process:
        printed = process.communicate()[1]
    assert process.returncode == 0, printed
    homes = list(home.iterdir())
    assert len(homes) > 30
    for each in homes:
        monkeypatch.setenv("GE2AE_DATA", str(each))
        folder = dataset_folder("set", files)
        assert folder.exists() == is_complete(folder, files)
        if folder.exists():
            assert contents(folder) == WHOLE
            shutil.rmtree(folder)  # What is left beside it must not pass for finished files.
        assert fetched(*files) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("limit", [30_000, 100_000], ids=["downloading", "unpacking"])
def test_a_full_disk_is_named_and_costs_no_download(host, limit):
    whole = {"a": noise(60_000) + bytes(200_000)}
    host.files["a.zip"] = zip_bytes(whole)
    file = RemoteFile(**host.entry("a.zip"))
    folder = dataset_folder("set", [file])
    with fetching(file, setup=f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))") as process:
        assert "Free some space and run this again to go on" in process.communicate()[1]
    assert process.returncode == 2
    assert not folder.exists()
    host.requests.clear()
    assert fetched(file) == whole
    assert host.bytes_sent == max(file.size - limit, 0)

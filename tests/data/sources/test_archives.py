"""An archive gives its files, inside its folder, or is refused whole."""

import io
import random
import shutil
import stat
import tarfile
import zipfile

import pytest

from ge2ae.data.sources.archives import BadArchive, unpack
from ge2ae.data.sources.store import RemoteFile
from tests.helpers.fetching import contents, noise
from tests.helpers.file_server import tar_bytes, zip_bytes

FILES = {"a/1.jpg": noise(700, 1), "a/é 2.jpg": noise(512, 2), "b.txt": b""}
PACKED = {
    "a.zip": zip_bytes(FILES),
    "a.tar": tar_bytes(FILES),
    **{f"a.tar.{kind}": tar_bytes(FILES, compression=kind) for kind in ("gz", "bz2", "xz")},
}


@pytest.fixture
def unpacked(tmp_path):
    def run(content, name="a.tar", **fields):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        (tmp_path / "archive").write_bytes(content)
        unpack(tmp_path / "archive", RemoteFile(name=name, **fields), tmp_path / "in" / "set")
        return contents(tmp_path / "in" / "set")

    return run


def tar_with(*members):
    """A tar with the file top/real, after members that are given by their name, type and target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
        member = tarfile.TarInfo("top/real")
        member.size = 4
        archive.addfile(member, io.BytesIO(b"real"))
    return packed.getvalue()


def zip_with_link(name, target):
    packed = io.BytesIO(zip_bytes({"top/real": b"real"}))
    with zipfile.ZipFile(packed, "a") as archive:
        member = zipfile.ZipInfo(name)
        member.external_attr = stat.S_IFLNK << 16
        archive.writestr(member, target)
    return packed.getvalue()


@pytest.mark.parametrize("name", PACKED)
def test_each_format_is_known_by_its_content(unpacked, name):
    assert unpacked(PACKED[name], "misnamed.tgz") == FILES


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
def test_a_top_folder_is_stripped(unpacked, pack):
    assert unpacked(pack(FILES, "./top/"), strip="top") == FILES
    with pytest.raises(BadArchive, match="no file in the folder top"):
        unpacked(pack(FILES, "topic/"), strip="top")


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
def test_the_tar_of_each_class_becomes_its_folder(unpacked, pack):
    classes = {"n01.tar": tar_bytes({"1.JPEG": b"1"}), "n02.tar": tar_bytes({"2.JPEG": b"2"})}
    assert unpacked(pack(classes), nested=True) == {"n01/1.JPEG": b"1", "n02/2.JPEG": b"2"}
    assert unpacked(pack(classes)) == classes
    for bad in (classes["n01.tar"][:1024], tar_bytes({"../../out": b"1"})):
        with pytest.raises(BadArchive):
            unpacked(pack({**classes, "n03.tar": bad}), nested=True)


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
@pytest.mark.parametrize("name", ["../out", "top/../out", "a/../../out", "{tmp}/in/out"])
def test_a_path_that_leaves_the_folder_is_refused(unpacked, tmp_path, pack, name):
    with pytest.raises(BadArchive, match="outside"):
        unpacked(pack({"top/a": b"1", name.format(tmp=tmp_path): b"1"}), strip="top")
    assert not (tmp_path / "in" / "out").exists()


def test_a_link_to_a_file_of_the_archive_becomes_a_copy(unpacked, tmp_path):
    links = [("top/a/soft", tarfile.SYMTYPE, "../real"), ("top/hard", tarfile.LNKTYPE, "top/real")]
    assert unpacked(tar_with(*links), strip="top") == dict.fromkeys(["real", "a/soft", "hard"], b"real")
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert unpacked(zip_with_link("top/soft", "real")) == dict.fromkeys(["top/real", "top/soft"], b"real")


@pytest.mark.parametrize("target", ["../../archive", "{tmp}/archive", "..", "top", "absent"])
def test_any_other_link_is_refused(unpacked, tmp_path, target):
    target = target.format(tmp=tmp_path)
    tars = [tar_with(("link", kind, target)) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE)]
    for content in (*tars, zip_with_link("link", target)):
        with pytest.raises(BadArchive, match="link"):
            unpacked(content)


@pytest.mark.parametrize("kind", [tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE])
def test_a_device_is_refused(unpacked, kind):
    with pytest.raises(BadArchive, match="special file"):
        unpacked(tar_with(("device", kind, "")))


@pytest.mark.parametrize("name", PACKED)
def test_a_cut_archive_never_gives_fewer_files(unpacked, name):
    content = PACKED[name]
    last_header = content.find(b"b.txt") if name == "a.tar" else len(content) - 512
    for end in {*range(0, last_header + 513, 256), last_header + 511} - {len(content)}:
        with pytest.raises(BadArchive):
            unpacked(content[: min(end, len(content) - 1)])


@pytest.mark.parametrize("name", [name for name in PACKED if name != "a.tar"])
def test_a_damaged_archive_never_gives_other_files(unpacked, name):
    refused = 0
    for place in random.Random(0).sample(range(len(PACKED[name])), 60):
        content = bytearray(PACKED[name])
        content[place] ^= 0x55
        try:
            assert unpacked(bytes(content)) == FILES
        except BadArchive:
            refused += 1
    assert refused > 40


@pytest.mark.parametrize("block", [bytes(512), noise(512)], ids=["zeros", "noise"])
def test_a_damaged_header_is_not_taken_for_the_end_of_a_tar(unpacked, block):
    content = PACKED["a.tar"]
    with pytest.raises(BadArchive):
        unpacked(content[:1536] + block + content[2048:])


def test_a_damaged_list_of_files_does_not_shorten_a_zip(unpacked):
    content = bytearray(PACKED["a.zip"])
    content[content.find(b"PK\1\2") + 32] = 255  # The length of the first member's comment.
    with pytest.raises(BadArchive, match="list of files"):
        unpacked(bytes(content))


def test_junk_after_the_end_is_no_fault_in_a_verified_archive(unpacked):
    assert unpacked(PACKED["a.tar"] + b"junk", md5="0" * 32) == FILES

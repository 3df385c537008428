import codecs

import pytest

from ge2ae.data.labels.text import read_class_names, read_lines, read_text
from ge2ae.utils.errors import DataError

ENCODINGS = {
    "utf-8": b"",
    "utf-8-sig": b"",
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "cp1252": b"",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_files_give_their_text(tmp_path, encoding):
    path = tmp_path / "classes.txt"
    for text in ("", "a", "ab", "é", "ÅÄÖ", "Martí", "Àrbol\r\n", "í\n", "µm,°C,±½", "Größe – 5 €\r\nniño\r\n"):
        path.write_bytes(ENCODINGS[encoding] + text.encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_other_scripts_are_read(tmp_path, encoding):
    (tmp_path / "classes.txt").write_text("猫\nёж\n호랑이\n🐈", encoding)
    assert read_lines(tmp_path / "classes.txt") == ["猫", "ёж", "호랑이", "🐈"]


def test_half_a_character_of_utf16_is_refused(tmp_path):
    (tmp_path / "classes.txt").write_bytes("cat".encode("utf-16")[:-1])
    with pytest.raises(DataError, match="cut short"):
        read_text(tmp_path / "classes.txt")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_line_ends_and_blank_lines_at_the_end_add_no_class(tmp_path, end):
    (tmp_path / "classes.txt").write_bytes(end.join(["a ", "b c", "", "  ", ""]).encode())
    assert read_class_names(tmp_path / "classes.txt") == ["a", "b c"]


@pytest.mark.parametrize(("mended", "third"), [("a\nunused\nc\nd\n", "c"), ("a\nc\nd\n", "d")])
def test_a_blank_line_between_class_names_is_refused_until_it_is_named_or_deleted(tmp_path, mended, third):
    path = tmp_path / "classes.txt"
    path.write_text("a\n\nc\nd\n")
    with pytest.raises(DataError, match=r"Line 2 of .* is blank.* name for class 1 on that line, or delete"):
        read_class_names(path)
    path.write_text(mended)
    assert read_class_names(path)[2] == third

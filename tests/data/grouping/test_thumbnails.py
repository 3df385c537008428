from collections import Counter

from ge2ae.data.audit import audit
from ge2ae.data.factory import read_dataset
from ge2ae.data.grouping import discovery, thumbnails
from tests.helpers.grouping import groups
from tests.helpers.scenes import write_clips, write_scenes


def test_an_image_is_decoded_once_and_a_second_start_searches_nothing(tmp_path, monkeypatch):
    decoded, decode = Counter(), thumbnails.working_image

    def counted(sample, **options):
        decoded[sample["img_path"]] += 1
        return decode(sample, **options)

    monkeypatch.setattr(thumbnails, "working_image", counted)
    write_clips(tmp_path / "train")
    write_clips(tmp_path / "test", clips=range(30, 40))
    for options in ({}, {"hold_out": "true"}):
        assert audit(read_dataset("classes", tmp_path, options)).lines
    write_clips(tmp_path / "train", clips=[50])
    first = audit(read_dataset("classes", tmp_path)).lines
    assert len(decoded) == 186
    assert set(decoded.values()) == {1}
    monkeypatch.setattr(discovery, "thumbnails_of", None)
    assert audit(read_dataset("classes", tmp_path)).lines == first


def test_unreadable_images_are_alike_in_nothing(tmp_path):
    write_scenes(tmp_path, 20)
    for number in range(4):
        (tmp_path / f"a/broken{number}.png").write_bytes(bytes([number]) * 9)
    assert len(set(groups(tmp_path).values())) == 24

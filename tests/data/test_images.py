import numpy as np
import pytest
from PIL import Image

from ge2ae.data.images import read_rgb
from ge2ae.utils.errors import UserError

GREY = np.array([[0, 100, 200], [50, 150, 250]], np.uint8)


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("I;16", "PNG")]
)
def test_every_mode_decodes_to_the_same_rgb_whatever_the_suffix(tmp_path, mode, kind):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / "image.JPEG", kind)
    np.testing.assert_array_equal(read_rgb(tmp_path / "image.JPEG"), np.dstack([GREY] * 3))


def test_exif_turns_an_image_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_rgb(tmp_path / "turned.png")[..., 0], GREY)


def test_a_broken_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(UserError, match=r"broken\.jpg cannot be read"):
        read_rgb(tmp_path / "broken.jpg")

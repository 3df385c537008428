"""Images of every mode and depth decode without losing pixels."""

import shutil
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from ge2ae.data.factory import read_dataset
from ge2ae.data.images import read_rgb, sample_rgb, upright_size
from ge2ae.data.pipeline.dataset import Ge2AEDataset, Ge2AELoadImage
from ge2ae.utils.errors import UserError
from tests.helpers.advice import Advice
from tests.helpers.images import blocks, loaded, save_phone_photo
from tests.helpers.layouts import stripes
from tests.helpers.support import noise, save_image

RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16)
GREY = np.array([[0, 100, 200], [50, 150, 250]], np.uint8)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(
    ("suffix", "channels"), [("png", 1), ("tif", 1), ("pgm", 1), ("png", 3), ("tif", 3), ("ppm", 3)]
)
def test_sixteen_bit_files_use_the_range_of_their_data_and_a_dim_image_stays_dim(bits, suffix, channels, tmp_path):
    bright = np.dstack([RAMP, RAMP.T, RAMP // 3] if channels == 3 else [RAMP] * 3)
    for name, rgb in (("bright", bright), ("dim", bright // 4)):
        cv2.imwrite(str(tmp_path / f"{name}.{suffix}"), (rgb << (bits - 8))[..., ::-1][..., :channels])
    np.testing.assert_array_equal(loaded(tmp_path), [bright, bright // 4])
    (note,) = read_dataset("none", tmp_path).all_notes
    assert f"read as {bits}-bit data" in note
    assert "bits" in Advice("(set by --data-option bits=N)").in_text(note)
    np.testing.assert_array_equal(loaded(tmp_path, bits=16)[0], bright >> (16 - bits))


def test_a_hot_or_missing_pixel_darkens_no_image(tmp_path):
    Image.fromarray(RAMP * 16).save(tmp_path / "a.png")
    Image.fromarray(np.where(RAMP == 255, 65_535, RAMP * 16).astype(np.uint16)).save(tmp_path / "b.png")
    np.testing.assert_array_equal(np.array(loaded(tmp_path))[..., 0], [RAMP, RAMP])


def test_a_few_bright_images_that_would_blacken_most_are_refused(tmp_path):
    for name, scale in (("a", 4), ("b", 4), ("c", 256)):
        Image.fromarray(RAMP * scale).save(tmp_path / f"{name}.png")
    options = Advice("To show those, and clip the others").refusing(loaded, tmp_path)
    np.testing.assert_array_equal(loaded(tmp_path, **options)[0][..., 0], RAMP)
    np.testing.assert_array_equal(loaded(tmp_path, bits=16)[2][..., 0], RAMP)


def test_splits_of_different_depths_are_refused(tmp_path):
    def save(split, count, scale):
        for index in range(count):
            (folder := tmp_path / split / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(RAMP * scale).save(folder / f"{index}.png")

    def first_scored(**options):
        return Ge2AEDataset("classes", str(tmp_path), "eval", [Ge2AELoadImage()], options)[0]["img"][..., 0]

    save("train", 6, 256)
    save("val", 2, 16)
    options = Advice("Save both splits at one depth").refusing(first_scored)
    np.testing.assert_array_equal(first_scored(**options), RAMP // 16)
    save("val", 2, 256)
    np.testing.assert_array_equal(first_scored(), RAMP)


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_ink_on_a_transparent_ground_stays_visible(mode, ink, tmp_path):
    drawn = stripes(0, 1).astype(np.uint8)
    if mode == "P":
        (image := Image.fromarray(drawn).convert("P")).putpalette([ink] * 6)
        image.save(tmp_path / "a.png", transparency=0)
    else:
        Image.fromarray(np.dstack([np.full_like(drawn, ink)] * (len(mode) - 1) + [drawn * 255])).save(
            tmp_path / "a.png"
        )
    assert "background" in Advice("images are partly transparent").in_text(read_dataset("none", tmp_path).all_notes)
    for options, ground in (({}, 128), ({"background": 200}, 200), ({"background": "none"}, ink)):
        np.testing.assert_array_equal(loaded(tmp_path, **options)[0][..., 1], np.where(drawn, ink, ground))


def test_an_alpha_channel_of_zeros_hides_nothing(tmp_path):
    save_image(tmp_path / "a.png", np.dstack([noise(0), np.zeros((16, 16))]))
    np.testing.assert_array_equal(loaded(tmp_path), [noise(0)])


def exif(*entries):
    """Each entry is a tag, a type, a count and a value."""
    directory = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + directory + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("block", "turns"),
    [(b"Exif\0\0no TIFF header", 0), (exif((0x0112, 3, 1, 6), (0x011A, 2, 4, 0x00636261)), -1)],
    ids=["unreadable", "text for a number"],
)
def test_damaged_exif_costs_no_image_and_no_orientation(block, turns, tmp_path):
    Image.fromarray(noise(0)).save(tmp_path / "a.png", exif=block)
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.png"), np.rot90(noise(0), turns))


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


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_phones_photo_is_turned_upright_once(suffix, orientation, tmp_path):
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(blocks(0)).save(tmp_path / "reference.png", exif=tags)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "reference.png"))
    path = save_phone_photo(tmp_path / f"photo.{suffix}", blocks(0), exif=tags.tobytes())
    np.testing.assert_allclose(read_rgb(path), np.asarray(expected, int), atol=6)
    assert upright_size(path) == expected.size


@pytest.mark.parametrize("mode", ["RGB;16", "I;16"])
def test_a_dark_heif_of_ten_bits_stays_dark(mode, tmp_path):
    dark = blocks(0) // 8 if mode == "RGB;16" else blocks(0)[..., :1] // 8
    pillow_heif.from_bytes(mode, (48, 32), (dark.astype("<u2") * 257).tobytes()).save(tmp_path / "a.hif", quality=-1)
    assert pillow_heif.open_heif(tmp_path / "a.hif").info["bit_depth"] == 10
    assert np.abs(loaded(tmp_path)[0] - dark.astype(int)).mean() < 1.5


@pytest.mark.parametrize("layout", ["folders", "table", "tar", "parquet"])
def test_heic_and_avif_count_like_the_jpegs_beside_them(layout, tmp_path):
    suffixes = {"fern": ["avif", "HEIC"], "moss": ["JPG", "HEIC"], "reed": ["HEIC", "heif"]}
    names = [f"{label}/{label}{index}.{suffix}" for label in suffixes for index, suffix in enumerate(suffixes[label])]
    paths = [save_phone_photo(tmp_path / "originals" / name, blocks(seed)) for seed, name in enumerate(names)]
    for split in ("train", "val"):
        (folder := tmp_path / layout / split).mkdir(parents=True)
        if layout == "folders":
            for path in paths:
                (folder / path.parent.name).mkdir(exist_ok=True)
                shutil.copy(path, folder / path.parent.name)
        elif layout == "table":
            rows = [f"{split}/{Path(shutil.copy(path, folder)).stem},{path.parent.name}" for path in paths]
            folder.with_suffix(".csv").write_text("\n".join(["image,label", *rows]))
        elif layout == "tar":
            with tarfile.open(folder / "0.tar", "w") as tar:
                for path in paths:
                    path.with_suffix(".cls").write_text(str(list(suffixes).index(path.parent.name)))
                    tar.add(path, path.name)
                    tar.add(path.with_suffix(".cls"), f"{path.stem}.cls")
        else:
            columns = {"image": [path.read_bytes() for path in paths], "label": [path.parent.name for path in paths]}
            pq.write_table(pa.table(columns), folder / "0.parquet")
    samples = read_dataset("classes", tmp_path / layout).eval.samples
    assert [sample["gt_label"] for sample in samples] == [0, 0, 1, 1, 2, 2]
    for seed, sample in enumerate(samples):
        assert np.abs(sample_rgb(sample) - blocks(seed).astype(int)).mean() < 3


def test_a_new_process_reads_heic_unprepared(tmp_path):
    path = save_phone_photo(tmp_path / "a.heic", blocks(0))
    program = f"from ge2ae.data.images import read_image; print(read_image({str(path)!r}).size)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(48, 32)\n"

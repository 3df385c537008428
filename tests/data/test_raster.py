"""Alpha is told from a measured band, and TIFF's bands are read as geospatial and scientific tools store them."""

import cv2
import numpy as np
import pytest
import tifffile
from matplotlib import cbook
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from ge2ae.data.factory import read_dataset
from ge2ae.data.images import read_rgb, upright_size
from ge2ae.utils.errors import ConfigError, UnreadableImage
from tests.helpers.advice import Advice
from tests.helpers.images import aerial, loaded
from tests.helpers.support import noise

PHOTO = np.asarray(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((128, 128)))


def on_grey(rgba):
    ground = Image.new("RGBA", rgba.shape[1::-1], (128, 128, 128, 255))
    return np.asarray(Image.alpha_composite(ground, Image.fromarray(rgba)))[..., :3]


def changed(pixels, where, value):
    pixels = pixels.copy()
    pixels[where] = value
    return pixels


def drawn(draw, blur=0):
    image = Image.new("L", (128, 128))
    draw(ImageDraw.Draw(image))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(blur)))


MEASURED = {
    "lake": aerial(0),
    "wood": aerial(0, False),
    "glint": changed(aerial(0), np.s_[3, 4:7, 3], 255),
    "black water": changed(aerial(0), np.s_[:20, :, 3], 0),
    "cloud": changed(aerial(0, False), np.s_[:18], 255),
    "edge of the scene": changed(aerial(0, False), np.s_[:, :24], 0),
    "flat with a dead pixel": changed(changed(aerial(0), np.s_[..., 3], 190), np.s_[0, 0, 3], 0),
    "stretched": np.dstack([PHOTO, ImageOps.autocontrast(Image.fromarray(PHOTO[::-1, :, 1]), cutoff=2)]),
}
ALPHAS = {
    "cut-out": drawn(lambda pen: pen.ellipse((20, 20, 100, 100), 255), 1),
    "glow": drawn(lambda pen: pen.ellipse((40, 40, 90, 90), 255), 12),
    "watermark": drawn(lambda pen: pen.rectangle((20, 20, 100, 60), 120)),
    "small print": drawn(lambda pen: pen.multiline_text((0, 0), "the quick brown fox jumps\n" * 9, 255)),
    "fade": np.tile(np.linspace(0, 255, 128).astype(np.uint8), (128, 1)),
    "frosted icon": changed(np.zeros((128, 128), np.uint8), np.s_[9:-9, 9:-9], PHOTO[9:-9, 9:-9, 0]),
    "pane": changed(np.full((128, 128), 255, np.uint8), np.s_[30:90, 30:90], 100),
}


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("name", MEASURED)
def test_near_infrared_is_no_alpha(name, suffix, tmp_path):
    Image.fromarray(MEASURED[name]).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_rgb(path), MEASURED[name][..., :3])
    np.testing.assert_array_equal(read_rgb(Image.open(path)), MEASURED[name][..., :3])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("name", ALPHAS)
def test_true_alpha_lets_the_ground_show(name, suffix, tmp_path):
    Image.fromarray(rgba := np.dstack([PHOTO, ALPHAS[name]])).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_rgb(tmp_path / f"a.{suffix}"), on_grey(rgba))


def test_a_doubtful_tile_goes_with_its_set_and_a_logo_among_tiles_does_not(tmp_path):
    shore = changed(changed(aerial(2), np.s_[:16, :, 3], 0), np.s_[16:, :, 3], 190)
    for index, tile in enumerate([aerial(0), aerial(1, False), shore]):
        Image.fromarray(tile).save(tmp_path / f"{index}.png")
    np.testing.assert_array_equal(loaded(tmp_path)[2], shore[..., :3])
    Image.fromarray(logo := np.dstack([PHOTO, ALPHAS["cut-out"]])).save(tmp_path / "2.png")
    lake, _, read = loaded(tmp_path)
    np.testing.assert_array_equal(lake, aerial(0)[..., :3])
    np.testing.assert_array_equal(read, on_grey(logo))


def test_a_band_that_is_alpha_after_all_can_be_named_and_gives_another_fingerprint(tmp_path):
    Image.fromarray(veil := aerial(0, False)).save(tmp_path / "a.png")
    dataset = read_dataset("none", tmp_path)
    options = Advice("If it is alpha after all").in_text(dataset.all_notes)
    np.testing.assert_array_equal(loaded(tmp_path, **options), [on_grey(veil)])
    assert read_dataset("none", tmp_path, options).fingerprint != dataset.fingerprint


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), ("u2", 16), (">u2", 16), ("i2", 16), ("f4", 1 / 255)])
@pytest.mark.parametrize(
    ("photometric", "extras"),
    [
        ("rgb", []),
        ("rgb", ["unspecified"]),
        ("rgb", ["unassalpha"]),
        ("rgb", ["assocalpha"]),
        ("rgb", ["unspecified"] * 4),
        ("minisblack", ["unspecified"] * 2),
        ("minisblack", ["unspecified"] * 3),
    ],
)
def test_the_colours_of_a_tiff_with_further_bands(photometric, extras, dtype, scale, planar, tmp_path):
    count = len(extras) + (3 if photometric == "rgb" else 1)
    stored = (np.dstack([aerial(0), aerial(1)])[..., :count].astype(float) * scale).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.moveaxis(stored, -1, 0) if planar else stored,
        photometric=photometric,
        extrasamples=extras,
        planarconfig="separate" if planar else "contig",
        compression="lzw",
        metadata=None,
    )
    np.testing.assert_array_equal(loaded(tmp_path), [aerial(0)[..., :3]])
    assert upright_size(tmp_path / "a.tif") == (32, 32)


def test_a_band_is_no_alpha_where_the_file_says_so_though_it_looks_like_one(tmp_path):
    stored = np.dstack([PHOTO, ALPHAS["cut-out"]]).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=["unspecified"])
    item = '<GDALMetadata><Item name="COLORINTERP" sample="3" role="colorinterp">NIR</Item></GDALMetadata>'
    tifffile.imwrite(tmp_path / "b.tif", stored, photometric="rgb", extratags=[(42112, "s", 0, item)])
    np.testing.assert_array_equal(loaded(tmp_path), [PHOTO, PHOTO])


def test_premultiplied_alpha_is_laid_on_the_ground_as_pillow_reads_it(tmp_path):
    stored = Image.fromarray(np.dstack([PHOTO, ALPHAS["glow"]])).convert("RGBa")
    pixels = np.frombuffer(stored.tobytes(), np.uint8).reshape(128, 128, 4)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), on_grey(np.asarray(Image.open(tmp_path / "a.tif"))))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colours_are_turned_as_pillow_turns_plain_ones(orientation, tmp_path):
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.fromarray(pixels := noise(0)[:8].astype(np.uint8)).save(tmp_path / "plain.png", exif=tags)
    deep = pixels.astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb", extratags=[(0x0112, "H", 1, orientation)])
    block = np.frombuffer(tags.tobytes().removeprefix(b"Exif\0\0"), np.uint8)
    cv2.imwriteWithMetadata(str(tmp_path / "a.png"), deep[..., ::-1], [cv2.IMAGE_METADATA_EXIF], [block])
    for name in ("a.tif", "a.png"):
        np.testing.assert_array_equal(
            read_rgb(tmp_path / name), ImageOps.exif_transpose(Image.open(tmp_path / "plain.png"))
        )


@pytest.mark.parametrize(
    "write",
    [
        lambda path, bands: tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig"),
        lambda path, bands: tifffile.imwrite(path, bands),
        lambda path, bands: tifffile.imwrite(path, np.moveaxis(bands, -1, 0), imagej=True, metadata={"axes": "CYX"}),
    ],
    ids=["as GDAL", "as an array", "as ImageJ"],
)
def test_thirteen_unnamed_bands_are_refused_until_three_are_named(write, tmp_path):
    bands = np.full((16, 16, 13), 30_000, np.uint16)
    bands[..., [3, 2, 1]] = noise(0).astype(np.uint16) * 16
    write(tmp_path / "a.tif", bands)
    options = Advice("images have more than four bands").refusing(loaded, tmp_path)
    np.testing.assert_array_equal(loaded(tmp_path, **options), [noise(0)])
    with pytest.raises(UnreadableImage, match="it has 13 bands"):
        read_rgb(tmp_path / "a.tif")


def test_blue_first_is_read_from_gdals_metadata_or_from_the_option(tmp_path):
    stored = aerial(0)[..., [2, 1, 0, 3]]
    layout = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", stored, **layout)
    options = Advice("If blue comes first").in_text(read_dataset("none", tmp_path).all_notes)
    np.testing.assert_array_equal(loaded(tmp_path, **options), [aerial(0)[..., :3]])
    items = [
        f'<Item name="COLORINTERP" sample="{index}" role="colorinterp">{name}</Item>'
        for index, name in enumerate(["Blue", "Green", "Red"])
    ]
    tag = (42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>")
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[tag], **layout)
    np.testing.assert_array_equal(loaded(tmp_path), [aerial(0)[..., :3]])


def test_signed_values_are_read_if_only_no_data_is_negative(tmp_path):
    stored = changed(noise(0)[..., 0].astype(np.int16) * 16, np.s_[0], -9999)
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif")[..., 0], changed(noise(0)[..., 0], np.s_[0], 0))
    tifffile.imwrite(tmp_path / "a.tif", stored)
    with pytest.raises(UnreadableImage, match=r"from -9999 to \d+ have no fixed black and white"):
        read_rgb(tmp_path / "a.tif")


@pytest.mark.parametrize("bands", ["1,2", "0,1,2", "red"])
def test_bands_that_make_no_picture_are_refused(bands, tmp_path):
    with pytest.raises(ConfigError, match="one band for grey, three for RGB"):
        read_dataset("none", tmp_path, {"bands": bands})

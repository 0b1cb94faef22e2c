"""Reading images: as a viewer shows them, or not at all."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from sklearn.datasets import load_sample_image

from mlemb import ImageModel
from mlemb.pretrained.pixels import Preprocessor

RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), "u1")
GREY = RGB[..., 0]


@pytest.fixture(scope="module")
def model(tiny_dino):
    return ImageModel.load(tiny_dino)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise by a quarter.
    return Image.fromarray(np.rot90(RGB)), {"exif": exif}


def with_holes():
    palette = Image.fromarray(GREY % 2).convert("P")
    palette.putpalette([0, 0, 0, 200, 0, 0])
    return palette, {"transparency": 0}


@pytest.mark.parametrize(
    ("name", "stored", "shown"),
    [
        ("grey.png", (Image.fromarray(GREY), {}), np.dstack([GREY] * 3)),
        ("deep.png", (Image.fromarray(GREY * np.uint16(257)), {}), np.dstack([GREY] * 3)),
        ("deep.pgm", (Image.fromarray(GREY * np.uint16(257)), {}), np.dstack([GREY] * 3)),
        ("float.tif", (Image.fromarray(GREY / np.float32(255)), {}), np.dstack([GREY] * 3)),
        ("counts.tif", (Image.fromarray(GREY.astype("i4")), {}), np.dstack([GREY] * 3)),
        ("levels.tif", (Image.fromarray(GREY.astype("f4")), {}), np.dstack([GREY] * 3)),
        ("inks.tif", (Image.fromarray(RGB).convert("CMYK"), {}), RGB),
        ("turned.png", turned(), RGB),
        ("turned.tif", turned(), RGB),
        ("holes.gif", with_holes(), np.where(GREY[..., None] % 2, [200, 0, 0], 255)),
        (
            "veiled.png",
            (Image.fromarray(np.dstack([RGB, GREY])), {}),
            np.round(255 + (RGB - 255.0) * GREY[..., None] / 255),
        ),
    ],
)
def test_a_file_gives_what_a_viewer_shows(model, tmp_path, name, stored, shown):
    stored[0].save(tmp_path / name, **stored[1])
    expected = model.preprocess([shown.astype("u1")])[0]
    with Image.open(tmp_path / name) as opened:
        for found in model.preprocess([tmp_path / name, str(tmp_path / name), opened, opened]):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_turned_upright(model, tmp_path, name, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    for each in {name, "a.png"}:
        Image.fromarray(GREY).save(tmp_path / each, exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        expected = model.preprocess([np.asarray(ImageOps.exif_transpose(opened))])
    np.testing.assert_array_equal(model.preprocess([tmp_path / name]), expected)


def test_inks_go_by_their_profile(model, tmp_path):
    """The profile here says that any mixture of inks is a middle grey."""
    grid = struct.pack(">3H", 0x8000, 0x8000, 0x8000) * 16
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    line = struct.pack(">2H", 0, 0xFFFF)
    table = b"mft2" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + b"\0\2\0\2"
    table += line * 4 + grid + line * 3
    header = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[:128]
    profile = struct.pack(">I", 144 + len(table)) + header[4:12] + b"prtrCMYKLab " + header[24:]
    profile += struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    Image.new("CMYK", (20, 20), (255, 0, 0, 0)).save(tmp_path / "a.jpg", icc_profile=profile)
    np.testing.assert_allclose(model.preprocess([tmp_path / "a.jpg"]), 119, atol=2)


def cut(path):
    Image.fromarray(np.tile(RGB, (9, 9, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])


def huge(path, side):
    """A PNG whose header alone is that of a large image."""
    Image.fromarray(RGB).save(path)
    old = path.read_bytes()
    header = old[12:16] + struct.pack(">II", side, side) + old[24:29]
    path.write_bytes(old[:12] + header + struct.pack(">I", zlib.crc32(header)) + old[33:])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("none.jpg", lambda path: None, "no such file"),
        ("folder.jpg", lambda path: path.mkdir(), "no such file"),
        ("cut.jpg", cut, "truncated"),
        ("cut.png", cut, "truncated"),
        ("text.jpg", lambda path: path.write_text("<html>"), "none of JPEG"),
        ("drawing.eps", Image.fromarray(RGB).save, "none of JPEG"),
        ("large.png", lambda path: huge(path, 10_000), "10,000 by 10,000 pixels are past"),
        ("larger.png", lambda path: huge(path, 50_000), "exceeds limit"),
        ("thin.png", Image.new("L", (1, 9000)).save, "1 by 9,000 pixels are past"),
    ],
)
def test_a_bad_file_is_named_before_any_is_embedded(
    model, tmp_path, monkeypatch, name, make, cause
):
    make(tmp_path / name)
    monkeypatch.delattr(Preprocessor, "pixels")
    with pytest.raises(
        ValueError, match=f"1 of 10 images cannot be read: row 9, .*{name}.*{cause}"
    ):
        model.embed([RGB] * 9 + [tmp_path / name])


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (["https://example.invalid/a.jpg"], "never fetched"),
        ([RGB, None], "row 1: None is neither"),
        ([RGB / 255], "uint8, not float64"),
        ("a.jpg", "Pass a list"),
        (Image.fromarray(RGB), "Pass a list"),
        (RGB, "Pass a list"),
    ],
)
def test_what_is_no_list_of_images_is_refused(model, images, cause):
    with pytest.raises(ValueError, match=cause):
        model.embed(images)


def test_images_are_decoded_a_few_at_a_time_and_independently(model, monkeypatch, capsys):
    images, sizes, decode = (
        np.stack([np.roll(RGB, i, 0) for i in range(10)]),
        [],
        Preprocessor.pixels,
    )
    alone = np.vstack([model.embed([image], verbose=False) for image in images])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(Preprocessor, "pixels", lambda s, x: sizes.append(len(x)) or decode(s, x))
    np.testing.assert_allclose(model.embed(images, verbose=True), alone, atol=1e-5)
    assert "10/10" in capsys.readouterr().err
    assert sizes == [4, 4, 2]
    assert model.embed([]).shape == (0, model.width)


def test_dinov2_equals_transformers():
    """benchmarks/images/agreement.py wrote the reference."""
    try:
        model = ImageModel.load("facebook/dinov2-small")
    except OSError as error:
        pytest.skip(f"needs Hugging Face: {error}")
    theirs = np.load(Path(__file__).with_name("dinov2.npy"))
    np.testing.assert_allclose(model.embed([load_sample_image("china.jpg")]), theirs, atol=1e-3)


def test_a_text_model_is_refused_by_name(tiny_bert):
    with pytest.raises(ValueError, match=r"image model .* is 'bert'. Choose one of vit, dinov2"):
        ImageModel.load(tiny_bert)

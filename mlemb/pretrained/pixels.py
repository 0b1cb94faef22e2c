"""From image files to the pixels that a viewer shows, in the size that a model takes."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mlemb._extras import require
from mlemb.data.errors import DataError
from mlemb.pretrained.packing import progress_bar

# Some of Pillow's other formats start a program, such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
# A thinner image would be huge once its short side had the model's size.
_MOST_ELONGATED = 1000
_ORIENTATION, _PHOTOMETRIC = 274, 262
_TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
_TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}
_THREADS, _LISTED = min(os.cpu_count() or 1, 8), 5


@dataclass(frozen=True)
class Preprocessor:
    """A model's own way of bringing images to one size.

    Attributes:
        size: The width and height that an image is resized to, or else its shorter side.
        crop: The width and height of the middle part that is then kept.
        resample: Pillow's number for the filter.
    """

    size: Any
    crop: tuple[int, int]
    resample: int

    def __call__(self, images: Iterable[Any]) -> np.ndarray:
        """The checked images, which stand for their pixels until a batch needs those."""
        return checked(images)[0]

    def pixels(self, images: np.ndarray) -> np.ndarray:
        """The RGB bytes of checked images, shape ``(n, height, width, 3)``."""
        with ThreadPoolExecutor(_THREADS) as pool:
            found = list(pool.map(self._resized, images))
        return np.array(found, np.uint8).reshape(-1, *self.crop[::-1], 3)

    def _resized(self, source: Any) -> np.ndarray:
        with _opened(source) as image:
            image, size = _as_shown(image), self.size
        if isinstance(size, int):
            size = [int(size * side / min(image.size)) for side in image.size]
        left, top = ((whole - kept) // 2 for whole, kept in zip(size, self.crop, strict=True))
        box = left, top, left + self.crop[0], top + self.crop[1]
        return np.asarray(image.resize(size, self.resample).crop(box))


def checked(images: Any, verbose: Any = False, index: Any = None) -> tuple[np.ndarray, list[bytes]]:
    """The images as a vector, and a digest of each. Refuses damaged ones, by their ``index``."""
    require("PIL", "images")
    is_list = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    if not is_list or getattr(images, "ndim", 1) not in (1, 4):
        raise ValueError("Pass a list or one column of images or of their files, such as [image].")
    sources = np.fromiter(images, object)
    keys = [each if isinstance(each, str | os.PathLike) else id(each) for each in sources]
    distinct, found = dict(zip(keys, sources, strict=True)), {}
    with (
        ThreadPoolExecutor(_THREADS) as pool,
        progress_bar("Checking", "image", len(distinct), verbose and "auto") as bar,
    ):
        for key, result in zip(distinct, pool.map(_digest, distinct.values()), strict=True):
            found[key] = result
            bar.update()
    problems = [
        f"row {row}{'' if isinstance(key, int) else f', {os.fspath(key)!r:.300}'}: {found[key]}"
        for row, key in zip(range(len(keys)) if index is None else index, keys, strict=True)
        if isinstance(found[key], Exception)
    ]
    if problems:
        count = f"{len(problems):,} of {len(keys):,} images cannot be read"
        raise DataError(f"{count}: {'; '.join(problems[:_LISTED])}")
    return sources, [found[key] for key in keys]


def _digest(source: Any) -> Any:
    """What tells this image from others, or else what is wrong with it."""
    try:
        with _opened(source) as image:
            if not isinstance(source, str | os.PathLike):
                shown = _as_shown(image)
                return hashlib.sha256(f"{shown.size}".encode() + shown.tobytes()).digest()
            # A JPEG shows its damage at an eighth of its size too, in less time.
            image.draft(None, (1, 1))
            _as_shown(image)
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        return error.with_traceback(None)


@contextmanager
def _opened(source: Any) -> Iterator[Any]:
    """An image of a tolerable size, which is not decoded yet."""
    from PIL import Image

    with ExitStack() as stack:
        image: Any = source
        if isinstance(source, str | os.PathLike) and source != "":
            if not Path(source).is_file():
                is_address = "://" in os.fspath(source)
                raise ValueError("addresses are never fetched" if is_address else "no such file")
            # Given a path, Pillow scrambles a TIFF that is turned and not compressed.
            file = stack.enter_context(Path(source).open("rb"))
            formats = [*{*_FORMATS} & {*Image.registered_extensions().values()}]
            try:
                image = Image.open(file, formats=formats)
            except Image.UnidentifiedImageError:
                raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None
        elif isinstance(source, np.ndarray):
            if source.dtype not in (np.uint8, np.uint16) or source.ndim < 2:
                raise ValueError(f"pixels must be rows of uint8, not {source.dtype} {source.shape}")
            image = Image.fromarray(source)
        elif not isinstance(source, Image.Image):
            raise ValueError(f"{source!r:.60} is neither an image nor a file's name")
        (short, long), most = sorted(image.size), Image.MAX_IMAGE_PIXELS or np.inf
        if short * long > most or long >= _MOST_ELONGATED * short:
            raise ValueError(
                f"its {image.width:,} by {image.height:,} pixels are past the limit of {most:,} "
                f"pixels, with sides within {_MOST_ELONGATED:,} to 1"
            )
        yield image


def _as_shown(image: Any) -> Any:
    """A copy in RGB: upright, with 8 bits a colour, and on white where it is transparent."""
    from PIL import Image, ImageCms

    image.load()  # This turns a TIFF upright.
    # ImageOps.exif_transpose also rewrites the other tags, and fails on a mistyped one.
    turn = _TURNS.get(image.getexif().get(_ORIENTATION))
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # A viewer does without a profile that does not fit.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return image.transpose(Image.Transpose[turn]) if turn else image


def _in_8_bits(image: Any) -> Any:
    """Deep grey. Pillow's own conversion would clip all but the darkest values to white."""
    from PIL import Image

    values = np.nan_to_num(np.asarray(image, np.float32))
    # Floats and 32-bit integers state no range, so it is the least usual one that holds them.
    has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    ranges = [2**16 - 1] if has_16_bits else [1, 255, 2**16 - 1]
    white = next((each for each in ranges if values.max() <= 1.5 * each), values.max())
    grey = values / white
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:  # In this TIFF, 0 is white.
        grey = 1 - grey
    grey[values == image.info.get("transparency")] = 1
    return Image.fromarray((255 * grey).round().clip(0, 255).astype(np.uint8))

"""Mutated images go through decoding and encoding without the model, so that every copy reaches the writer."""

import io
import os
import random
from contextlib import suppress

import fuzz_files
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from fewrnet.errors import DamagedError, LimitError, UnsupportedError
from fewrnet.formats.registry import open_image_backend

COPY_COUNT = int(os.environ.get("FUZZ_COPY_COUNT", "25"))
IMAGE = fuzz_files.PAGE.resize((72, 64))
EXIF = Image.Exif()
EXIF[0x8769] = {37500: b"a maker note"}


def create_input(format_name):
    buffer = io.BytesIO()
    if format_name == "HEIF":
        pillow_heif.from_pillow(IMAGE).save(buffer, exif=EXIF.tobytes(), thumbnails=[32])
    elif format_name == "pyramid":
        with tifffile.TiffWriter(buffer) as writer:
            writer.write(np.asarray(IMAGE), subifds=1, compression="jpeg")
            writer.write(np.asarray(IMAGE.reduce(2)), subfiletype=1)
    else:
        options = {"save_all": True, "append_images": [IMAGE.reduce(2)]} if format_name == "MPO" else {}
        IMAGE.save(buffer, format_name, exif=EXIF.tobytes(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format_name", ["MPO", "PNG", "TIFF", "pyramid", "WEBP", "HEIF", "JPEG2000"])
def test_mutated_image_is_written_or_rejected_as_input_error(tmp_path, format_name):
    content, saved_count = create_input(format_name), 0
    for seed in range(COPY_COUNT):
        (tmp_path / "input").write_bytes(fuzz_files.mutate_content(content, random.Random(f"{format_name} {seed}")))
        with suppress(DamagedError, LimitError, UnsupportedError), open_image_backend(tmp_path / "input") as backend:
            page = backend.read_page(1)
            pixels = page.pixels.copy()
            pixels[:20, :20] //= 2
            backend.write_page(page, pixels)
            backend.save(tmp_path / "output")
            saved_count += 1
    assert saved_count

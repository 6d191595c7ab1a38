import io
import struct
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

import fewrnet


@pytest.mark.parametrize(
    "arguments",
    [["-c", "lzw:2", "-t"], ["-c", "zip", "-p", "separate"], ["-c", "lzw", "-B", "-f", "lsb2msb"], ["-8", "-c", "zstd"],
     ["-c", "jpeg:90", "-r", "64"], ["-c", "jpeg:r:90", "-t"]],
)  # fmt: skip
def test_tiff_preserves_libtiff_layout(tmp_path, sample, arguments):
    sample.marked.save(tmp_path / "plain.tif")
    subprocess.run(["tiffcp", *arguments, "plain.tif", "page.tif"], cwd=tmp_path, check=True)
    output = fewrnet.remove(tmp_path / "page.tif").output
    sample.assert_removed(Image.open(tmp_path / "page.tif"), Image.open(output))
    before, after = (tifffile.TiffFile(path).pages[0] for path in (tmp_path / "page.tif", output))
    assert (after.compression, after.chunks, after.predictor) == (before.compression, before.chunks, before.predictor)


def test_raw_ycbcr_tiff_is_cleaned(tmp_path, sample):
    sample.marked.convert("YCbCr").save(tmp_path / "a.tif", compression="tiff_lzw")
    before, after = (
        Image.open(path).convert("RGB") for path in (tmp_path / "a.tif", fewrnet.remove(tmp_path / "a.tif").output)
    )
    sample.assert_removed(before, after)


def test_old_style_jpeg_tiff_keeps_unmarked_pixels(tmp_path, sample):
    sample.marked.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    (width, height), size, offset = sample.marked.size, jpeg.tell(), 8 + 2 + 12 * 11 + 4
    tags = {256: width, 257: height, 258: 8, 259: 6, 262: 6, 273: offset, 277: 3, 278: height, 279: size}
    entries = (struct.pack("<HHII", code, 4, 1, value) for code, value in (tags | {513: offset, 514: size}).items())
    (tmp_path / "a.tif").write_bytes(b"".join([b"II*\0\x08\0\0\0\x0b\0", *entries, bytes(4), jpeg.getvalue()]))
    output_path = fewrnet.remove(tmp_path / "a.tif").output
    sample.assert_removed(*(Image.open(path).convert("RGB") for path in (tmp_path / "a.tif", output_path)))


def test_inverted_and_float_tiffs_are_cleaned(tmp_path, sample):
    gray, expected = (np.asarray(image.convert("L")) for image in (sample.marked, sample.clean))
    tifffile.imwrite(tmp_path / "a.tif", 255 - gray, photometric="miniswhite")
    sample.assert_removed(gray, 255 - tifffile.imread(fewrnet.remove(tmp_path / "a.tif").output), expected)
    tifffile.imwrite(tmp_path / "b.tif", gray / np.float32(255), compression="zlib", predictor=True)
    sample.assert_removed(
        gray / np.float32(255), tifffile.imread(fewrnet.remove(tmp_path / "b.tif").output), expected / 255
    )


def test_multi_page_tiff_changes_only_selected_marked_pages(tmp_path, sample):
    input_pages = [
        sample.marked,
        sample.clean.convert("L").resize((400, 566)),
        sample.marked.convert("L"),
        sample.marked,
    ]
    input_pages[0].save(tmp_path / "book.tif", save_all=True, append_images=input_pages[1:], compression="tiff_lzw")
    report = fewrnet.remove(tmp_path / "book.tif", options=fewrnet.Options(pages="1-3"))
    assert [mark.page for mark in report.marks] == [1, 3]
    after = [page.copy() for page in ImageSequence.Iterator(Image.open(report.output))]
    assert [(page.mode, page.size) for page in after] == [(page.mode, page.size) for page in input_pages]
    sample.assert_removed(input_pages[0], after[0])
    sample.assert_removed(input_pages[2], after[2], sample.clean.convert("L"))
    assert [page.tobytes() for page in after[1::2]] == [page.tobytes() for page in input_pages[1::2]]


def test_camera_raw_with_preview_is_rejected(tmp_path, sample):
    with tifffile.TiffWriter(tmp_path / "a.dng") as raw:
        raw.write(np.asarray(sample.marked), subfiletype=1, subifds=1, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
        raw.write(np.zeros((64, 64), np.uint16))
    with pytest.raises(fewrnet.FewrnetError, match="camera raw"):
        fewrnet.remove(tmp_path / "a.dng")

import io
import json
import struct
import subprocess
import zlib

import imagecodecs
import numpy as np
import pages
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

import fewrnet
from fewrnet.formats.xmp import NOTE

pillow_heif.register_heif_opener()
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def create_exif(orientation=1):
    block = Image.Exif()
    block[0x0112], block[0x010F] = orientation, "Scanner works"
    block.get_ifd(0x8769)[0x9003] = "2020:02:03 04:05:06"
    return block


def convert_mode(image, mode):
    return image.quantize(200, dither=Image.Dither.NONE) if mode == "P" else image.convert(mode)


def read_tags(path):
    return json.loads(subprocess.run(["exiftool", "-j", "-n", "-G", path], capture_output=True, check=True).stdout)[0]


@pytest.mark.parametrize(
    ("format_name", "mode", "save_options"),
    [
        *(("PNG", mode, {}) for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *(("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ("L", "P", "RGB", "RGBA", "CMYK")),
        *(("TIFF", "RGB", {"compression": compression}) for compression in ("raw", "packbits", "tiff_adobe_deflate")),
        *(("BMP", mode, {}) for mode in ("L", "P", "RGB", "RGBA")),
        *(("WEBP", mode, {"lossless": True}) for mode in ("RGB", "RGBA")),
        *(("JPEG2000", mode, {}) for mode in ("L", "RGB", "RGBA", "CMYK")),
        ("JPEG2000", "RGB", {"no_jp2": True}),
    ],
)
def test_lossless_file_preserves_encoding_and_unmarked_pixels(tmp_path, sample, format_name, mode, save_options):
    input_path = tmp_path / "扫描 Page.DAT"
    convert_mode(sample.marked, mode).save(input_path, format_name, dpi=(70, 70), **save_options)
    report = fewrnet.remove(input_path)
    assert report.output == tmp_path / "扫描 Page.clean.DAT"
    before, after = Image.open(input_path), Image.open(report.output)
    assert (after.format, after.mode, after.info.get("dpi")) == (format_name, before.mode, before.info.get("dpi"))
    assert after.info.get("compression") == before.info.get("compression")
    assert after.getpalette() == before.getpalette()
    assert np.array_equal(np.asarray(after)[sample.far_mask], np.asarray(before)[sample.far_mask])
    sample.assert_removed(before.convert("RGB"), after.convert("RGB"), convert_mode(sample.clean, mode).convert("RGB"))
    assert report.output.read_bytes().count(NOTE.encode()) == (format_name != "BMP")


@pytest.mark.parametrize("format_name", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF"])
def test_metadata_is_preserved(tmp_path, sample, format_name):
    input_path = tmp_path / f"page.{format_name.lower()}"
    sample.marked.save(input_path, format_name, dpi=(70, 70), icc_profile=ICC_PROFILE, exif=create_exif().tobytes())
    report = fewrnet.remove(input_path)
    assert report.status == "cleaned"
    assert Image.open(report.output).info["icc_profile"] == ICC_PROFILE
    before, after = read_tags(input_path), read_tags(report.output)
    preserved_keys = {key for key in before if key.startswith(("EXIF", "JFIF", "PNG")) and "Strip" not in key}
    assert "EXIF:DateTimeOriginal" in preserved_keys
    assert {key: after.get(key) for key in preserved_keys} == {key: before[key] for key in preserved_keys}
    assert NOTE in after.values()
    assert "ExifTool:Warning" not in after.keys() - before.keys()


@pytest.mark.parametrize(
    ("format_name", "orientation"), [*(("PNG", value) for value in range(2, 9)), ("JPEG", 6), ("TIFF", 8), ("HEIF", 6)]
)
def test_exif_orientation_is_applied_before_detection(tmp_path, sample, format_name, orientation):
    transpose = Image.Transpose
    inverse_transposes = {
        2: transpose.FLIP_LEFT_RIGHT,
        3: transpose.ROTATE_180,
        4: transpose.FLIP_TOP_BOTTOM,
        5: transpose.TRANSPOSE,
        6: transpose.ROTATE_90,
        7: transpose.TRANSVERSE,
        8: transpose.ROTATE_270,
    }
    stamped = pages.multiply_mark(sample.clean, pages.create_seal_mask(sample.clean.size, (0.72, 0.8)))
    stamped.transpose(inverse_transposes[orientation]).save(
        tmp_path / "photo",
        format_name,
        exif=create_exif(orientation).tobytes(),
        **({} if format_name == "TIFF" else {"quality": 92}),
    )
    report = fewrnet.remove(tmp_path / "photo")
    left, top, right, bottom = report.marks[0].box
    assert left < 0.72 < right and top < 0.8 < bottom
    after = ImageOps.exif_transpose(Image.open(io.BytesIO(report.output.read_bytes())))
    assert pages.compute_fraction_removed(stamped, after, sample.clean) > 0.5


def increase_bit_depth(image, bits=16):
    """Return uint16 samples with random low bits, which an 8-bit round trip would lose."""
    pixels = np.asarray(image).astype(np.uint16) << (bits - 8)
    return pixels | np.random.default_rng(0).integers(0, 1 << (bits - 8), pixels.shape, np.uint16)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("codec", ["png", "tiff", "jpeg2k"])
def test_16_bit_samples_are_preserved(tmp_path, sample, codec, mode):
    before = increase_bit_depth(sample.marked.convert(mode))
    if codec == "tiff":
        tifffile.imwrite(tmp_path / "page", before, compression="zlib", predictor=True, byteorder=">")
    else:
        imagecodecs.imwrite(tmp_path / "page", before, codec)
    output = fewrnet.remove(tmp_path / "page").output
    after = tifffile.imread(output) if codec == "tiff" else imagecodecs.imread(output, codec)
    sample.assert_removed(before, after, increase_bit_depth(sample.clean.convert(mode)))


def test_heic_preserves_10_bit_depth(tmp_path, sample):
    pillow_heif.from_bytes("RGB;16", sample.marked.size, increase_bit_depth(sample.marked).tobytes()).save(
        tmp_path / "a.heic", quality=90
    )
    after = pillow_heif.open_heif(fewrnet.remove(tmp_path / "a.heic").output, convert_hdr_to_8bit=False)
    assert after.info["bit_depth"] == 10
    sample.assert_removed(increase_bit_depth(sample.marked), after, increase_bit_depth(sample.clean), lossless=False)


@pytest.mark.parametrize(
    ("format_name", "save_options"),
    [
        ("WEBP", {"quality": 85}),
        ("HEIF", {"quality": 70}),
        ("JPEG2000", {"irreversible": True, "quality_layers": [12]}),
    ],
)
def test_lossy_file_preserves_quality_and_size(tmp_path, sample, format_name, save_options):
    sample.marked.save(tmp_path / "page", format_name, **save_options)
    output = fewrnet.remove(tmp_path / "page").output
    before, after = (np.asarray(Image.open(path), float) for path in (tmp_path / "page", output))
    assert Image.open(output).format == format_name
    sample.assert_removed(before, after, lossless=False, min_removed=0.4)
    assert np.square(after - before)[sample.far_mask].mean() < 255**2 / 10**4
    assert output.stat().st_size < 2 * (tmp_path / "page").stat().st_size


@pytest.mark.parametrize(
    ("format_name", "compression"),
    [
        ("PNG", None),
        ("BMP", None),
        ("TIFF", "group4"),
        ("TIFF", "group3"),
        ("TIFF", "tiff_ccitt"),
        ("TIFF", "packbits"),
    ],
)
def test_bilevel_image_preserves_mode_and_compression(tmp_path, format_name, compression):
    clean = pages.create_page(130)
    images = [
        image.convert("L").point(lambda level: level > 170, "1")
        for image in (pages.multiply_mark(clean, pages.create_seal_mask(clean.size, (0.7, 0.91))), clean)
    ]
    images[0].save(tmp_path / "fax", format_name, compression=compression)
    report = fewrnet.remove(tmp_path / "fax", options=fewrnet.Options(region=(0.5, 0.8, 0.9, 1)))
    after = Image.open(report.output)
    assert (after.mode, after.info.get("compression")) == ("1", Image.open(tmp_path / "fax").info.get("compression"))
    assert pages.compute_fraction_removed(images[0], after, images[1]) > 0.3
    assert np.array_equal(np.asarray(after)[:1200], np.asarray(images[0])[:1200])
    assert report.marks[0].content_may_be_missing


def test_png_preserves_4_bit_depth(tmp_path, sample):
    indexed = sample.marked.convert("L").quantize(16, dither=Image.Dither.NONE)
    indexed.save(tmp_path / "page.png", bits=4)
    output = fewrnet.remove(tmp_path / "page.png").output
    assert output.read_bytes()[24] == 4
    sample.assert_removed(indexed.convert("L"), Image.open(output).convert("L"), sample.clean.convert("L"))


def test_mark_on_transparent_background_becomes_transparent(tmp_path, sample):
    def to_transparent_ink(image):
        return Image.merge("LA", (Image.new("L", image.size), ImageOps.invert(image.convert("L"))))

    to_transparent_ink(sample.marked).save(tmp_path / "page.png")
    after = Image.open(fewrnet.remove(tmp_path / "page.png").output)
    sample.assert_removed(
        *(
            image.getchannel("A")
            for image in (to_transparent_ink(sample.marked), after, to_transparent_ink(sample.clean))
        )
    )


def test_png_preserves_color_key_transparency(tmp_path, sample):
    pixels = np.array(sample.marked)
    pixels[(pixels == 255).all(2)] = 255, 0, 255
    Image.fromarray(pixels).save(tmp_path / "page.png", transparency=(255, 0, 255))
    after = Image.open(fewrnet.remove(tmp_path / "page.png").output)
    assert (after.mode, after.info["transparency"]) == ("RGB", (255, 0, 255))
    on_white = Image.alpha_composite(Image.new("RGBA", after.size, "white"), after.convert("RGBA"))
    sample.assert_removed(sample.marked, on_white.convert("RGB"))


def test_indexed_image_without_palette_is_reported_as_corrupt(tmp_path):
    header = struct.pack("<IiiHHI20x", 40, 4, 4, 1, 8, 0)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<I4xI", 70, 54) + header + bytes(16))
    with pytest.raises(fewrnet.FewrnetError, match=r"a\.bmp: corrupt.*palette is empty"):
        fewrnet.remove(tmp_path / "a.bmp")


def test_bmp_preserves_16_bit_depth(tmp_path, sample):
    red, green, blue = np.asarray(sample.marked).astype(np.uint16).transpose(2, 0, 1)
    rows = np.pad(red >> 3 << 11 | green >> 2 << 5 | blue >> 3, ((0, 0), (0, 1))).tobytes()
    header = struct.pack("<IiiHHI20x3I", 40, 573, -811, 1, 16, 3, 0xF800, 0x7E0, 0x1F)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<I4xI", 66 + len(rows), 66) + header + rows)
    output = fewrnet.remove(tmp_path / "a.bmp").output
    assert output.read_bytes()[:66] == (tmp_path / "a.bmp").read_bytes()[:66]
    sample.assert_removed(Image.open(tmp_path / "a.bmp"), Image.open(output))


@pytest.mark.parametrize("format_name", ["PNG", "JPEG", "TIFF", "WEBP", "BMP", "JPEG2000", "HEIF"])
class TestEveryFormat:
    def test_unmarked_file_is_copied(self, tmp_path, sample, format_name):
        sample.clean.save(tmp_path / "page", format_name)
        report = fewrnet.remove(tmp_path / "page")
        assert (report.status, report.output.read_bytes()) == ("unchanged", (tmp_path / "page").read_bytes())

    def test_truncated_file_is_rejected(self, tmp_path, sample, format_name):
        sample.marked.save(tmp_path / "page", format_name)
        content = (tmp_path / "page").read_bytes()
        for length in (40, len(content) // 2, len(content) - 200):
            (tmp_path / "page").write_bytes(content[:length])
            with pytest.raises(fewrnet.errors.DamagedError, match="page: "):
                fewrnet.remove(tmp_path / "page")
            assert [path.name for path in tmp_path.iterdir()] == ["page"]


def test_oversized_image_is_rejected_from_header(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 20000, 10001, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + zlib.crc32(header).to_bytes(4))
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg")
    jpeg = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(jpeg.replace(b"\x08\0\x08\0\x08", b"\x08\x4e\x20\x4e\x20"))
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), np.uint8))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(10**8)
    for name in ("a.png", "a.jpg", "a.tif"):
        with pytest.raises(fewrnet.errors.LimitError, match="200 megapixels"):
            fewrnet.remove(tmp_path / name)

"""A changed file keeps no copy of its old pixels, and keeps everything else. These tests need no model."""

import hashlib
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, PngImagePlugin

from fewrnet.formats.boxes import C2PA_UUID, FileBox, join_boxes
from fewrnet.formats.codecs import dct
from fewrnet.formats.image.heif_items import HeifContainer
from fewrnet.formats.image.jpeg_metadata import EXTENDED_XMP_PREFIX, XMP_PREFIX
from fewrnet.formats.metadata import C2PA_NOTE, LAYER_NOTE, TRAILER_NOTE
from fewrnet.formats.registry import detect_format, open_image_backend
from fewrnet.formats.xmp import CONTRIBUTOR, RDF_NAMESPACE, add_history_event, parse_graph, sanitize_xmp

SIZE = 256, 192
CLEAN = Image.new("RGB", SIZE, (240, 240, 240))
for row in range(8):
    ImageDraw.Draw(CLEAN).rectangle((20, 12 + 22 * row, 120 + 14 * row, 17 + 22 * row), (30 + 20 * row,) * 3)
MARK = Image.new("L", SIZE)
ImageDraw.Draw(MARK).line((40, 170, 220, 20), 110, 14)
MARKED = Image.composite(Image.new("RGB", SIZE, "black"), CLEAN, MARK)
MARK_MASK = (np.asarray(MARK) > 0) & (np.asarray(CLEAN)[..., 0] == 240)
BACKGROUND_MASK = (np.asarray(MARK) == 0) & (np.asarray(CLEAN)[..., 0] == 240)
SECRET = b"T0xEIFBJWEVMUw"


def encode_image(image, format_name, **options):
    image.save(buffer := io.BytesIO(), format_name, **options)
    return buffer.getvalue()


def encode_heic(image, **options):
    pillow_heif.from_bytes(image.mode, image.size, image.tobytes()).save(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def create_xmp(body):
    namespaces = 'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/"'
    description = f"<rdf:Description {namespaces}>{body}</rdf:Description>"
    return f'<rdf:RDF xmlns:rdf="{RDF_NAMESPACE}">{description}</rdf:RDF>'.encode()


def create_exif():
    """Return an EXIF block with a camera make and a thumbnail."""
    first = struct.pack("<HHHI4sI", 1, 0x10F, 2, 4, b"Abc\0", 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(THUMBNAIL), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + first + second + THUMBNAIL


def create_resource(resource_id, payload):
    return b"8BIM" + struct.pack(">HHI", resource_id, 0, len(payload)) + payload + bytes(len(payload) % 2)


def replace_pixels(tmp_path, content, pixels=CLEAN):
    """Return the file with `pixels` on its first page, and the backend's notes."""
    (tmp_path / "input").write_bytes(content)
    with open_image_backend(tmp_path / "input") as backend:
        page = backend.read_page(1)
        backend.write_page(page, np.where(np.asarray(MARK)[..., None] > 0, np.asarray(pixels), page.pixels))
        backend.save(tmp_path / "output")
        return (tmp_path / "output").read_bytes(), backend.notes


def measure_mark_contrast(image):
    levels = np.asarray(image.convert("L").resize(SIZE), float)
    return abs(levels[MARK_MASK].mean() - levels[BACKGROUND_MASK].mean())


def insert_segments(stream, *segments):
    return stream[:2] + b"".join(dct.create_segment(*segment) for segment in segments) + stream[2:]


THUMBNAIL = encode_image(MARKED.reduce(4), "JPEG")
XMP_PACKET = create_xmp(f"<xmp:Label>Kept</xmp:Label><xmp:Thumbnails>{SECRET.decode()}</xmp:Thumbnails>")
RESOURCES = create_resource(1036, bytes(28) + THUMBNAIL) + create_resource(1028, b"caption")


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "HEIC"])
def test_exif_and_xmp_thumbnails_are_removed(tmp_path, format_name):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP_PACKET.decode(), zip=True)
    options = {"exif": create_exif(), "xmp": XMP_PACKET, "pnginfo": text}
    content = encode_heic(MARKED, **options) if format_name == "HEIC" else encode_image(MARKED, format_name, **options)
    assert THUMBNAIL in content
    output, _ = replace_pixels(tmp_path, content)
    assert THUMBNAIL[-200:] not in output and SECRET not in output
    assert b"Abc\0" in output and b"Kept" in output


def test_jpeg_loses_vendor_previews_manifest_and_appended_video(tmp_path):
    extended = create_xmp(f"<xmp:Label>Kept</xmp:Label><xmp:Thumbnails>{SECRET.decode()}</xmp:Thumbnails>")
    guid = hashlib.md5(extended).hexdigest().upper().encode()
    segments = [
        (0xED, b"Photoshop 3.0\0" + RESOURCES[:100]),
        (0xED, b"Photoshop 3.0\0" + RESOURCES[100:]),
        (0xE0, b"JFXX\0\x10" + THUMBNAIL),
        (0xE3, THUMBNAIL[:100]),
        (0xE3, THUMBNAIL[100:]),
        (0xE4, b"vendor settings"),
        (0xEB, b"JP\0\0jumbc2pa" + SECRET),
        (0xE1, XMP_PREFIX + create_xmp(f"<xmp:Note>{guid.decode()}</xmp:Note>")),
        (0xE1, EXTENDED_XMP_PREFIX + guid + struct.pack(">II", len(extended), 0) + extended),
    ]
    content = insert_segments(encode_image(MARKED, "JPEG"), *segments) + b"\0\0\0\x18ftypmp42" + SECRET
    output, notes = replace_pixels(tmp_path, content)
    assert THUMBNAIL[-200:] not in output and SECRET not in output
    assert b"caption" in output and b"vendor settings" in output and b"Kept" in output
    assert notes == [C2PA_NOTE, TRAILER_NOTE]
    (segment,) = (part for part in dct.iterate_segments(output)[0] if part.startswith(EXTENDED_XMP_PREFIX, 4))
    assert output.count(hashlib.md5(segment[4 + len(EXTENDED_XMP_PREFIX) + 40 :]).hexdigest().upper().encode()) == 2


@pytest.mark.parametrize("image_type", [0x010001, 0])
def test_jpeg_preview_is_regenerated_and_unrelated_image_is_kept(tmp_path, image_type):
    unrelated = Image.fromarray(np.random.default_rng(0).integers(0, 255, (96, 128), np.uint8)).convert("RGB")
    content = bytearray(encode_image(MARKED, "MPO", save_all=True, append_images=[MARKED.reduce(2), unrelated]))
    primary_entry = content.index(struct.pack("<I", 0x030000), content.index(b"MPF\0") + 50)
    struct.pack_into("<I", content, primary_entry + 16, image_type)
    before, after = (Image.open(io.BytesIO(data)) for data in (content, replace_pixels(tmp_path, content)[0]))
    for image in (before, after):
        image.seek(1)
    assert measure_mark_contrast(after) < 8 < 60 < measure_mark_contrast(before)
    for image in (before, after):
        image.seek(2)
    assert after.tobytes() == before.tobytes()


def test_jpeg_stereo_frame_is_a_page(tmp_path):
    content = bytearray(encode_image(MARKED, "MPO", save_all=True, append_images=[MARKED.reduce(2)]))
    struct.pack_into(
        "<I", content, content.index(struct.pack("<I", 0x030000), content.index(b"MPF\0") + 50) + 16, 0x20002
    )
    (tmp_path / "input").write_bytes(content)
    with open_image_backend(tmp_path / "input") as backend:
        backend.write_page(backend.read_page(2), np.asarray(CLEAN.reduce(2)))
        backend.save(tmp_path / "output")
    with Image.open(tmp_path / "output") as output:
        output.seek(1)
        assert measure_mark_contrast(output) < 8


@pytest.mark.skipif(not imagecodecs.ULTRAHDR.available, reason="imagecodecs was built without libultrahdr")
def test_ultra_hdr_stays_hdr_without_the_mark(tmp_path):
    sdr = np.array(MARKED.convert("RGBA"))
    hdr = (sdr / 255) ** 2.2
    hdr[..., :3] *= 1 + 3 * hdr[..., :3] ** 2
    output, _ = replace_pixels(tmp_path, imagecodecs.ultrahdr_encode(hdr.astype(np.float16), 92, sdr=sdr, scale=2))
    luminance = imagecodecs.ultrahdr_decode(output)[..., 1].astype(float)
    assert luminance[BACKGROUND_MASK].mean() > 2
    assert luminance[MARK_MASK].mean() == pytest.approx(luminance[BACKGROUND_MASK].mean(), rel=0.05)


def test_png_drops_unsafe_chunks_and_keeps_safe_ones(tmp_path):
    chunks, exif = PngImagePlugin.PngInfo(), create_exif()
    for chunk_type, payload in ((b"prVW", SECRET), (b"caBX", SECRET), (b"mkTS", SECRET), (b"myId", b"Kept")):
        chunks.add(chunk_type, payload)
    chunks.add(b"gAMA", struct.pack(">I", 45455))
    chunks.add(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(f"\nexif\n{len(exif)}\n{exif.hex()}\n".encode()))
    output, notes = replace_pixels(tmp_path, encode_image(MARKED, "PNG", pnginfo=chunks))
    image = Image.open(io.BytesIO(output))
    assert SECRET not in output and b"Kept" in output and "gamma" in image.info
    assert image.getexif()[0x10F] == "Abc" and "ffd8ff" not in image.info["Raw profile type exif"]
    assert notes == [C2PA_NOTE, LAYER_NOTE]


def test_tiff_drops_reduced_images_and_layers(tmp_path):
    tags = [(34377, "B", len(RESOURCES), RESOURCES), (37724, 7, len(SECRET), SECRET), (52545, 7, len(SECRET), SECRET)]
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        writer.write(np.asarray(MARKED), subifds=1, extratags=tags, metadata=None)
        for factor in (2, 4):
            writer.write(np.asarray(MARKED.reduce(factor)), subfiletype=1, metadata=None)
    output, notes = replace_pixels(tmp_path, buffer.getvalue())
    (page,) = tifffile.TiffFile(io.BytesIO(output)).pages
    assert not page.subifds and np.array_equal(page.asarray(), CLEAN)
    assert SECRET not in output and THUMBNAIL not in output and b"caption" in output
    assert {C2PA_NOTE, LAYER_NOTE} < set(notes)


@pytest.mark.parametrize("tag_name", ["StripOffsets", "StripByteCounts"])
def test_sparse_tiff_strip_stays_blank(tmp_path, tag_name):
    tifffile.imwrite(buffer := io.BytesIO(), np.asarray(MARKED), rowsperstrip=8, compression="lzw")
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as tiff:
        tag = tiff.pages[0].tags[tag_name]
        tag.overwrite((0, *tag.value[1:]))
    pixels = tifffile.imread(io.BytesIO(replace_pixels(tmp_path, buffer.getvalue())[0]))
    assert not pixels[:8].any() and np.array_equal(pixels[8:], np.asarray(CLEAN)[8:])


def test_tiff_maker_note_keeps_its_file_offset(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[37500] = maker_note = b"holds absolute offsets"
    exif[0x8769] = 0
    content = encode_image(MARKED, "TIFF", exif=exif.tobytes())
    output, _ = replace_pixels(tmp_path, content)
    assert Image.open(io.BytesIO(output)).getexif().get_ifd(0x8769)[37500] == maker_note
    assert struct.pack("<II", len(maker_note), content.index(maker_note)) in output
    assert output.index(maker_note) == content.index(maker_note)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_keeps_container_orientation(tmp_path, orientation):
    packet = create_xmp(f'<xmp:Any xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="{orientation}"/>')
    content = encode_heic(MARKED.crop((0, 0, 131, 97)), xmp=packet)
    (tmp_path / "input").write_bytes(content)
    with open_image_backend(tmp_path / "input") as backend:
        page = backend.read_page(1)
        expected = page.pixels.copy()
        expected[:20, :30] = 0
        backend.write_page(page, expected)
        backend.save(tmp_path / "output")
    assert expected.shape[:2] == ((131, 97) if orientation > 4 else (97, 131))
    assert np.abs(np.asarray(pillow_heif.open_heif(tmp_path / "output"), float) - expected).mean() < 2


def test_heic_keeps_auxiliary_images_and_regenerates_gain_map(tmp_path):
    container = HeifContainer.from_bytes(encode_heic(MARKED, thumbnails=[64], tile_size=128))
    matte = Image.linear_gradient("L").resize((128, 96))
    for name, image in ((b"hdrgainmap", MARKED.convert("L").reduce(2)), (b"portraiteffectsmatte", matte)):
        (item,) = HeifContainer.from_bytes(encode_heic(image)).items.values()
        item.properties.append((FileBox(b"auxC", bytes(4) + b"urn:com:apple:photo:2020:aux:" + name + b"\0"), True))
        item.references, item.is_hidden = {b"auxl": [container.primary_id]}, True
        container.add_item(item)
    old_data = [old.data for old in container.items.values() if old.type == b"hvc1" and old is not item]
    output, notes = replace_pixels(tmp_path, container.to_bytes() + join_boxes([(b"uuid", C2PA_UUID + SECRET)]))
    image = pillow_heif.open_heif(io.BytesIO(output))
    gain_map, _ = (image.get_aux_image(item_id).to_pillow() for (item_id,) in image.info["aux"].values())
    assert measure_mark_contrast(gain_map) < 8 and measure_mark_contrast(image.to_pillow()) < 8
    assert item.data in output and not any(data in output for data in old_data) and SECRET not in output
    assert (image.info["thumbnails"], notes) == ([], [C2PA_NOTE])


def test_heic_keeps_alpha(tmp_path):
    image = MARKED.convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 16, 16))
    output = np.asarray(pillow_heif.open_heif(io.BytesIO(replace_pixels(tmp_path, encode_heic(image))[0])))
    assert output[4, 4, 3] < 10 and output[100, 100, 3] > 245


@pytest.mark.parametrize("quality", [50, 90])
def test_heic_quality_follows_the_input(tmp_path, quality):
    noise = np.random.default_rng(0).normal(0, 14, (*SIZE[::-1], 1))
    content = encode_heic(
        Image.fromarray(np.clip(np.asarray(MARKED) + noise, 0, 255).astype(np.uint8)), quality=quality
    )
    assert 0.75 < len(replace_pixels(tmp_path, content)[0]) / len(content) < 1.7


def test_history_event_adds_contributor_once_and_keeps_others():
    packet = add_history_event(add_history_event(create_xmp("<dc:contributor>Somebody</dc:contributor>")))
    assert packet.count(CONTRIBUTOR.encode()) == packet.count(b"<rdf:li>Somebody") == 1


def test_pdf_is_recognized_after_macbinary_header_but_not_inside_archive():
    assert detect_format(b"\0\x05a.pdf".ljust(128, b"\0") + b"%PDF-1.4") == "pdf"
    assert detect_format(b"a.pdf".ljust(512, b"\0") + b"%PDF-1.4") is None


@pytest.mark.parametrize(
    "corrupt_packet",
    [
        lambda packet: packet.replace(b"Title", b"Title & more"),
        lambda packet: packet.replace(b"Title", b"Title \xff\1"),
        lambda packet: packet.replace(b'xmlns:xmp="http://ns.adobe.com/xap/1.0/"', b""),
        lambda packet: packet[:-40],
        lambda packet: b"junk\0" + packet + b"junk",
    ],
)
def test_malformed_xmp_is_repaired_without_its_thumbnail(corrupt_packet):
    body = f"<dc:title>Title</dc:title><xmp:Thumbnails>/9j/4AAQ&#xA;{SECRET.decode()}</xmp:Thumbnails>"
    packet = corrupt_packet(create_xmp(body))
    for repaired in (sanitize_xmp(packet), add_history_event(packet)):
        assert parse_graph(repaired).findtext("*/{*}title").startswith("Title") and b"4AAQ" not in repaired
        assert SECRET not in repaired
    assert CONTRIBUTOR.encode() in repaired


@given(st.binary(max_size=20), st.integers(0, 250))
def test_any_packet_gains_the_history_event(junk, offset):
    packet = create_xmp("<dc:title>Title</dc:title>")
    for data in (junk, packet[:offset] + junk + packet[offset:]):
        assert CONTRIBUTOR in parse_graph(add_history_event(data)).itertext()


def test_png_drops_scene_of_diagram_editor(tmp_path):
    (info := PngImagePlugin.PngInfo()).add_text("mxfile", SECRET.decode())
    output, notes = replace_pixels(tmp_path, encode_image(MARKED, "PNG", pnginfo=info))
    assert SECRET not in output and notes == [LAYER_NOTE]


def test_lossy_webp_is_not_encoded_at_a_lower_quality(tmp_path):
    noise = np.random.default_rng(0).integers(0, 16, (*SIZE[::-1], 1), np.uint8)
    image = Image.fromarray(np.asarray(MARKED) + noise)
    output, _ = replace_pixels(tmp_path, content := encode_image(image, "WEBP", quality=100), image)
    assert len(output) > 0.95 * len(content)

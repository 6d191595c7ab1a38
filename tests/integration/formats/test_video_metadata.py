"""Per-frame HDR metadata and XMP are kept, and a video that cannot be written back is rejected with the reason."""

import os
import re
import struct
import subprocess

import av
import numpy as np
import pages
import pytest
import videos

from fewrnet.errors import UnsupportedError
from fewrnet.formats.boxes import XMP_UUID, join_boxes
from fewrnet.formats.video.mp4 import Mp4Layout
from fewrnet.formats.xmp import EMPTY_PACKET, NOTE

SIZE = 640, 360
SLIDE = videos.create_slide(0, SIZE)
MARKED = videos.add_mark(SLIDE)
FRAME_COUNT = 6
ENCODER_ARGUMENTS = {
    "h264": "libx264",
    "hevc": "libx265 -preset ultrafast -pix_fmt yuv420p10le -x265-params log-level=none",
    "av1": "libaom-av1 -usage realtime -cpu-used 8 -crf 20 -pix_fmt yuv420p10le",
}


@pytest.fixture(scope="module")
def encode_video(tmp_path_factory):
    """Return a function that encodes the marked slide with the given FFmpeg arguments, the last of which is a name."""
    directory = tmp_path_factory.mktemp("videos")
    videos.write_video(directory / "plain.mp4", [MARKED] * FRAME_COUNT, 3)

    def encode(arguments):
        if not (path := directory / arguments.split()[-1]).exists():
            command = ["ffmpeg", "-v", "error", "-i", "plain.mp4", *arguments.split()]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
        return path

    return encode


def create_hdr10_plus_message(peak_luminance):
    """Return a T.35 message of SMPTE ST 2094-40 with one window, whose peak identifies the frame."""
    bits = f"01{peak_luminance:027b}0" + "0" * (4 * 17 + 4 + 10) + "000"
    return bytes.fromhex("b5003c00010401") + int(bits.ljust(120, "0"), 2).to_bytes(15)


def add_metadata(codec_name, data, number):
    """Return a packet with an HDR10+ message and, in HEVC, an opaque Dolby Vision RPU."""
    message = create_hdr10_plus_message(number)
    if codec_name == "av1":  # It goes before the first frame, and after a sequence header.
        offset = 2 + data[1] if data[0] >> 3 == 1 else 0
        return data[:offset] + bytes([5 << 3 | 2, len(message) + 2, 4]) + message + b"\x80" + data[offset:]
    other_message = b"\5\x11" + b"encoder settings."
    escaped = re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", other_message + bytes([4, len(message)]) + message + b"\x80")
    sei, rpu = (len(unit).to_bytes(4) + unit for unit in (b"\x4e\1" + escaped, b"\x7c\1\x19RPU %d\x80" % number))
    return sei + data + rpu


def remux_with_metadata(input_path, output_path):
    with av.open(input_path) as source, av.open(output_path, "w", options={"strict": "unofficial"}) as output:
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
        codec_name = source.streams.video[0].codec_context.codec.canonical_name
        for number, packet in enumerate((packet for packet in source.demux() if packet.size), 1):
            copy = av.Packet(add_metadata(codec_name, bytes(packet), number))
            for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
                setattr(copy, name, getattr(packet, name))
            copy.stream = stream
            output.mux(copy)
    return output_path


def add_dolby_configuration(input_path, output_path, profile=8, layer_flags=0b101, compatibility=0x10):
    """Copy an MP4 file that ends with its `moov` box, and declare Dolby Vision in its sample entry."""
    content = bytearray(input_path.read_bytes())
    entry_type, record_type = (b"hev1", b"hvcC") if b"hvcC" in content else (b"avc1", b"avcC")
    position = content.rindex(record_type) - 4
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry_type):
        offset = content.rindex(box_type, 0, position) - 4
        struct.pack_into(">I", content, offset, int.from_bytes(content[offset : offset + 4]) + 32)
    fields = profile << 9 | 1 << 3 | layer_flags
    content[position:position] = struct.pack(">I4sBBHB19x", 32, b"dvvC", 1, 0, fields, compatibility)
    output_path.write_bytes(content)
    return output_path


def read_side_data(path, name):
    with av.open(path) as container:
        return [bytes(frame.side_data[name]) for frame in container.decode(video=0)]


def assert_mark_removed(path):
    assert pages.compute_fraction_removed(MARKED, list(videos.read_frames(path))[-1], SLIDE) > 0.5


@pytest.mark.parametrize(("codec_name", "suffix"), [("hevc", "mp4"), ("hevc", "mkv"), ("av1", "mp4")])
def test_hdr10_plus_stays_with_its_frame(tmp_path, encode_video, remover, codec_name, suffix):
    encoded_path = encode_video(f"-c:v {ENCODER_ARGUMENTS[codec_name]} {codec_name}.mp4")
    report = remover.remove(remux_with_metadata(encoded_path, tmp_path / f"a.{suffix}"))
    expected = read_side_data(report.input, "DYNAMIC_HDR_PLUS")
    assert len(set(expected)) > 1 and read_side_data(report.output, "DYNAMIC_HDR_PLUS") == expected
    assert report.notes == [] and b"encoder settings" not in report.output.read_bytes()
    assert os.sched_getscheduler(0) != os.SCHED_FIFO  # As root, the AV1 encoder sets it.
    assert_mark_removed(report.output)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_dolby_vision_keeps_its_configuration_and_each_rpu(tmp_path, encode_video, remover, suffix):
    declared_path = add_dolby_configuration(
        encode_video(f"-c:v {ENCODER_ARGUMENTS['hevc']} hevc.mp4"), tmp_path / "declared.mp4"
    )
    report = remover.remove(remux_with_metadata(declared_path, tmp_path / f"a.{suffix}"))

    rpu_pattern = rb"\|\x01\x19RPU \d\x80$"

    def read_dolby_metadata(path):
        with av.open(path) as container:
            configuration = container.streams.video[0].codec_context.coded_side_data["dovi_conf"]
            packets = (packet for packet in container.demux() if packet.size)
            return configuration, {packet.pts: re.search(rpu_pattern, bytes(packet))[0] for packet in packets}

    assert read_dolby_metadata(report.output) == read_dolby_metadata(report.input)
    assert_mark_removed(report.output)


@pytest.mark.parametrize(
    ("codec_name", "configuration", "cause"),
    [
        ("hevc", {"profile": 5, "compatibility": 0}, "profile 5, because its base layer"),
        ("hevc", {"profile": 7, "layer_flags": 0b111, "compatibility": 0x60}, "profile 7, because its enhancement"),
        ("hevc", {"compatibility": 0x14}, "profile 8, because its metadata"),
        ("h264", {"profile": 9, "compatibility": 0x20}, "profile 9, because its video codec is h264"),
    ],
)
def test_unwritable_dolby_vision_is_rejected(tmp_path, encode_video, remover, codec_name, configuration, cause):
    encoded_path = encode_video(f"-c:v {ENCODER_ARGUMENTS[codec_name]} {codec_name}.mp4")
    input_path = add_dolby_configuration(encoded_path, tmp_path / "a.mp4", **configuration)
    with pytest.raises(UnsupportedError, match=cause):
        remover.remove(input_path)
    assert list(tmp_path.iterdir()) == [input_path]


@pytest.mark.parametrize(
    ("arguments", "old_bytes", "new_bytes", "cause"),
    [
        ("-c:v libvpx -deadline realtime -b:v 2M -auto-alt-ref 0 -pix_fmt yuva420p a.webm", b"", b"", "transparency"),
        ("-c:v libvpx-vp9 -deadline realtime -pix_fmt yuv420p10le hdr.webm", b"", b"", "pixel format yuv420p10le"),
        ("-c:v png -pix_fmt pal8 -sws_dither none palette.mov", b"", b"", "pixel format pal8"),
        ("-f lavfi -i sine=d=2 -c:v copy -c:a flac a.mkv", b"A_FLAC", b"A_NONE", "stream 1: its codec is unknown"),
        ("-f lavfi -i sine=d=2 -c:v copy -c:a alac -movflags empty_moov a.mp4", b"alac", b"zzzz", "fragmented"),
    ],
)
def test_unwritable_stream_is_rejected(tmp_path, encode_video, remover, arguments, old_bytes, new_bytes, cause):
    (input_path := tmp_path / "input").write_bytes(encode_video(arguments).read_bytes().replace(old_bytes, new_bytes))
    with pytest.raises(UnsupportedError, match=cause):
        remover.remove(input_path)
    assert list(tmp_path.iterdir()) == [input_path]


@pytest.mark.parametrize("suffix", ["mp4", "mov"])
def test_xmp_is_kept_without_its_thumbnail(tmp_path, encode_video, remover, suffix):
    description = (
        b'><rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Label="Lecture 4">'
        b"<xmp:Thumbnails>old pixels</xmp:Thumbnails></rdf:Description></rdf:RDF></x:"
    )
    box = join_boxes([(b"uuid", XMP_UUID + EMPTY_PACKET.replace(b"/></x:", description))])
    content = encode_video(f"-c copy -movflags faststart xmp.{suffix}").read_bytes()
    (tmp_path / "input").write_bytes(content + box)
    output_path = remover.remove(tmp_path / "input").output
    layout = Mp4Layout.from_path(output_path)
    assert layout.is_fast_start and b"Lecture 4" in layout.xmp_packet and NOTE.encode() in layout.xmp_packet
    assert b"old pixels" not in output_path.read_bytes()
    assert_mark_removed(output_path)


def test_changing_frame_size_loses_no_resolution(tmp_path, remover):
    with av.open(tmp_path / "a.mkv", "w") as output:
        stream = output.add_stream("libx264", 2, {"x264-params": "repeat-headers=1"}, width=240, height=180)
        for index, image in enumerate([SLIDE.resize((240, 180))] * 2 + [MARKED] * 6):
            encoder = av.CodecContext.create("libx264", "w")
            encoder.width, encoder.height, encoder.pix_fmt = *image.size, "yuv420p"
            encoder.time_base, encoder.options = videos.TIME_BASE_SECONDS, {"qp": "18"}
            for packet in encoder.encode(av.VideoFrame.from_image(image)) + encoder.encode(None):
                packet.stream, packet.pts, packet.dts = stream, 500 * index, 500 * index
                output.mux(packet)
    report = remover.remove(tmp_path / "a.mkv")
    frames = list(videos.read_frames(report.output))
    assert [frame.shape for frame in frames] == [(360, 640, 3)] * 8 and "frame size" in report.notes[0]
    assert frames[0][:, :76].max() < 8 and np.median(frames[0][:, 84:556]) > 200  # 4:3, between black bars.
    assert_mark_removed(report.output)

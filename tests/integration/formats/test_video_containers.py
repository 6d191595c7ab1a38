"""What a video keeps and drops, and the options that apply to its frames."""

import struct
import subprocess

import av
import numpy as np
import pages
import pytest
import videos
from PIL import Image, ImageChops, ImageDraw

import fewrnet
from fewrnet.formats.boxes import C2PA_UUID, find_payload, iterate_boxes, join_boxes

SIZE = 640, 360
SLIDE = videos.create_slide(0, SIZE)
MARK_MASK = pages.create_diagonal_mask(SIZE, "SAMPLE")
MARKED = videos.add_mark(SLIDE, MARK_MASK)


@pytest.fixture
def run_ffmpeg(tmp_path):
    """Return a function that runs FFmpeg with a marked video as its first input, and returns the output's path."""
    videos.write_video(tmp_path / "plain.mp4", [MARKED] * 4, 2)

    def run(arguments):
        subprocess.run(["ffmpeg", "-v", "error", "-i", "plain.mp4", *arguments.split()], cwd=tmp_path, check=True)
        return tmp_path / arguments.split()[-1]

    return run


def read_first_frame(path, video_index=0):
    with av.open(path) as container:
        return next(container.decode(video=video_index))


def read_packets(path, stream_index):
    with av.open(path) as container:
        packets = container.demux(container.streams[stream_index])
        return [(packet.pts, bytes(packet)) for packet in packets if packet.size]


def measure_removal(path, video_index=0):
    return pages.compute_fraction_removed(MARKED, read_first_frame(path, video_index).to_image(), SLIDE)


@pytest.mark.parametrize("flags", ["", "-movflags faststart"])
def test_mov_keeps_undecodable_audio_data_track_and_box_order(run_ffmpeg, remover, flags):
    path = run_ffmpeg(f"-f lavfi -i sine=d=2 -map 0 -map 1 -map 1 -map 1 -c:v copy -c:a alac -c:a:0 aac {flags} a.mov")
    boxes = list(iterate_boxes(path.read_bytes()))
    movie = dict(boxes)[b"moov"]
    tracks = [box.payload for box in iterate_boxes(movie) if box.type == b"trak"]
    edited = movie.replace(tracks[2], tracks[2].replace(b"alac", b"apac"))
    edited = edited.replace(tracks[3], tracks[3].replace(b"alac", b"mebx").replace(b"soun", b"meta"))
    path.write_bytes(path.read_bytes().replace(movie, edited) + join_boxes([(b"uuid", C2PA_UUID)]))
    report = remover.remove(path)
    assert measure_removal(report.output) > 0.6 and "C2PA" in report.notes[0]
    for stream_index in (1, 2, 3):
        assert read_packets(report.output, stream_index) == read_packets(path, stream_index) != []
    box_types = [box.type for box in iterate_boxes(report.output.read_bytes())]
    assert (box_types.index(b"moov") < box_types.index(b"mdat")) == bool(flags)
    assert b"apac" in find_payload(report.output.read_bytes(), b"moov")


def test_crop_and_hdr_levels_are_kept(run_ffmpeg, remover):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    parameters = f"log-level=none:max-cll=1000,400:master-display={display}"
    path = run_ffmpeg(f"-c:v libx265 -preset ultrafast -crf 18 -pix_fmt yuv420p10le -x265-params {parameters} a.mp4")
    content = bytearray(path.read_bytes())
    position = content.rindex(b"hvcC") - 4
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"hev1"):
        offset = content.rindex(box_type, 0, position) - 4
        struct.pack_into(">I", content, offset, int.from_bytes(content[offset : offset + 4]) + 40)
    content[position:position] = struct.pack(">I4s8i", 40, b"clap", 620, 1, 350, 1, 0, 1, 0, 1)
    path.write_bytes(content)

    def read_settings(video_path):
        side_data = read_first_frame(video_path).side_data
        with av.open(video_path) as container:
            crop = container.streams.video[0].codec_context.coded_side_data["frame_cropping"]
        return crop, bytes(side_data["CONTENT_LIGHT_LEVEL"]), bytes(side_data["MASTERING_DISPLAY_METADATA"])

    report = remover.remove(path)
    assert report.marks and read_settings(report.output) == read_settings(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("is_marked", [True, False])
def test_cover_is_dropped_only_if_it_shows_the_mark(tmp_path, run_ffmpeg, remover, suffix, is_marked):
    (MARKED.reduce(4) if is_marked else Image.radial_gradient("L").convert("RGB")).save(tmp_path / "cover.jpg")
    arguments = {
        "mp4": "-i cover.jpg -map 0 -map 1 -disposition:v:1 attached_pic",
        "mkv": "-attach cover.jpg -metadata:s:t mimetype=image/jpeg",
    }[suffix]
    report = remover.remove(run_ffmpeg(f"{arguments} -c copy a.{suffix}"))
    with av.open(report.output) as container:
        cover_flags = [bool(stream.disposition & av.stream.Disposition.attached_pic) for stream in container.streams]
    assert cover_flags == ([False] if is_marked else [False, True])
    assert ((tmp_path / "cover.jpg").read_bytes() in report.output.read_bytes()) != is_marked == bool(report.notes)


def test_each_video_stream_is_a_page(tmp_path, run_ffmpeg, remover):
    videos.write_video(tmp_path / "clean.mp4", [SLIDE] * 4, 2)
    report = remover.remove(run_ffmpeg("-i clean.mp4 -map 0 -map 1 -map 0 -c copy a.mkv"))
    assert (report.pages, [mark.page for mark in report.marks]) == (3, [1, 3])
    assert min(measure_removal(report.output, index) for index in (0, 2)) > 0.6
    assert read_packets(report.output, 1) == read_packets(report.input, 1)


def test_erase_and_protect_apply_to_every_frame(tmp_path, remover):
    image = MARKED.copy()
    ImageDraw.Draw(image).ellipse((580, 8, 610, 38), "orange")
    path = videos.write_video(tmp_path / "a.mp4", [image] * 4, 2)
    options = fewrnet.Options(erase=[(1, (0.89, 0.01, 0.97, 0.115))], protect=[(1, (0, 0.5, 1, 1))])
    report = remover.remove(path, options=options)
    assert [(mark.method, mark.content_may_be_missing) for mark in report.marks][-1] == ("erase", True)
    for before, after in zip(videos.read_frames(path), videos.read_frames(report.output), strict=True):
        assert np.abs(after[8:38, 580:610] - np.array((24, 78, 128))).max() < 14
        assert np.abs(after[180:].astype(int) - before[180:]).mean() < 1
        assert pages.compute_fraction_removed(before[60:175], after[60:175], np.asarray(SLIDE)[60:175]) > 0.5


@pytest.mark.parametrize("options", [{"color": "EBB4B4"}, {"also": [(1, (0.2, 0.05, 0.8, 0.95))]}])
def test_requested_mark_is_removed_when_no_track_has_it(tmp_path, monkeypatch, remover, options):
    monkeypatch.setattr("fewrnet.removal.video.tracking.MarkTracker.add_frame", lambda *arguments: None)
    report = remover.remove(videos.write_video(tmp_path / "a.mp4", [MARKED] * 4, 2), options=fewrnet.Options(**options))
    assert [mark.seconds for mark in report.marks] == [(0, 1.5)]
    assert measure_removal(report.output) > 0.5


def test_mark_that_is_half_removed_makes_video_partial(tmp_path, remover):
    options = fewrnet.Options(protect=[(1, (0, 0, 0.5, 1))])
    report = remover.remove(videos.write_video(tmp_path / "a.mp4", [MARKED] * 4, 2), options=options)
    assert (report.status, [mark.remains for mark in report.marks]) == ("partial", [True])


def test_moving_id_is_removed_by_default(tmp_path, remover):
    ImageDraw.Draw(text := Image.new("L", SIZE)).text((20, 60), "ID 5820-1147", 255, pages.load_font(26))
    masks = [ImageChops.offset(text, 12 * step, 7 * step) for step in range(30)]
    path = videos.write_video(
        tmp_path / "a.mp4", [pages.blend_mark(SLIDE, mask, (80, 80, 80), 0.4) for mask in masks], 10
    )
    report = remover.remove(path)
    assert [(mark.method, mark.seconds) for mark in report.marks] == [("solved", (0, 2.9))]
    for mask, before, after in zip(masks, videos.read_frames(path), videos.read_frames(report.output), strict=True):
        errors = [np.abs(frame.astype(int) - SLIDE)[np.asarray(mask) > 128].mean() for frame in (before, after)]
        assert errors[1] < 0.2 * errors[0]

import json
import subprocess

import numpy as np
import pages
import pytest
import videos
from PIL import Image, ImageChops

import fewrnet
from fewrnet import errors

FRAME_SIZE = 640, 360
SLIDES = [videos.create_slide(number, FRAME_SIZE) for number in range(6)]
MARK_MASK = pages.create_diagonal_mask(FRAME_SIZE, "SAMPLE")
FRAME_RATE = 10


def repeat_frames(slides, count=6):
    return [slide for slide in slides for _ in range(count)]


def remove_from_video(tmp_path, marked, clean, name="talk.mp4", **settings):
    """Return the report, and the frames of the input, the output and the unmarked video."""
    input_path, expected = (
        videos.write_video(tmp_path / f"{prefix}{name}", images, FRAME_RATE, **settings)
        for prefix, images in (("", marked), ("truth-", clean))
    )
    report = fewrnet.remove(input_path)
    return report, *(np.stack(list(videos.read_frames(path))) for path in (input_path, report.output, expected))


def compute_fraction_removed(before, after, expected, coverage=MARK_MASK):
    mark_pixels = np.asarray(coverage) > 128
    errors = [
        np.square(frames[:, mark_pixels].astype(np.float32) - expected[:, mark_pixels]).mean()
        for frames in (after, before)
    ]
    return 1 - (errors[0] / errors[1]) ** 0.5


def run_ffprobe(path, *entries):
    return json.loads(
        subprocess.run(
            ["ffprobe", "-v", "error", "-of", "json", *entries, path], capture_output=True, check=True
        ).stdout
    )


def run_ffmpeg(directory, arguments):
    subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], cwd=directory, check=True)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.mov", "libx265", "yuv420p10le"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
    ],
)
def test_fixed_mark_is_solved(tmp_path, name, codec, pixels):
    report, before, after, expected = remove_from_video(
        tmp_path,
        repeat_frames(map(videos.add_mark, SLIDES)),
        repeat_frames(SLIDES),
        name,
        codec=codec,
        pixel_format=pixels,
    )
    assert [(mark.method, mark.seconds) for mark in report.marks] == [("solved", (0, 3.5))]
    assert compute_fraction_removed(before, after, expected) > 0.75 and report.status == "cleaned"
    assert np.square(after[:, :, :100].astype(np.float32) - before[:, :, :100]).mean() < 255**2 / 10**3.8
    entries = "-show_entries", "format=format_name:format_tags=major_brand:stream=codec_name,pix_fmt,width,height"
    assert run_ffprobe(report.output, *entries) == run_ffprobe(report.input, *entries)


def test_static_slide_does_not_flicker(tmp_path):
    report, before, after, expected = remove_from_video(tmp_path, [videos.add_mark(SLIDES[0])] * 40, SLIDES[:1] * 40)
    assert [mark.method for mark in report.marks] == ["network"]
    assert compute_fraction_removed(before, after, expected) > 0.65
    flicker = [np.abs(np.diff(frames.astype(np.int16), axis=0)).mean() for frames in (after, before)]
    assert flicker[0] <= flicker[1] + 0.002


def test_intermittent_mark_is_tracked_at_each_position(tmp_path):
    mark_masks = [ImageChops.offset(MARK_MASK, shift, 0) for shift in (-130, 130)]
    slides = [videos.create_slide(number, FRAME_SIZE) for number in range(12)]
    marked = [
        slide if number % 3 == 2 else videos.add_mark(slide, mark_masks[number % 3])
        for number, slide in enumerate(slides)
    ]
    report, *frames = remove_from_video(tmp_path, repeat_frames(marked, 4), repeat_frames(slides, 4))
    assert len(report.marks) == 2
    position_indices = np.arange(48) // 4 % 3
    for index, mark_mask in enumerate(mark_masks):
        assert compute_fraction_removed(*(part[position_indices == index] for part in frames), mark_mask) > 0.7
    assert np.abs(frames[1][position_indices == 2].astype(np.int16) - frames[0][position_indices == 2]).mean() < 1


def test_mark_over_moving_presenter_is_removed(tmp_path):
    clean = [videos.add_presenter(SLIDES[number // 15], number / FRAME_RATE) for number in range(90)]
    _, before, after, expected = remove_from_video(tmp_path, list(map(videos.add_mark, clean)), clean)
    assert compute_fraction_removed(before, after, expected) > 0.7


@pytest.mark.parametrize("seed, color", [(0, (0, 0, 0)), (1, (255, 255, 255))])
def test_mark_over_camera_footage_is_solved(tmp_path, seed, color):
    blobs = np.random.default_rng(seed).integers(40, 220, (9, 14, 3), np.uint8)
    scene = Image.fromarray(blobs).resize((1500, 900), Image.Resampling.BICUBIC)
    clean = [scene.crop((8 * step, 5 * step, 8 * step + 640, 5 * step + 360)) for step in range(100)]
    report, before, after, expected = remove_from_video(
        tmp_path, [pages.blend_mark(frame, MARK_MASK, color, 0.4) for frame in clean], clean
    )
    assert report.marks[0].method == "solved"
    assert compute_fraction_removed(before, after, expected) > 0.8


def test_timestamps_color_tags_and_other_streams_are_preserved(tmp_path):
    times = np.cumsum([0] + [40, 200, 70] * 12)[:36].tolist()
    videos.write_video(tmp_path / "v.mkv", repeat_frames(map(videos.add_mark, SLIDES)), timestamps_ms=times)
    (tmp_path / "s.srt").write_text("1\n00:00:00,500 --> 00:00:02,000\nGood morning\n")
    (tmp_path / "c.txt").write_text(
        ";FFMETADATA1\ntitle=Survey\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=2000\ntitle=Piers\n"
    )
    for name, subtitles in (("all.mkv", "srt"), ("all.mp4", "mov_text")):
        run_ffmpeg(
            tmp_path,
            "-i v.mkv -f lavfi -i sine=d=3.5 -i s.srt -i c.txt -map 0 -map 1 -map 2 -map_metadata 3 -c:v copy -c:a aac "
            f"-c:s {subtitles} -metadata:s:a language=deu "
            f"-bsf:v h264_metadata=colour_primaries=1:matrix_coefficients=1 {name}",
        )
        report = fewrnet.remove(tmp_path / name)
        assert report.status == "cleaned"
        for entries in (
            "-select_streams v -show_entries frame=pts_time",
            "-select_streams a -show_data_hash md5 -show_entries packet=pts_time,data_hash",
            "-select_streams s -show_data_hash md5 -show_entries packet=pts_time,data_hash",
            "-show_entries stream=codec_name,color_space,color_primaries:stream_tags=language:format_tags=title",
            "-show_entries chapter=start_time,end_time:chapter_tags",
        ):
            actual_entries, expected_entries = (
                run_ffprobe(path, *entries.split()) for path in (report.output, report.input)
            )
            for frame in actual_entries.get("frames", []) + expected_entries.get("frames", []):
                frame.pop("side_data_list", None)
            assert actual_entries == expected_entries


def test_rotation_is_applied_before_detection(tmp_path):
    mark_mask = ImageChops.offset(MARK_MASK, -130, 0)
    stored = [videos.add_mark(slide, mark_mask).transpose(Image.Transpose.ROTATE_270) for slide in SLIDES]
    videos.write_video(tmp_path / "v.mp4", repeat_frames(stored), FRAME_RATE)
    run_ffmpeg(tmp_path, "-i v.mp4 -c copy -metadata:s:v rotate=90 turned.mp4")
    report = fewrnet.remove(tmp_path / "turned.mp4")
    assert report.marks[0].box[2] < 0.65
    run_ffmpeg(tmp_path, "-i turned.clean.mp4 -frames:v 1 first.png")
    assert (
        pages.compute_fraction_removed(
            videos.add_mark(SLIDES[0], mark_mask), Image.open(tmp_path / "first.png"), SLIDES[0]
        )
        > 0.6
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_unmarked_video_is_copied_and_truncated_video_is_rejected(tmp_path, name):
    input_path = videos.write_video(tmp_path / name, repeat_frames(SLIDES, 12), FRAME_RATE)
    assert fewrnet.remove(input_path).output.read_bytes() == input_path.read_bytes()
    run_ffmpeg(tmp_path, f"-i {name} -c copy -movflags faststart whole-{name}")
    for complete_path in (input_path, tmp_path / f"whole-{name}"):
        (tmp_path / "cut").write_bytes(complete_path.read_bytes()[: complete_path.stat().st_size // 2])
        with pytest.raises(errors.DamagedError, match="truncated"):
            fewrnet.remove(tmp_path / "cut")
        assert not (tmp_path / "cut.clean").exists()


@pytest.mark.parametrize(
    ("settings", "entries", "expected_value"),
    [
        ("-movflags use_metadata_tags -metadata com.apple.quicktime.make=Maker", "format_tags", "Maker"),
        ("-flags +ildct -top 1", "stream=field_order", '"t'),
        ("-c:v prores_ks -profile:v 3", "stream=profile", "HQ"),
        ("-c:v prores_ks -profile:v 4 -pix_fmt yuv444p10le", "stream=profile", "4444"),
    ],
)
def test_camera_and_editor_settings_are_preserved(tmp_path, settings, entries, expected_value):
    videos.write_video(tmp_path / "plain.mp4", repeat_frames([videos.add_mark(SLIDES[0], MARK_MASK)], 3), FRAME_RATE)
    run_ffmpeg(tmp_path, f"-i plain.mp4 {settings} a.mov")
    report = fewrnet.remove(tmp_path / "a.mov")
    assert report.marks and expected_value in json.dumps(run_ffprobe(report.output, "-show_entries", entries))


@pytest.mark.parametrize(
    "settings", ["-c:v libx264rgb -pix_fmt rgb24 a.mp4", "-c:v libvpx-vp9 -cpu-used 8 -pix_fmt yuva420p a.webm"]
)
def test_unwritable_pixel_format_is_rejected(tmp_path, settings):
    videos.write_video(tmp_path / "plain.mp4", repeat_frames([videos.add_mark(SLIDES[0], MARK_MASK)], 3), FRAME_RATE)
    run_ffmpeg(tmp_path, f"-i plain.mp4 {settings}")
    with pytest.raises(errors.UnsupportedError, match="cannot write"):
        fewrnet.remove(tmp_path / settings.split()[-1])


@pytest.mark.parametrize("name", ["a.mp4", "a.pdf"])
def test_bug_in_removal_is_reported_as_internal_error(tmp_path, monkeypatch, sample, name):
    videos.write_video(tmp_path / "a.mp4", repeat_frames(SLIDES), FRAME_RATE)
    sample.marked.save(tmp_path / "a.pdf")
    monkeypatch.setattr("fewrnet.removal.detection.extract_detections", lambda *_: 1 / 0)
    with pytest.raises(errors.FewrnetError, match="internal error in fewrnet") as raised:
        fewrnet.remove(tmp_path / name)
    assert raised.value.exit_code == 1

import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from PIL.JpegImagePlugin import get_sampling

import fewrnet


@pytest.mark.parametrize(
    ("mode", "save_options"),
    [
        ("RGB", {"quality": 35}),
        ("RGB", {"quality": 90, "subsampling": "4:4:4", "progressive": True}),
        ("RGB", {"quality": 75, "subsampling": "4:2:2", "restart_marker_rows": 2}),
        ("RGB", {"quality": 85, "keep_rgb": True}),
        ("L", {"quality": 60}),
        ("CMYK", {"quality": 80}),
    ],
)
def test_jpeg_preserves_tables_and_unmarked_blocks(tmp_path, sample, mode, save_options):
    for name, image in (("marked", sample.marked), ("clean", sample.clean)):
        image.convert(mode).save(tmp_path / f"{name}.jpg", **save_options)
    before, after = Image.open(tmp_path / "marked.jpg"), Image.open(fewrnet.remove(tmp_path / "marked.jpg").output)
    assert (after.mode, after.quantization, get_sampling(after)) == (mode, before.quantization, get_sampling(before))
    sample.assert_removed(
        before.convert("RGB"), after.convert("RGB"), Image.open(tmp_path / "clean.jpg").convert("RGB"), min_removed=0.5
    )


@pytest.mark.parametrize(
    "arguments", [["-sample", "1x2"], ["-sample", "4x1"], ["-arithmetic"], ["-grayscale", "-sample", "2x2"]]
)
def test_jpeg_with_unusual_sampling_or_entropy_coding_is_cleaned(tmp_path, sample, arguments):
    sample.marked.save(tmp_path / "page.ppm")
    subprocess.run(
        ["cjpeg", "-quality", "90", *arguments, "-outfile", "page.jpg", "page.ppm"], cwd=tmp_path, check=True
    )
    before, after = (
        Image.fromarray(imagecodecs.imread(path))
        for path in (tmp_path / "page.jpg", fewrnet.remove(tmp_path / "page.jpg").output)
    )
    sample.assert_removed(before.convert("L"), after.convert("L"), sample.clean.convert("L"))


def test_jpeg_multi_image_index_is_updated(tmp_path, sample):
    sample.marked.save(tmp_path / "photo.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (40, 30), "teal")])
    after = Image.open(fewrnet.remove(tmp_path / "photo.jpg").output)
    after.seek(1)
    assert after.size == (40, 30)
    assert np.abs(np.asarray(after).astype(int) - (0, 128, 128)).max() < 4

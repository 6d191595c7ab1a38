from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pages
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fewrnet
from fewrnet import Options, errors


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "I", "F", "I;16"])
def test_clean_preserves_pillow_mode(remover, sample, mode):
    def convert_image(image):
        return (
            Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257) if mode == "I;16" else image.convert(mode)
        )

    image = sample.marked.quantize(200) if mode == "P" else convert_image(sample.marked)
    image.info["dpi"], original_bytes = (70, 70), image.tobytes()
    result = remover.clean(image)
    assert (result.image.mode, result.image.info["dpi"], image.tobytes()) == (mode, (70, 70), original_bytes)
    assert np.array_equal(np.asarray(result.image)[~result.mask], np.asarray(image)[~result.mask])
    if mode == "I;16":
        sample.assert_removed(image, result.image, convert_image(sample.clean))
    else:
        sample.assert_removed(image.convert("L"), result.image.convert("L"), sample.clean.convert("L"))


@pytest.mark.parametrize(
    ("dtype", "max_value"), [("uint8", 255), (">u2", 65535), ("float32", 1), ("float64", 255), ("int64", 255)]
)
def test_clean_preserves_array_dtype(remover, sample, dtype, max_value):
    before, target = ((np.asarray(image) * (max_value / 255)).astype(dtype) for image in (sample.marked, sample.clean))
    before.flags.writeable = False
    sample.assert_removed(before, remover.clean(before).image, target)


@given(st.integers(1, 70), st.integers(1, 3000), st.sampled_from([(), (1,), (3,), (4,)]), st.booleans())
def test_clean_accepts_any_size(remover, short_size, long_size, channels, is_portrait):
    shape = (long_size, short_size) if is_portrait else (short_size, long_size)
    image = np.random.default_rng(long_size).integers(0, 256, shape + channels, np.uint8)
    result = remover.clean(image, Options(region=(0, 0, 1, 1)))
    assert (result.image.shape, result.mask.shape) == (image.shape, shape)
    assert np.array_equal(result.image[~result.mask], image[~result.mask])


@given(st.floats(0, 0.6), st.floats(0, 0.6), st.floats(0.1, 0.4), st.floats(0.1, 0.4))
def test_region_leaves_outside_pixels_unchanged(remover, sample, left, top, width, height):
    mask = remover.clean(sample.marked, Options(region=(left, top, left + width, top + height))).mask
    rows, columns = (indices / size for indices, size in zip(np.nonzero(mask), mask.shape, strict=True))
    assert ((rows >= top - 1e-6) & (rows < top + height) & (columns >= left - 1e-6) & (columns < left + width)).all()


def test_region_removes_part_of_mark_inside_it(remover, sample):
    full_result = np.asarray(remover.clean(sample.marked).image)
    half_result = np.asarray(remover.clean(sample.marked, Options(region=(0, 0, 1, 0.5))).image)
    assert np.array_equal(half_result[:405], full_result[:405])
    assert np.array_equal(half_result[406:], np.asarray(sample.marked)[406:])


def test_region_and_also_remove_small_undetected_mark(remover):
    clean = pages.create_page(200)
    mark_mask = Image.new("L", clean.size)
    mark_mask.paste(pages.create_seal_mask((340, 340), (0.5, 0.5)), (700, 1500))
    marked = pages.multiply_mark(clean, mark_mask)
    box = tuple(np.divide(mark_mask.getbbox(), clean.size * 2) + np.array([-1, -1, 1, 1]) / 200)
    for options in (Options(region=box), Options(also=[(1, box)])):
        assert pages.compute_fraction_removed(marked, remover.clean(marked, options).image, clean) > 0.5


def test_clean_preserves_text_sharpness_on_large_page(remover):
    clean = pages.create_page(300)
    marked = pages.blend_mark(clean, pages.create_diagonal_mask(clean.size))
    result = remover.clean(marked)
    assert pages.compute_fraction_removed(marked, result.image, clean) > 0.7
    sharpness = [
        np.square(np.diff(np.asarray(image.convert("L"), np.float32)))[result.mask[:, 1:]].mean()
        for image in (result.image, clean)
    ]
    assert sharpness[0] > 0.7 * sharpness[1]  # The ratio in the marked input is 0.39.


def test_remover_is_thread_safe(sample):
    remover, images = fewrnet.Remover(), [sample.marked, sample.marked.convert("L"), sample.clean] * 2
    with ThreadPoolExecutor(6) as executor:
        concurrent_outputs = [result.image.tobytes() for result in executor.map(remover.clean, images)]
    assert concurrent_outputs == [remover.clean(image).image.tobytes() for image in images]


class TestMarkSelection:
    @pytest.fixture
    def input_path(self, tmp_path, sample):
        pages.multiply_mark(sample.marked, pages.create_seal_mask(sample.marked.size)).save(tmp_path / "page.png")
        return tmp_path / "page.png"

    def test_inspect_lists_both_marks_and_writes_nothing(self, input_path):
        assert [(mark.kind, mark.page, mark.method) for mark in fewrnet.inspect(input_path)] == [
            ("watermark", 1, "network"),
            ("stamp", 1, "network"),
        ]
        assert list(input_path.parent.iterdir()) == [input_path]

    def test_kind_keep_and_only_write_same_output(self, input_path, sample):
        watermark, stamp = fewrnet.inspect(input_path)
        output_hashes = set()
        for options in (Options(kind="stamp"), Options(keep=[watermark.id]), Options(only=stamp.id)):
            report = fewrnet.remove(input_path, options=options, overwrite=True)
            assert (report.marks, report.left) == ([stamp], [watermark])
            output_hashes.add(report.output_sha256)
        assert len(output_hashes) == 1
        assert pages.compute_fraction_removed(Image.open(input_path), Image.open(report.output), sample.marked) > 0.6

    def test_remove_rejects_id_from_another_file(self, input_path):
        other_path = input_path.with_name("other_path.png")
        Image.open(input_path).save(other_path, compress_level=1)
        with pytest.raises(errors.UsageError, match="no mark has the ID"):
            fewrnet.remove(other_path, options=Options(keep=[fewrnet.inspect(input_path)[0].id]))
        assert sorted(input_path.parent.iterdir()) == [other_path, input_path]

    def test_text_option_selects_no_pixel_mark(self, input_path):
        with pytest.raises(errors.UsageError, match="text 'DRAFT' matches no mark"):
            fewrnet.remove(input_path, options=Options(text="DRAFT"))


def test_clean_flags_opaque_mark_and_generates_no_text(remover, sample):
    mark_mask = pages.create_diagonal_mask(sample.clean.size)
    result = remover.clean(pages.blend_mark(sample.clean, mark_mask, (220, 20, 20), 1))
    assert [mark.content_may_be_missing for mark in result.marks] == [True]
    covered_background = (np.asarray(mark_mask) == 255) & (np.asarray(sample.clean.convert("L")) == 255)
    assert (np.asarray(result.image.convert("L"))[covered_background] < 128).mean() < 0.01


def test_remove_rejects_any_path_to_input_as_output(tmp_path, sample):
    input_path = tmp_path / "page.png"
    sample.marked.save(input_path)
    content = input_path.read_bytes()
    (tmp_path / "soft.png").symlink_to(input_path)
    (tmp_path / "hard.png").hardlink_to(input_path)
    for output in (input_path, tmp_path, tmp_path / "soft.png", tmp_path / "hard.png"):
        with pytest.raises(errors.OutputError, match="never replaced"):
            fewrnet.remove(input_path, output, overwrite=True)
    assert input_path.read_bytes() == content


def test_output_inherits_restrictive_permissions(tmp_path, sample):
    sample.marked.save(tmp_path / "page.png")
    (tmp_path / "page.png").chmod(0o600)
    assert fewrnet.remove(tmp_path / "page.png").output.stat().st_mode & 0o777 == 0o600


def test_clean_rejects_unknown_mark_id(remover, sample):
    with pytest.raises(fewrnet.FewrnetError, match=r"^no mark has the ID typo"):
        remover.clean(sample.marked, fewrnet.Options(keep=["typo"]))


def test_version_matches_package_metadata():
    assert fewrnet.__version__ == version("fewrnet")

import numpy as np
import pages
import pytest
from PIL import Image, ImageDraw, ImageSequence

from fewrnet import Options
from fewrnet.imageops import create_box_mask


def get_box(mask, padding=0.005):
    return tuple(np.clip(np.divide(mask.getbbox(), mask.size * 2) + padding * np.array([-1, -1, 1, 1]), 0, 1))


def write_tiff(path, images):
    images[0].save(path, save_all=True, append_images=images[1:])
    return path


def read_tiff(path):
    with Image.open(path) as file:
        return [np.asarray(page) for page in ImageSequence.Iterator(file)]


def create_footer_pages(position, has_page_number=False):
    clean_pages, marked_pages = [pages.create_page(60, seed) for seed in range(4)], []
    for number, page in enumerate(clean_pages, 1):
        width, height = page.size
        if has_page_number:
            ImageDraw.Draw(page).text((40, position * height), str(number), "black", pages.load_font(11))
        marked_pages.append(page.copy())
        ImageDraw.Draw(marked_pages[-1]).text(
            (0.7 * width, position * height), "Scanned with App", "black", pages.load_font(11)
        )
    return clean_pages, marked_pages


def test_region_and_also_remove_seal_that_fills_image(remover):
    page = pages.create_page(150)
    coverage = pages.create_seal_mask(page.size, (0.5, 0.6))
    marked, clean = (image.crop(coverage.getbbox()) for image in (pages.multiply_mark(page, coverage), page))
    by_region, by_also = (
        remover.clean(marked, options) for options in (Options(region=(0, 0, 1, 1)), Options(also=["1-:0,0,1,1"]))
    )
    assert (by_region.image.tobytes(), by_region.marks) == (by_also.image.tobytes(), by_also.marks)
    assert pages.compute_fraction_removed(marked, by_region.image, clean) > 0.75


def test_region_removes_seal_from_600_dpi_scan_and_changes_nothing_outside(remover):
    page = pages.create_page(600)
    coverage = pages.create_seal_mask(page.size, (0.5, 0.6))
    marked, box = pages.multiply_mark(page, coverage), get_box(coverage)
    result = remover.clean(marked, Options(region=box))
    crops = (image.crop(coverage.getbbox()) for image in (marked, result.image, page))
    assert pages.compute_fraction_removed(*crops) > 0.9
    assert not result.mask[~create_box_mask(box, result.mask.shape)].any()


@pytest.mark.parametrize("box", [(0.1, 0.15, 0.5, 0.3), (0, 0, 1, 1), (0.05, 0.4, 0.95, 0.65)])
def test_region_around_content_changes_nothing_and_adds_note(remover, sample, tmp_path, box):
    sample.clean.save(tmp_path / "page.png")
    report = remover.remove(tmp_path / "page.png", options=Options(region=box))
    assert (report.status, report.marks) == ("unchanged", [])
    assert "--erase" in report.notes[0]


@pytest.mark.parametrize("stamp_color", [(20, 20, 20), (220, 40, 40)])
def test_region_keeps_signature_over_stamp_of_another_color(remover, stamp_color):
    page, signature = pages.create_page(100), Image.new("L", pages.create_page(100).size)
    draw = ImageDraw.Draw(page)
    draw.rectangle((430, 930, 760, 1100), "white")
    draw.multiline_text((500, 965), "ACME LIMITED\n12 Harbour Road\nReg. 4471902", stamp_color, pages.load_font(24))
    ImageDraw.Draw(signature).line([(500 + 20 * step, 965 + 80 * (step % 2)) for step in range(10)], 255, 2)
    marked = pages.multiply_mark(page, signature, (20, 50, 190))
    result = remover.clean(marked, Options(region=get_box(signature, 0.01)))
    assert (np.asarray(result.image.convert("L"))[np.asarray(signature) > 0] < 170).mean() > 0.9


def test_also_does_not_remove_kept_mark(remover, sample):
    (mark,) = remover.clean(sample.marked).marks
    result = remover.clean(sample.marked, Options(keep=[mark.group], also=[(1, (0.3, 0.35, 0.7, 0.65))]))
    assert not result.mask.any()


def test_protect_overrides_detection_and_erase(remover, sample):
    box = 0.3, 0.4, 0.6, 0.55
    result = remover.clean(sample.marked, Options(protect=[("1-", box)], erase=[(1, (0.5, 0.3, 0.9, 0.5))]))
    assert not result.mask[create_box_mask(box, result.mask.shape)].any()
    assert [(mark.method, mark.content_may_be_missing) for mark in result.marks] == [
        ("network", False),
        ("erase", True),
    ]


@pytest.mark.parametrize("subsampling", [0, 2])
def test_protect_holds_in_jpeg(remover, sample, tmp_path, subsampling):
    sample.marked.save(tmp_path / "page.jpg", quality=80, subsampling=subsampling)
    box = 0.33, 0.41, 0.61, 0.56
    report = remover.remove(tmp_path / "page.jpg", options=Options(protect=[(1, box)]))
    before, after = (np.asarray(Image.open(path)) for path in (report.input, report.output))
    inside = create_box_mask(box, before.shape)
    assert np.array_equal(before[inside], after[inside])
    assert not np.array_equal(before, after)


def test_erase_on_blank_paper_reports_no_mark(remover, sample):
    assert remover.clean(sample.clean, Options(erase=[(1, (0, 0, 0.05, 0.02))])).marks == []


def test_color_replaces_detection(remover, sample):
    coverage = pages.create_seal_mask(sample.marked.size)
    marked = pages.multiply_mark(sample.marked, coverage)
    result = remover.clean(marked, Options(color="#e12d32", region=get_box(coverage)))
    assert [mark.method for mark in result.marks + result.left] == ["color"]
    assert pages.compute_fraction_removed(marked, result.image, sample.marked) > 0.7


@pytest.mark.parametrize("options", [Options(min_confidence=1), Options(method="object,solved")])
def test_option_lists_and_leaves_network_mark(remover, sample, options):
    result = remover.clean(sample.marked, options)
    assert (len(result.left), result.marks, result.mask.any()) == (1, [], False)


def test_group_id_selects_mark_on_pages_after_its_first(remover, tmp_path):
    images = []
    for seed in range(3):
        page = pages.create_page(70, seed)
        images.append(pages.multiply_mark(page, pages.create_seal_mask(page.size, (0.7 + seed / 100, 0.8))))
    path = write_tiff(tmp_path / "pages.tif", images)
    (group,) = {mark.group for mark in remover.inspect(path)}
    report = remover.remove(path, options=Options(keep=[group], pages="2-"))
    assert (report.marks, [(mark.page, mark.group) for mark in report.left]) == ([], [(2, group), (3, group)])


def test_repeated_footer_is_doubtful_banner_that_kind_removes(remover, tmp_path):
    clean_pages, marked_pages = create_footer_pages(0.97)
    path = write_tiff(tmp_path / "pages.tif", marked_pages)
    marks = remover.inspect(path)
    assert [(mark.page, mark.kind, mark.doubtful) for mark in marks] == [
        (page, "banner", True) for page in (1, 2, 3, 4)
    ]
    assert len({mark.group for mark in marks}) == 1
    report = remover.remove(path, options=Options(kind="banner"))
    assert all(map(np.array_equal, read_tiff(report.output), clean_pages, strict=True))


@pytest.mark.parametrize(("position", "has_page_number"), [(0.97, True), (0.935, False)])
def test_running_footer_is_not_banner(remover, tmp_path, position, has_page_number):
    assert remover.inspect(write_tiff(tmp_path / "pages.tif", create_footer_pages(position, has_page_number)[1])) == []

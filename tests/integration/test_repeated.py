import json
import random
from dataclasses import replace

import numpy as np
import pages
import pdfs
import pikepdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageSequence

import fewrnet
from fewrnet.removal.multiview import page_group
from fewrnet.removal.multiview.page_group import MAX_GROUP_SIZE, get_group_range

CLEAN = [pages.create_page(80, seed) for seed in range(8)]
SIZE = CLEAN[0].size
MARK = pages.create_diagonal_mask(SIZE)


def add_blue_mark(page, coverage=MARK):
    return pages.blend_mark(page, coverage, (60, 90, 200), 0.55)


def remove_from_tiff(tmp_path, marked_pages, **options):
    marked_pages[0].save(tmp_path / "book.tif", save_all=True, append_images=marked_pages[1:])
    report = fewrnet.remove(tmp_path / "book.tif", options=fewrnet.Options(overwrite=True, **options))
    return report, [page.copy() for page in ImageSequence.Iterator(Image.open(report.output))]


def compute_fractions_removed(before, after, target):
    return [pages.compute_fraction_removed(*three) for three in zip(before, after, target, strict=True)]


@pytest.mark.parametrize(
    "add_mark",
    [
        add_blue_mark,
        lambda page: pages.multiply_mark(page, MARK, (255, 150, 120)),
        lambda page: pages.blend_mark(page, pages.create_tiled_mask(SIZE)),
    ],
    ids=["over", "multiplied", "tiled"],
)
def test_template_is_as_accurate_as_network_on_every_page(tmp_path, remover, add_mark):
    marked_pages = list(map(add_mark, CLEAN))
    report, after = remove_from_tiff(tmp_path, marked_pages)
    assert [mark.method for mark in report.marks] == ["solved"] * 8
    solved, alone = (
        compute_fractions_removed(marked_pages, result, CLEAN)
        for result in (after, [remover.clean(page).image for page in marked_pages])
    )
    assert np.mean(solved) > 0.8
    assert all(
        solved_fraction > network_fraction - 0.02
        for solved_fraction, network_fraction in zip(solved, alone, strict=True)
    )


def test_template_from_four_pages_contains_no_text(tmp_path):
    marked_pages = list(map(add_blue_mark, CLEAN[:4]))
    report, after = remove_from_tiff(tmp_path, marked_pages)
    assert [mark.method for mark in report.marks] == ["solved"] * 4
    assert min(compute_fractions_removed(marked_pages, after, CLEAN[:4])) > 0.95


def test_repeated_content_under_mark_is_kept(tmp_path):
    ruled = [page.copy() for page in CLEAN]
    for page in ruled:
        ImageDraw.Draw(page).rectangle((200, 300, 460, 640), outline="black", width=2)
    _, after = remove_from_tiff(tmp_path, list(map(add_blue_mark, ruled)))
    assert all((np.asarray(page.convert("L"))[300:640, 200] < 90).mean() > 0.97 for page in after)


def test_unmarked_page_and_second_mark_in_one_group(tmp_path):
    other = pages.create_diagonal_mask(SIZE, "SAMPLE")
    marked_pages = [*map(add_blue_mark, CLEAN[:4]), CLEAN[4], *(add_blue_mark(page, other) for page in CLEAN[4:])]
    report, after = remove_from_tiff(tmp_path, marked_pages)
    assert after.pop(4).tobytes() == marked_pages.pop(4).tobytes()
    assert [mark.page for mark in report.marks] == [1, 2, 3, 4, 6, 7, 8, 9]
    assert min(compute_fractions_removed(marked_pages, after, CLEAN)) > 0.7


def test_pages_with_different_marks_use_network(tmp_path, remover):
    words = "DRAFT", "SAMPLE", "PROOF", "COPIED"
    marked_pages = [
        add_blue_mark(page, pages.create_diagonal_mask(SIZE, word)) for page, word in zip(CLEAN, words, strict=False)
    ]
    report, after = remove_from_tiff(tmp_path, marked_pages)
    assert {mark.method for mark in report.marks} == {"network"}
    assert [page.tobytes() for page in after] == [remover.clean(page).image.tobytes() for page in marked_pages]


def test_shifted_scans_are_registered(tmp_path):
    def simulate_shifted_scan(page, seed):
        rng = random.Random(seed)
        rotated = page.rotate(
            rng.uniform(-0.4, 0.4),
            Image.Resampling.BICUBIC,
            translate=(rng.uniform(-5, 5), rng.uniform(-5, 5)),
            fillcolor="white",
        )
        return pages.simulate_scan(rotated, seed)

    marked_pages, target = (
        [simulate_shifted_scan(add_mark(page), seed) for seed, page in enumerate(CLEAN)]
        for add_mark in (add_blue_mark, Image.Image.copy)
    )
    report, after = remove_from_tiff(tmp_path, marked_pages)
    assert sum(mark.method == "solved" for mark in report.marks) >= 6
    assert min(compute_fractions_removed(marked_pages, after, target)) > 0.8


def test_stamp_on_one_page_uses_network_with_any_page_selection(tmp_path):
    marked_pages = list(map(add_blue_mark, CLEAN[:5]))
    marked_pages[2] = pages.multiply_mark(marked_pages[2], pages.create_seal_mask(SIZE))
    whole, after = remove_from_tiff(tmp_path, marked_pages)
    own = [mark for mark in whole.marks if mark.page == 3]
    assert [(mark.kind, mark.method) for mark in own] == [("watermark", "solved"), ("stamp", "network")]
    part, again = remove_from_tiff(tmp_path, marked_pages, pages="3")
    assert (part.marks, again[2].tobytes(), again[0].tobytes()) == (own, after[2].tobytes(), marked_pages[0].tobytes())


def test_scanned_pdf_uses_template(tmp_path):
    with pikepdf.new() as pdf:
        for page in CLEAN[:4]:
            pdfs.add_page(
                pdf,
                b"595 0 0 842 0 0 cm /I Do",
                XObject=pikepdf.Dictionary(I=pdfs.create_image(pdf, add_blue_mark(page), "JPEG")),
            )
        pdf.save(tmp_path / "a.pdf")
    assert [mark.method for mark in fewrnet.remove(tmp_path / "a.pdf").marks] == ["solved"] * 4


def test_same_mark_option_solves_directory(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    for number, page in enumerate(CLEAN[:5]):
        add_blue_mark(page).save(tmp_path / f"in/{number}.png")
    (tmp_path / "in/broken.png").touch()
    results = []
    for jobs in (1, 2):
        lines = map(
            json.loads,
            run_cli("remove", "in", "-o", jobs, "--same-mark", "--json", "--jobs", jobs, code=5).stdout.splitlines(),
        )
        results.append(
            {line["input"]: (line["output_sha256"], line["marks"][0]["method"]) for line in lines if line["marks"]}
        )
    assert results[0] == results[1]
    assert [method for _, method in results[0].values()] == ["solved"] * 5


@given(st.integers(3, 500))
def test_groups_partition_pages(count):
    groups = [get_group_range(index, count) for index in range(count)]
    assert all(index in group and 3 <= len(group) <= MAX_GROUP_SIZE for index, group in enumerate(groups))
    assert sum(map(len, set(groups))) == count


def test_detector_runs_once_per_page_and_result_ignores_page_selection(tmp_path, monkeypatch):
    coverage = pages.create_diagonal_mask(pages.create_page(70).size)
    first, *rest = (pages.blend_mark(pages.create_page(70, seed), coverage) for seed in range(5))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    results, detect_marks = [], page_group.detect_marks

    def detect_except_last_page(model, pixels):
        results.append(detect_marks(model, pixels))
        return replace(results[-1], detections=[]) if np.array_equal(pixels, rest[-1]) else results[-1]

    monkeypatch.setattr(page_group, "detect_marks", detect_except_last_page)
    marks = fewrnet.inspect(tmp_path / "a.tif")
    assert len(results) == 5 and [mark.method for mark in marks] == ["solved"] * 5
    assert fewrnet.inspect(tmp_path / "a.tif", fewrnet.Options(pages="5")) == marks[-1:]

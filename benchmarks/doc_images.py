"""Regenerate the images in docs/ with the shipped model. This requires Chromium and the development dependencies."""

import shutil
from pathlib import Path

import numpy as np
import pages
from measurement import run_server
from playwright.sync_api import sync_playwright

import fewrnet
from fewrnet.previews import create_comparison

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
VIEWPORT = {"width": 1200, "height": 800}


def write_known_miss():
    """Write a crop of a page on which the model leaves part of the mark."""
    page = pages.create_page(120, seed=5)
    marked = np.asarray(pages.blend_mark(page, pages.create_diagonal_mask(page.size), opacity=0.35))
    crop = np.s_[440:900, 200:800]
    comparison = create_comparison(marked[crop], fewrnet.Remover().clean(marked).image[crop])
    comparison.save(DOCS_DIRECTORY / "known-miss.png", optimize=True)


def write_sample():
    """Write a page with a watermark and a seal, and its comparison with the cleaned page."""
    page = pages.create_page(120, seed=3)
    marked = pages.blend_mark(page, pages.create_diagonal_mask(page.size), opacity=0.35)
    marked = pages.multiply_mark(marked, pages.create_seal_mask(page.size, (0.73, 0.64)))
    marked.save(DOCS_DIRECTORY / "sample.png", dpi=(120, 120), optimize=True)
    comparison = create_comparison(np.asarray(marked), np.asarray(fewrnet.Remover().clean(marked).image))
    comparison.reduce(2).save(DOCS_DIRECTORY / "before-after.png", optimize=True)


def write_review_screenshot():
    """Write a screenshot of the review page with the sample open."""
    with run_server() as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(viewport=VIEWPORT)
        page.goto(url)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose files").click()
        chooser.value.set_files(DOCS_DIRECTORY / "sample.png")
        page.wait_for_selector(".sheet[aria-busy=false]", timeout=120_000)
        page.wait_for_selector(".card:last-child img")
        page.screenshot(path=DOCS_DIRECTORY / "review.png")


if __name__ == "__main__":
    write_known_miss()
    write_sample()
    write_review_screenshot()

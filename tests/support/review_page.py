"""Helpers that operate the review page as a person does."""

import io
import re

import numpy as np
import pdfs
from PIL import Image
from playwright.sync_api import expect

BUTTON_PRESS_MS = 300  # Longer than the polling interval, so that a redraw happens during each click.
DOUBTFUL_TEXT = b"BT /Mark 60 Tf .6 g 130 420 Td (Annual plan) Tj ET"

expect.set_options(timeout=60_000)


def write_marked_pdf(path, page_count=1):
    return pdfs.write_pdf(path, *(pdfs.create_body(seed) + pdfs.SLANTED for seed in range(page_count)))


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=isinstance(name, str))


def find_switch(page, name):
    return page.get_by_role("checkbox", name=re.compile(f"^{name}"))


def add_files(page, *files):
    with page.expect_file_chooser() as chooser:
        find_button(page, re.compile("Choose files|Add files")).click()
    chooser.value.set_files(list(files))


def expect_summary(page, text):
    expect(page.locator(".panel h2")).to_have_text(text)


def wait_for_sheet(page):
    """Return the page on screen, once it shows the result of the latest choices."""
    expect(sheet := page.locator(".sheet")).to_have_attribute("aria-busy", "false")
    return sheet


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_slowly(page, locator):
    """Click without Playwright's retries, which would hide a lost click."""
    page.mouse.click(*get_center(locator), delay=BUTTON_PRESS_MS)


def to_client_point(page, x, y):
    box = page.locator(".sheet").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def draw_box(page, tool, box):
    wait_for_sheet(page)
    find_button(page, tool).click()
    page.mouse.move(*to_client_point(page, *box[:2]))
    page.mouse.down()
    page.mouse.move(*to_client_point(page, *box[2:]), steps=3)
    page.mouse.up()


def swipe(page, *paths):
    """Move one finger along each (start, end) pair of `paths`, all at the same time."""
    session = page.context.new_cdp_session(page)
    for step, positions in enumerate(np.linspace([start for start, _ in paths], [end for _, end in paths], 7)):
        points = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(positions.tolist())]
        session.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
        page.wait_for_timeout(30)
    page.wait_for_timeout(150)  # The fingers rest, so that there is no fling.
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def capture_sheet(page):
    return np.asarray(Image.open(io.BytesIO(wait_for_sheet(page).screenshot())).convert("RGB"))


def download_file(page, label="Download"):
    with page.expect_download() as download:
        find_button(page, label).click()
    return download.value.path().read_bytes()


def get_command(page):
    expect(command := page.locator("details code")).to_contain_text("fewrnet remove")
    return command.text_content()

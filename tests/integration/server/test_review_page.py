import io
import re
import zipfile

import numpy as np
import office_files
import pages
import pdfs
import pikepdf
import pytest
from PIL import Image
from playwright.sync_api import expect
from review_page import (
    DOUBTFUL_TEXT,
    add_files,
    capture_sheet,
    click_slowly,
    download_file,
    draw_box,
    expect_summary,
    find_button,
    find_switch,
    get_center,
    get_command,
    swipe,
    to_client_point,
    wait_for_sheet,
    write_marked_pdf,
)
from servers import MARKUP_NAME, run_shown_command

SEAL_BOX = 0.56, 0.68, 0.88, 0.92
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}


def count_seal_pixels(screenshot):
    """Count the bright red pixels in the bottom third, where the page itself has none."""
    pixels = screenshot[2 * len(screenshot) // 3 :].astype(int)
    red, green, blue = np.moveaxis(pixels, 2, 0)
    return ((red > 200) & (red - green > 90) & (np.abs(green - blue) < 25)).sum()


def get_document_url(page):
    return "/api/documents/" + page.evaluate("JSON.parse(localStorage.getItem(localStorage.key(0))).id")


def test_views_show_before_after_and_changed_pixels(page, scan):
    add_files(page, scan)
    expect_summary(page, "2 marks removed")
    counts = {}
    for view in ("Before", "After"):
        find_button(page, view).click()
        counts[view] = count_seal_pixels(capture_sheet(page))
    assert counts["After"] < 0.02 * counts["Before"]
    find_button(page, "Compare").click()
    for x, has_seal in ((0.98, True), (0.02, False)):
        page.mouse.move(*get_center(page.get_by_role("slider")))
        page.mouse.down()
        page.mouse.move(*to_client_point(page, x, 0.9), steps=3)
        page.mouse.up()
        assert (count_seal_pixels(capture_sheet(page)) > 0.5 * counts["Before"]) == has_seal
    find_button(page, "Changes").click()
    is_highlighted = np.abs(capture_sheet(page).astype(int) - (230, 0, 126)).max(2) < 20
    assert is_highlighted.sum() > counts["Before"] and not is_highlighted[:60].any()


def test_reload_and_back_keep_files_and_choices(page, scan, tmp_path):
    add_files(page, scan, write_marked_pdf(tmp_path / "b.pdf"))
    find_switch(page, "Remove stamp").uncheck()
    page.reload()
    expect_summary(page, "1 mark removed, 1 kept")
    page.goto("about:blank")
    page.go_back()
    expect(find_switch(page, "Remove stamp")).not_to_be_checked()
    find_button(page, "b.pdf").click()
    expect_summary(page, "1 mark removed")
    page.go_back()
    expect_summary(page, "1 mark removed, 1 kept")


def test_boxes_report_their_own_outcome_and_match_command(page, run_cli, scan, tmp_path):
    add_files(page, scan)
    edits = page.get_by_role("list", name="Your edits")
    draw_box(page, "Remove", SEAL_BOX)
    expect(edits).to_contain_text("is already removed")
    find_button(page, "Undo").click()
    draw_box(page, "Remove", (0.01, 0.01, 0.08, 0.3))
    expect(edits).to_contain_text("No mark found, so nothing changed")
    expect_summary(page, "2 marks removed")
    draw_box(page, "Erase", (0.05, 0.03, 0.95, 0.125))
    expect(edits).to_contain_text("Erased")
    draw_box(page, "Protect", SEAL_BOX)
    expect(page.locator(".cards").first).to_contain_text("Protected")
    content = download_file(page)
    assert content == run_shown_command(run_cli, tmp_path, get_command(page))
    before, after = np.asarray(Image.open(scan)), np.asarray(Image.open(io.BytesIO(content)))
    assert after[35:95].min() > 240 and np.array_equal(after[560:740, 325:500], before[560:740, 325:500])


def test_picked_color_is_removed_with_selected_marks(page, sample, tmp_path):
    ink = Image.new("L", sample.marked.size)
    ink.paste(255, (10, 300, 22, 500))
    pages.multiply_mark(sample.marked, ink, (20, 170, 60)).save(tmp_path / "green.png")
    add_files(page, tmp_path / "green.png")
    wait_for_sheet(page)
    find_button(page, "Pick color").click()
    page.mouse.click(*to_client_point(page, 16 / ink.width, 0.5))
    expect(page.get_by_role("list", name="Your edits")).to_contain_text(re.compile("#37b.5.Removed"))
    expect(find_switch(page, "Remove watermark")).to_be_checked()
    after = np.asarray(Image.open(io.BytesIO(download_file(page))))
    assert after[305:495, 11:21].min() > 230
    assert pages.compute_fraction_removed(sample.marked, after, sample.clean) > 0.6


def test_same_on_all_pages_switches_exactly_one_group(page, run_cli, tmp_path):
    with pikepdf.new() as pdf:
        for seed in range(4):
            mark = pdfs.SLANTED.replace(b"SPECIMEN", b"VOID COPY") if seed == 1 else pdfs.SLANTED
            pdfs.add_page(pdf, pdfs.create_body(seed) + mark)
        pdf.pages[3].MediaBox = [0, 0, 842, 842]  # The same mark, at other fractions of the page.
        pdf.save(tmp_path / "a.pdf")
    add_files(page, tmp_path / "a.pdf")
    find_button(page, "Page 3, 1 mark").click()
    find_switch(page, "Remove on page 3").uncheck()
    expect_summary(page, "3 marks removed, 1 kept")
    find_button(page, "Same on all pages").click()
    expect_summary(page, "1 mark removed, 3 kept")
    expect(page.get_by_role("listitem").filter(has_text="SPECIMEN")).to_contain_text("Kept · pages 1, 3–4")
    draw_box(page, "Erase", (0.05, 0.05, 0.95, 0.15))
    find_switch(page, "On all pages").check()
    assert "--erase=1-:" in (command := get_command(page))
    assert download_file(page) == run_shown_command(run_cli, tmp_path, command)


def test_clicks_and_page_turns_count_during_work(page, tmp_path):
    colors = [[(255 - 20 * file_index, 255 - 20 * index, 250) for index in range(3)] for file_index in range(3)]
    paths = [tmp_path / f"{file_index}.pdf" for file_index in range(3)]
    for path, page_colors in zip(paths, colors, strict=True):
        margins = [b"q %f %f %f rg 0 0 50 842 re f Q " % tuple(np.divide(color, 255)) for color in page_colors]
        pdfs.write_pdf(path, *(margin + pdfs.create_body() + pdfs.SLANTED for margin in margins))
    add_files(page, *paths)
    for path in paths:
        find_button(page, path.name).click()
        wait_for_sheet(page)
    first, *others = (pages.simulate_scan(pages.create_page(100, seed)) for seed in range(4))
    first.save(tmp_path / "slow.tif", save_all=True, append_images=others)
    add_files(page, *[tmp_path / "slow.tif"] * 3)
    # However fast the machine is, the page sees work in progress and keeps polling until the route is removed.
    page.route("**/summaries", lambda route: route.fulfill(body=route.fetch().text().replace('"done"', '"working"')))
    for index in (0, 1, 2, 1, 0, 2):
        click_slowly(page, tab := find_button(page, paths[index].name))
        assert tab.get_attribute("aria-current") == "true"
        was_checked = (switch := find_switch(page, "Remove watermark")).is_checked()
        click_slowly(page, switch)
        assert switch.is_checked() != was_checked
        page.keyboard.press("PageDown")
        page_index = int(page.get_by_label("Page number").input_value()) - 1
        for side in ("before", "after"):  # The first image to appear must be the right one.
            assert tuple(read_corner_pixel(page, side)) == pytest.approx(colors[index][page_index], abs=2)
    page.unroute_all(behavior="ignoreErrors")
    find_button(page, "All files").click()
    expect(page.locator(".file .detail")).to_have_text(["3 marks removed"] * 3 + ["No marks found"] * 3)


def read_corner_pixel(page, side):
    script = """async (image) => {
        const context = new OffscreenCanvas(9, 9).getContext("2d");
        await image.decode();
        context.drawImage(image, 0, 0);
        return [...context.getImageData(8, 8, 1, 1).data].slice(0, 3);
    }"""
    return page.locator(f"img.{side}").evaluate(script)


def test_lost_connection_and_expiry_offer_retry_and_keep_choices(page, client, tmp_path):
    add_files(page, write_marked_pdf(tmp_path / "a.pdf"))
    wait_for_sheet(page)
    page.context.set_offline(True)
    find_switch(page, "Remove watermark").uncheck()
    expect(page.get_by_role("alert")).to_contain_text("fewrnet is not answering")
    expect(find_button(page, "Download")).to_be_disabled()
    find_button(page, "Try again").click()
    page.context.set_offline(False)
    expect_summary(page, "1 mark kept")
    client.delete(get_document_url(page)).raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("no longer on the server")
    expect(find_button(page, "Download")).to_be_disabled()
    find_button(page, "Upload again").click()
    assert download_file(page) == (tmp_path / "a.pdf").read_bytes()
    client.delete(get_document_url(page)).raise_for_status()
    page.reload()
    with page.expect_file_chooser() as chooser:
        find_button(page, "Choose the file again").click()
    chooser.value.set_files(tmp_path / "a.pdf")
    expect_summary(page, "1 mark kept")


def test_doubtful_mark_on_last_page_is_listed_and_shown(page, tmp_path):
    add_files(page, pdfs.write_pdf(tmp_path / "a.pdf", pdfs.create_body(), pdfs.create_body(1), DOUBTFUL_TEXT))
    expect(page.locator(".card")).to_contain_text("Doubtful, so kept · page 3")
    expect(page.get_by_label("Page number")).to_have_value("3")
    find_button(page, "Page 1, 0 marks").click()
    expect(page.locator(".page-rail .attention")).to_have_count(1)
    find_button(page, "page 3").click()
    expect(page.locator(".sheet .outline.highlighted")).to_have_count(1)
    find_switch(page, "Remove watermark").check()
    expect_summary(page, "1 mark removed")


def test_office_file_is_listed_and_downloaded_without_page_images(page, run_cli, tmp_path):
    presentation = office_files.create_pptx()
    for slide in presentation.slides:
        office_files.add_text_box(slide.shapes)
    presentation.save(tmp_path / "a.pptx")
    add_files(page, tmp_path / "a.pptx")
    expect(page.locator(".card")).to_contain_text(office_files.MARK_TEXT)
    expect(page.locator(".stage")).to_contain_text("no preview")
    assert download_file(page) == run_shown_command(run_cli, tmp_path, get_command(page))
    find_switch(page, "Remove watermark").uncheck()
    assert download_file(page) == (tmp_path / "a.pptx").read_bytes()


def test_phone_pans_pinches_draws_and_lists_files(open_page, client, scan, tmp_path):
    page = open_page(client.base_url, **PHONE)
    long_name = "minutes of the harbour council, second quarter, signed and scanned copy.pdf"
    add_files(page, scan, write_marked_pdf(tmp_path / long_name))
    width = wait_for_sheet(page).bounding_box()["width"]
    swipe(page, (get_center(page.get_by_role("slider")), to_client_point(page, 0.7, 0.9)))
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuenow", "70")
    swipe(page, ((150, 350), (90, 350)), ((210, 350), (270, 350)))
    before = wait_for_sheet(page).bounding_box()
    assert before["width"] > 2 * width
    swipe(page, ((220, 420), (100, 300)))
    after = page.locator(".sheet").bounding_box()
    assert after["x"] < before["x"] - 50 and after["y"] < before["y"] - 50
    find_button(page, "Fit").tap()
    find_button(page, "Protect").tap()
    swipe(page, (to_client_point(page, *SEAL_BOX[:2]), to_client_point(page, *SEAL_BOX[2:])))
    expect_summary(page, "1 mark removed, 1 kept")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    find_button(page, "All files").tap()
    for name in ("scan.png", long_name):
        expect(page.get_by_text(name)).to_be_in_viewport(ratio=1)


def test_double_click_closes_one_file_and_can_be_undone(page, client, tmp_path):
    add_files(page, *(write_marked_pdf(tmp_path / f"{name}.pdf") for name in "abc"))
    wait_for_sheet(page)
    page.mouse.dblclick(*get_center(find_button(page, "Close and delete")), delay=60)
    expect(page.locator(".tabs button")).to_have_text(["b.pdf", "c.pdf"])
    page.get_by_role("status").get_by_role("button", name="Undo").click()
    expect(page.locator(".tabs button")).to_have_text(["a.pdf", "b.pdf", "c.pdf"])
    find_button(page, "All files").click()
    expect(page.locator(".file .detail")).to_have_text(["1 mark removed"] * 3)
    page.wait_for_timeout(700)
    with page.expect_response(lambda response: response.request.method == "DELETE") as deletion:
        find_button(page, "Close and delete b.pdf").click()
    assert client.get(deletion.value.url).status_code == 404
    assert zipfile.ZipFile(io.BytesIO(download_file(page, "Download all"))).namelist() == ["a.clean.pdf", "c.clean.pdf"]


def test_owner_password_is_requested_and_stays_with_its_file(page, tmp_path):
    encryption = pikepdf.Encryption(owner="key", user="", allow=pikepdf.Permissions(modify_other=False))
    with pikepdf.open(write_marked_pdf(tmp_path / "plain.pdf")) as pdf:
        pdf.save(tmp_path / "a.pdf", encryption=encryption)
        pdf.save(tmp_path / "b.pdf", encryption=encryption)
    add_files(page, tmp_path / "a.pdf", tmp_path / "b.pdf")
    expect(page.get_by_role("alert")).to_contain_text("Enter the owner’s password to remove them.")
    (field := page.get_by_label("Owner’s password")).fill("ke")
    find_button(page, "b.pdf").click()
    expect(field).to_have_value("")
    field.press_sequentially("guess\n")
    expect(page.get_by_role("alert")).to_contain_text("That password is not right")
    field.press_sequentially("key\n")
    expect_summary(page, "1 mark removed")
    page.reload()
    find_switch(page, "Remove watermark").uncheck()
    expect_summary(page, "1 mark kept")
    assert '"key":"key"' not in (storage := page.evaluate("JSON.stringify(localStorage)")) and "password" not in storage


def test_keyboard_reviews_encrypted_pdf_with_markup_in_names(page, tmp_path):
    mark_content = pdfs.SLANTED.replace(b"SPECIMEN", b"<b>DRAFT</b>").replace(b"90 Tf", b"60 Tf")
    with pikepdf.open(pdfs.write_pdf(tmp_path / "plain.pdf", *[pdfs.create_body() + mark_content] * 2)) as pdf:
        pdf.save(buffer := io.BytesIO(), encryption=pikepdf.Encryption(owner="key", user="key"))
    add_files(page, {"name": MARKUP_NAME, "mimeType": "application/pdf", "buffer": buffer.getvalue()})
    page.get_by_label("Password", exact=True).press_sequentially("key\n")
    expect(page.locator(".card")).to_contain_text("<b>DRAFT</b>")
    assert (page.locator(".tabs img, .card b").count(), page.evaluate("window.hit")) == (0, None)
    (switch := find_switch(page, "Remove watermark")).press("Space")
    expect_summary(page, "2 marks kept")
    expect(switch).to_be_focused()
    page.keyboard.press("Control+z")
    expect_summary(page, "2 marks removed")
    page.keyboard.press("PageDown")
    width = wait_for_sheet(page).bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator(".sheet").bounding_box()["width"] == pytest.approx(1.5 * width, rel=0.03)
    for key in ("r", "ArrowRight", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("details code")).to_contain_text("--also=2:0.37,0.4,0.67,0.62")

import json
import shutil
from contextlib import contextmanager

import httpx
import pages
import pdfs
import pytest
from playwright.sync_api import expect
from review_page import DOUBTFUL_TEXT, expect_summary, find_button, find_switch, get_command, write_marked_pdf
from servers import run_server, run_shown_command

from fewrnet.batch.journal import JOURNAL_FILE_NAME
from fewrnet.errors import DamagedError


@pytest.fixture
def batch(tmp_path, run_cli):
    """The output directory of a finished batch."""
    (tmp_path / "in/sub").mkdir(parents=True)
    write_marked_pdf(tmp_path / "in/a.pdf")
    (tmp_path / "in/broken.pdf").write_bytes(b"%PDF-1.7 and nothing else")
    (tmp_path / "in/notes.txt").write_text("skipped")
    pdfs.write_pdf(tmp_path / "in/sub/doubtful.pdf", pdfs.create_body(), DOUBTFUL_TEXT)
    run_cli("remove", "in", "-o", "out", "--jobs", 1, code=DamagedError.exit_code)
    return tmp_path / "out"


@contextmanager
def connect_to_batch(temp_directory, batch_directory):
    """Yield a client of a new server, and the URL of each of the batch's files by name."""
    with run_server(temp_directory, batch_directory) as url:
        base_url, token = url.split("?token=")
        with httpx.Client(base_url=base_url, timeout=120, trust_env=False) as client:
            assert client.get("/api/batch").status_code == 401
            client.headers["Authorization"] = f"Bearer {token}"
            files = client.get("/api/batch").json()["files"]
            yield client, {file["name"]: f"/api/documents/{file['id']}" for file in files}


def test_choices_reach_output_and_survive_rerun(batch, open_page, run_cli, tmp_path):
    output_path = batch / "sub/doubtful.pdf"
    with run_server(tmp_path, batch) as url:
        page = open_page(url)
        expect(page.locator(".file strong")).to_have_text(["sub/doubtful.pdf", "broken.pdf", "a.pdf"])
        page.keyboard.press("n")
        find_switch(page, "Remove watermark").check()
        expect_summary(page, "1 mark removed")
        reviewed = output_path.read_bytes()
        assert reviewed != (tmp_path / "in/sub/doubtful.pdf").read_bytes()
        assert reviewed == run_shown_command(run_cli, tmp_path, get_command(page))
        page.keyboard.press("n")
        expect(page.get_by_role("alert")).to_contain_text("This file was not cleaned")
        page.keyboard.press("n")
        expect(find_button(page, "Looks right A")).to_be_enabled()
        page.keyboard.press("a")
        expect(page.locator(".tag.checked")).to_have_count(2)
        page.reload()
        expect(page.locator(".file strong")).to_have_text(["broken.pdf", "a.pdf", "sub/doubtful.pdf"])
    for should_delete in (False, True):
        if should_delete:
            output_path.unlink()
        run_cli("remove", "in", "-o", "out", "--jobs", 1, "--overwrite", code=DamagedError.exit_code)
        assert output_path.read_bytes() == reviewed


def test_review_never_destroys_other_changes(batch, tmp_path):
    with connect_to_batch(tmp_path, batch) as (client, urls):
        assert client.delete(urls["a.pdf"]).status_code == 409
        (batch / "a.pdf").write_bytes(b"annotated by hand")
        assert "was changed after" in client.put(f"{urls['a.pdf']}/choices?wait=1", json={}).json()["error"]
        assert (batch / "a.pdf").read_bytes() == b"annotated by hand"
        write_marked_pdf(tmp_path / "in/sub/doubtful.pdf")
        assert "input has changed" in client.put(f"{urls['sub/doubtful.pdf']}/choices?wait=1", json={}).json()["error"]
        write_marked_pdf(tmp_path / "in/broken.pdf")
        assert client.put(f"{urls['broken.pdf']}/choices?wait=1", json={}).json()["removed_count"] == 1
    assert sorted(path.name for path in batch.rglob("*.*")) == [
        "a.pdf",
        "broken.pdf",
        "doubtful.pdf",
        JOURNAL_FILE_NAME,
    ]


def test_batch_options_apply_to_review(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(4):
        image = pages.create_page(60, seed)
        pages.blend_mark(image, pages.create_diagonal_mask(image.size)).save(tmp_path / f"in/{seed}.png")
    run_cli("remove", "in", "-o", "out", "--same-mark", "--compare", "--jobs", 1)
    cleaned, comparison = ((tmp_path / "out" / name).read_bytes() for name in ("1.png", "1.png.compare.png"))
    with connect_to_batch(tmp_path, tmp_path / "out") as (client, urls):
        [mark] = client.get(urls["1.png"]).json()["marks"]
        assert mark["method"] == "solved"
        assert client.put(f"{urls['1.png']}/choices?wait=1", json={"keep": [mark["id"]]}).json()["kept_count"] == 1
        assert (tmp_path / "out/1.png.compare.png").read_bytes() != comparison
        client.put(f"{urls['1.png']}/choices?wait=1", json={})
    assert (tmp_path / "out/1.png").read_bytes() == cleaned


def test_large_old_journal_is_listed_in_pages(batch, open_page, tmp_path):
    record = next(item for item in map(json.loads, (batch / JOURNAL_FILE_NAME).open()) if item["marks"])
    del record["relative_input"]  # As in journals before version 0.6.
    lines = (json.dumps(record | {"output": f"{index:05}.pdf"}) + "\n" for index in range(10_000))
    (batch / JOURNAL_FILE_NAME).write_text("".join(lines))
    shutil.copy(batch / "a.pdf", batch / "09876.pdf")
    with run_server(tmp_path, batch) as url:
        page = open_page(url)
        expect(page.locator(".overview .stepper")).to_have_text("1–100 of 10,000")
        page.get_by_label("Find by name").fill("09876")
        page.locator(".file").click()
        expect(page.locator("img.before")).to_be_visible()


def test_directory_without_journal_is_rejected(run_cli):
    assert JOURNAL_FILE_NAME in run_cli("serve", ".", "--port", 0, code=3).stderr

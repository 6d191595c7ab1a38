"""Mark IDs stay the same between releases, because users store them for `--keep` and `--only`.

An ID depends on the hashes of the input and of the model file, so these tests use the stored model.
"""

import hashlib

import pytest
from stored_files import DATA_DIRECTORY, MODEL_PATH, REPOSITORY_ROOT

import fewrnet

PDF_PATH = DATA_DIRECTORY / "batch-1/input/text.pdf"
SAMPLE_PATH = REPOSITORY_ROOT / "docs/sample.png"


@pytest.fixture(scope="module")
def stored_model_remover():
    return fewrnet.Remover(MODEL_PATH, threads=1)


def test_pdf_object_mark_id_is_unchanged(stored_model_remover):
    marks = stored_model_remover.inspect(PDF_PATH)
    assert [(mark.id, mark.method, mark.text) for mark in marks] == [("d01f6ea2", "object", "SPECIMEN")]


def test_stored_mark_id_selects_mark(stored_model_remover, tmp_path):
    report = stored_model_remover.remove(PDF_PATH, tmp_path / "output.pdf", fewrnet.Options(keep=["d01f6ea2"]))
    assert (report.status, [mark.id for mark in report.left]) == ("unchanged", ["d01f6ea2"])


def test_pixel_mark_ids_are_unchanged(stored_model_remover):
    sample_hash = hashlib.sha256(SAMPLE_PATH.read_bytes()).hexdigest()[:12]
    assert sample_hash == "503b24b9a4b5", "docs/sample.png has changed, and its mark IDs change with it"
    marks = stored_model_remover.inspect(SAMPLE_PATH)
    assert [(mark.id, mark.box) for mark in marks] == [
        ("0600df67", (0.0962, 0.2303, 0.8654, 0.7533)),
        ("7891606b", (0.6106, 0.5724, 0.8462, 0.7105)),
    ]

import logging
import pickle

import pytest

from fewrnet import FewrnetError, Options
from fewrnet.errors import OutputError
from fewrnet.paths import get_file_id
from fewrnet.pipeline import image, page
from fewrnet.pipeline.commit import commit_output
from fewrnet.pipeline.context import DocumentResult
from fewrnet.pipeline.file import FileRequest, process_file


@pytest.fixture
def file_request(tmp_path, sample, remover):
    sample.marked.save(tmp_path / "in.tif")
    return FileRequest(tmp_path / "in.tif", tmp_path / "out.tif", Options(), remover.model)


def test_output_appears_only_after_commit_hook(file_request, caplog):
    caplog.set_level(logging.INFO, "fewrnet")
    result, observations = pickle.loads(pickle.dumps(process_file(file_request))), []
    report = commit_output(result, before_commit=lambda report: observations.append(report.output.exists()))
    assert (observations, report.status, report.output.exists()) == ([False], "cleaned", True)
    assert report.marks[0].id in caplog.text


def test_commit_rejects_protected_input_and_deletes_temp_files(file_request, tmp_path):
    file_request.transaction.overwrite = True
    file_request.output_path.write_bytes(b"another input")
    with pytest.raises(OutputError, match="is an input"):
        commit_output(process_file(file_request), {get_file_id(file_request.output_path)})
    assert file_request.output_path.read_bytes() == b"another input"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tif", "out.tif"]


def test_bug_is_reported_as_internal_error_with_traceback(file_request, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "fewrnet")
    monkeypatch.setattr(page, "detect_marks", lambda *_: 1 / 0)
    with pytest.raises(FewrnetError, match=r"in\.tif: internal error") as raised:
        process_file(file_request)
    assert (raised.value.exit_code, type(raised.value.__cause__)) == (1, ZeroDivisionError)
    assert "Traceback" in caplog.text
    assert list(tmp_path.iterdir()) == [file_request.input_path]


def test_unexamined_page_makes_result_partial(file_request, monkeypatch):
    monkeypatch.setattr(image, "process_image", lambda *_: DocumentResult(2, [], unexamined_pages={2: "bad codec"}))
    report = commit_output(process_file(file_request))
    assert (report.status, report.exit_code, report.notes) == ("partial", 12, ["page 2 was not examined: bad codec"])
    assert report.output.read_bytes() == report.input.read_bytes()


def test_error_keeps_class_and_path_when_pickled(tmp_path):
    error = pickle.loads(pickle.dumps(OutputError("two\nlines", tmp_path)))
    assert (type(error), error.path, str(error)) == (OutputError, tmp_path, f"{tmp_path}: two lines")

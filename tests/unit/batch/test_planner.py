import os
from pathlib import Path

import pytest

from fewrnet.batch.planner import plan_removals
from fewrnet.errors import OutputError, UsageError
from fewrnet.paths import check_not_input, get_file_id


def test_drive_without_inode_numbers_keeps_subdirectories(tmp_path, monkeypatch):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "in/sub/a.pdf").touch()
    (tmp_path / "in/sub/cycle").symlink_to("..")
    (tmp_path / "out").mkdir()
    read_status = Path.stat

    def read_status_without_inode(path, **arguments):
        status = read_status(path, **arguments)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(Path, "stat", read_status_without_inode)
    (task,) = plan_removals([tmp_path / "in"], str(tmp_path / "out"))
    assert task.output_path == tmp_path / "out/sub/a.pdf"
    check_not_input({get_file_id(task.input_path)}, tmp_path / "out")
    with pytest.raises(OutputError):
        check_not_input({get_file_id(task.input_path)}, tmp_path / "in/sub/cycle/sub/a.pdf")


@pytest.mark.parametrize(
    "output", ["s3://bucket/key", "gs://bucket/", "file:///tmp/a.pdf", str(Path("s3://bucket/key"))]
)
@pytest.mark.parametrize("input_names", [["a.pdf"], ["a.pdf", "b.pdf"]])
def test_url_is_rejected_as_output(input_names, output):
    with pytest.raises(UsageError, match="URL"):
        plan_removals(list(map(Path, input_names)), output)


@pytest.mark.parametrize("output", ["C:/scans/a.pdf", "10:30.pdf", "scan: final.pdf", "./s3:/a.pdf"])
def test_path_with_colon_is_accepted_as_output(output):
    assert plan_removals([Path("a.pdf")], output)[0].output_path == Path(output)

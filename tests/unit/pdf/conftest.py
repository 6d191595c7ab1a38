import pikepdf
import pytest

from fewrnet import Options


@pytest.fixture
def pdf():
    with pikepdf.new() as document:
        yield document


@pytest.fixture
def remove_marks(pdf, tmp_path, remover):
    """Save the `pdf` fixture, run `remove` on it with the given options, and return the report."""

    def run_remove(**options):
        pdf.save(tmp_path / "input.pdf")
        return remover.remove(tmp_path / "input.pdf", options=Options(overwrite=True, **options))

    return run_remove

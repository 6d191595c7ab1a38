"""Keeps the data of new streams on disk until the document is saved, so that memory use is independent of its size."""

import io
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pikepdf
from pikepdf import Object

from fewrnet.pdf.objects import create_dictionary


class StreamSpool:
    """Creates streams in `pdf` whose data is in files in `directory`. Decrypted data stays in memory."""

    def __init__(self, pdf: pikepdf.Pdf, directory: Path) -> None:
        self._pdf, self._directory = pdf, directory

    def create_stream(self, data: bytes, entries: dict[str, Object]) -> Object:
        """Return a new stream with encoded `data` and the dictionary `entries`."""
        if self._pdf.is_encrypted:  # A killed process cannot delete its files.
            return self._pdf.make_stream(data, create_dictionary(entries))
        stream = self._pdf.make_stream(b"")
        data_path = self._directory / str(stream.objgen[0])
        data_path.write_bytes(data)
        # qpdf's JSON input is the only interface in pikepdf that defers reading a stream's data.
        update = {f"obj:{stream.objgen[0]} 0 R": {"stream": {"dict": {}, "datafile": str(data_path)}}}
        update_json = json.dumps({"qpdf": [{"jsonversion": 2}, update]}, ensure_ascii=False)
        self._pdf.update_from_qpdf_json(io.BytesIO(os.fsencode(update_json)))
        for key, value in create_dictionary(entries).items():
            stream[key] = value
        return stream


@contextmanager
def open_spool(pdf: pikepdf.Pdf, output_path: Path) -> Iterator[StreamSpool]:
    """Create a spool in a private temporary directory next to `output_path`. Save `pdf` inside the `with` block."""
    prefix, suffix = output_path.stem, output_path.suffix
    with tempfile.TemporaryDirectory(suffix, prefix, output_path.parent) as directory:
        yield StreamSpool(pdf, Path(directory))

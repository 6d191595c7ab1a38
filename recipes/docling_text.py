# /// script
# requires-python = ">=3.14"
# dependencies = ["docling-slim[convert-core,format-pdf-docling,format-docx]>=2.161"]
# ///
"""Print documents as Markdown, converted by Docling without their marks: uv run docling_text.py DOCUMENT...

Docling requires an older Typer than fewrnet does, so it has its own environment and runs the `fewrnet` on PATH.
"""

import subprocess
import sys
from io import BytesIO
from pathlib import Path

from docling.datamodel.base_models import DocumentStream, InputFormat
from docling.document_converter import DocumentConverter, NativePdfFormatOption

# This PDF pipeline needs no models. With Docling's models installed, DocumentConverter() adds layout analysis and OCR.
converter = DocumentConverter(format_options={InputFormat.PDF: NativePdfFormatOption()})
for path in map(Path, sys.argv[1:]):
    cleaned = subprocess.check_output(["fewrnet", "remove", "-o", "-", "--", path])
    print(converter.convert(DocumentStream(name=path.name, stream=BytesIO(cleaned))).document.export_to_markdown())

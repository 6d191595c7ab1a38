"""Print documents as Markdown, converted by MarkItDown without their marks: python markitdown_text.py DOCUMENT..."""

import os
import sys
from io import BytesIO
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # MarkItDown starts ONNX Runtime before fewrnet can set this.

from markitdown import MarkItDown, StreamInfo

import fewrnet

remover, converter = fewrnet.Remover(), MarkItDown()
for path in map(Path, sys.argv[1:]):
    cleaned = remover.clean_bytes(path.read_bytes())
    print(converter.convert_stream(BytesIO(cleaned), stream_info=StreamInfo(extension=path.suffix)).markdown)

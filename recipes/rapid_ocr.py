"""Print the text of images, read without their marks: python rapid_ocr.py IMAGE..."""

import os
import sys

from PIL import Image, ImageOps
from rapidocr import RapidOCR

import fewrnet

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # RapidOCR starts ONNX Runtime before fewrnet can set this.
remover, ocr_engine = fewrnet.Remover(), RapidOCR()
for path in sys.argv[1:]:
    page = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    print("\n".join(ocr_engine(remover.clean(page).image).txts or ()))

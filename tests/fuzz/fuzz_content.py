"""Fuzzes the analysis of a PDF page's content, guided by coverage. It needs `pip install atheris`.

python tests/fuzz/fuzz_content.py CORPUS_DIRECTORY -max_total_time=300 -timeout=20

Any exception other than `FewrnetError` is a bug.
"""

import sys
from contextlib import suppress
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[2] / directory) for directory in ("benchmarks", "tests/support"))

import atheris
import pdfs
import pikepdf
from pikepdf import Dictionary, Name
from PIL import Image

with atheris.instrument_imports(include=["fewrnet"]):
    from fewrnet import FewrnetError
    from fewrnet.pdf.content.page import PageContent
    from fewrnet.pdf.content.streams import ContentReader
    from fewrnet.pdf.detection.content import find_content_candidates
    from fewrnet.pdf.detection.text_search import find_text_candidates
    from fewrnet.pdf.scans.layout import find_scan_layout

SEEDS = (
    pdfs.create_body(rows=2) + pdfs.SLANTED,
    b"/Artifact <</Subtype /Watermark>> BDC q 1 0 0 1 9 9 cm /F Do Q EMC /OC /L BDC 0.8 g 9 9 300 300 re f EMC",
    b"q 595 0 0 842 0 0 cm /I Do Q BI /W 1 /H 1 /BPC 8 /CS /G ID x EI BT 3 Tr /Body 9 Tf [(a) -20 <41>] TJ ET",
    b"/Pattern cs /P scn 0 0 m 90 9 l 9 9 80 70 5 5 c h W* B* 1 0 0 RG 0 0 0 .2 k 4 w [3] 0 d /S sh",
    b'BT /Mark 60 Tf .7 .7 -.7 .7 9 9 Tm 2 Tc 3 Tw 90 Tz 4 Ts 1 2 (a\\051) " 5 6 TD T* (b) Tj ET',
)


def analyze_content(content):
    with pikepdf.new() as pdf, suppress(FewrnetError):
        pattern = pdfs.create_form(pdf, pdfs.SLANTED)
        pattern.PatternType, pattern.XStep, pattern.YStep = 1, 200, 200
        pdfs.add_page(
            pdf,
            content,
            XObject=Dictionary(F=pdfs.create_form(pdf, pdfs.SLANTED), I=pdfs.create_image(pdf, Image.new("L", (4, 4)))),
            Pattern=Dictionary(P=pattern),
            Properties=Dictionary(L=pdf.make_indirect(Dictionary(Type=Name.OCG, Name="Watermark"))),
        )
        page = PageContent.read(pdf.pages[0].obj, 1, ContentReader())
        find_content_candidates(page)
        list(find_text_candidates(page, ["a"]))
        find_scan_layout(pdf, page, set())


if __name__ == "__main__":
    (corpus := Path(sys.argv[1])).mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, analyze_content)
    atheris.Fuzz()

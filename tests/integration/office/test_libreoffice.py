"""Files that LibreOffice saved. Each output must render there exactly as the same document without its mark."""

import base64
import subprocess

import numpy as np
import office_files as office
import pdfs
import pytest

EXTENSION_NAMESPACE = 'xmlns:loext="urn:org:documentfoundation:names:experimental:office:xmlns:loext:1.0"'
STYLES = """<office:automatic-styles>
<style:style style:name="art" style:family="graphic"><style:graphic-properties draw:stroke="none" draw:fill="solid"
 draw:auto-grow-width="false" draw:auto-grow-height="false"
 draw:fill-color="#c0c0c0" draw:opacity="50%" style:wrap="run-through" style:run-through="background"
 style:vertical-pos="middle" style:vertical-rel="page-content" style:horizontal-pos="center"
 style:horizontal-rel="page-content"/></style:style>
<style:style style:name="box" style:family="graphic"><style:graphic-properties draw:stroke="none" draw:fill="none"/>
</style:style>
<style:style style:name="faded" style:family="graphic"><style:graphic-properties draw:color-mode="watermark"/>
</style:style>
<style:style style:name="faint" style:family="text"><style:text-properties fo:font-size="60pt" fo:color="#cc0000"
 loext:opacity="30%"/></style:style>
<style:page-layout style:name="layout"><style:page-layout-properties fo:page-width="21cm" fo:page-height="21cm"/>
</style:page-layout></office:automatic-styles>"""
FONTWORK = f"""<draw:custom-shape text:anchor-type="char" draw:name="PowerPlusWaterMarkObject" draw:style-name="art"
 svg:width="15cm" svg:height="3cm" draw:transform="rotate (0.785) translate (2cm 14cm)">
<text:p>{office.MARK_TEXT}</text:p><draw:enhanced-geometry svg:viewBox="0 0 21600 21600" draw:text-path="true"
 draw:type="fontwork-plain-text" draw:enhanced-path="M 0 0 L 21600 0 N M 0 21600 L 21600 21600 N"/>
</draw:custom-shape>"""
SLIDE_MARKS = f"""<draw:frame draw:style-name="box" draw:layer="backgroundobjects" svg:width="18cm" svg:height="3cm"
 draw:transform="rotate (0.6) translate (2cm 14cm)"><draw:text-box><text:p><text:span text:style-name="faint"
>{office.MARK_TEXT}</text:span></text:p></draw:text-box></draw:frame>
<draw:frame draw:style-name="faded" draw:layer="backgroundobjects" svg:x="6cm" svg:y="5cm" svg:width="9cm"
 svg:height="12cm"><draw:image><office:binary-data>{base64.b64encode(office.create_lettering(0)).decode()}
</office:binary-data></draw:image></draw:frame>"""
SLIDE = """<draw:page draw:master-page-name="Standard"><draw:frame draw:style-name="box" svg:x="2cm" svg:y="9cm"
 svg:width="15cm" svg:height="2cm"><draw:text-box><text:p>Results</text:p></draw:text-box></draw:frame></draw:page>"""


def create_flat_document(kind, master, body):
    return f"""<?xml version="1.0" encoding="UTF-8"?><office:document {office.ODF_NAMESPACES} {EXTENSION_NAMESPACE}
 office:version="1.3" office:mimetype="application/vnd.oasis.opendocument.{kind}"><office:styles/>{STYLES}
<office:master-styles><style:master-page style:name="Standard" style:page-layout-name="layout">{master}
</style:master-page></office:master-styles><office:body><office:{kind}>{body}</office:{kind}></office:body>
</office:document>"""


def write_source(stem, suffix, is_marked):
    if suffix == "xlsx":
        options = {"header": "&LLedger&C&G", "header_image": office.create_lettering(200)}
        return office.write_xlsx(stem.with_suffix(".xlsx"), **options if is_marked else {"header": "&LLedger"})
    if suffix == "docx":
        office.create_docx(*[office.WORD_ART] * is_marked).save(stem.with_suffix(".docx"))
        return stem.with_suffix(".docx")
    if suffix == "odt":
        header = f"<style:header><text:p>{FONTWORK * is_marked}Letterhead</text:p></style:header>"
        path, content = stem.with_suffix(".fodt"), create_flat_document("text", header, "<text:p>Amount</text:p>" * 60)
    else:
        path, content = (
            stem.with_suffix(".fodp"),
            create_flat_document("presentation", SLIDE_MARKS * is_marked, SLIDE * 2),
        )
    path.write_text(content)
    return path


@pytest.fixture(scope="module")
def convert_files(tmp_path_factory):
    profile_uri = tmp_path_factory.mktemp("profile").as_uri()

    def convert_files(paths, suffix):
        directory = paths[0].parent / suffix
        command = ["soffice", f"-env:UserInstallation={profile_uri}", "--headless", "--convert-to", suffix]
        subprocess.run([*command, "--outdir", directory, *paths], check=True, capture_output=True)
        return [directory / f"{path.stem}.{suffix}" for path in paths]

    return convert_files


@pytest.mark.parametrize("suffix", ["odt", "docx", "odp", "pptx", "xlsx"])
def test_output_renders_like_the_unmarked_document(remover, tmp_path, convert_files, suffix):
    sources = [write_source(tmp_path / name, suffix, name == "marked") for name in ("marked", "expected")]
    marked_path, expected_path = sources if suffix == "xlsx" else convert_files(sources, suffix)
    assert remover.remove(expected_path).output.read_bytes() == expected_path.read_bytes()
    report = remover.remove(marked_path, marked_path.with_stem("output"))
    assert (report.status, report.left) == ("cleaned", [])
    assert office.find_parts_containing(report.output, office.MARK_TEXT.encode()) == []
    assert office.find_parts_containing(report.output, b"\x89PNG") == []
    assert office.find_parts_containing(report.output, b"thumbnail.png") == []
    rendered_paths = convert_files([report.output, expected_path, marked_path], "pdf")
    output, expected, marked = map(pdfs.render_with_pdfium, rendered_paths)
    assert np.array_equal(output, expected)
    assert suffix == "xlsx" or not np.array_equal(marked, expected)  # LibreOffice does not print header pictures.

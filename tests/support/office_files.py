"""Builds and reads office files for the tests."""

import io
import zipfile

import docx
import pages
import pptx
import xlsxwriter
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from pptx.dml.color import RGBColor
from pptx.oxml.ns import qn
from pptx.util import Inches, Pt

MARK_TEXT = "Recipient 4711"
WORD_NAMESPACES = (
    f"{nsdecls('w', 'r', 'wp', 'a', 'w14')} xmlns:v='urn:schemas-microsoft-com:vml' "
    "xmlns:o='urn:schemas-microsoft-com:office:office' "
    "xmlns:mc='http://schemas.openxmlformats.org/markup-compatibility/2006' "
    "xmlns:wps='http://schemas.microsoft.com/office/word/2010/wordprocessingShape'"
)
ODF_NAMESPACES = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for prefix, name in [
        *((name, name) for name in ("office", "style", "text", "meta", "manifest")),
        *(("draw", "drawing"), ("fo", "xsl-fo-compatible"), ("svg", "svg-compatible")),
    ]
)
CENTERED_STYLE = "position:absolute;mso-position-horizontal:center;mso-position-vertical:center;width:400pt"
WORD_ART = f"""<w:pict>
    <v:shapetype id="_x0000_t136" coordsize="21600,21600" o:spt="136" path="m,l21600,em,21600l21600,21600e">
    <v:path textpathok="t"/><v:textpath on="t" fitshape="t"/></v:shapetype>
    <v:shape id="PowerPlusWaterMarkObject1" type="#_x0000_t136"
    style="{CENTERED_STYLE};height:90pt;rotation:315" fillcolor="silver"><v:textpath string="{MARK_TEXT}"/></v:shape>
    </w:pict>"""
TEXT_BOX_CONTENT = f"""<w:txbxContent><w:p><w:r><w:rPr><w:sz w:val="120"/><w14:textFill><w14:solidFill>
    <w14:srgbClr w14:val="FF0000"><w14:alpha w14:val="60000"/></w14:srgbClr></w14:solidFill></w14:textFill></w:rPr>
    <w:t>{MARK_TEXT}</w:t></w:r></w:p></w:txbxContent>"""
TEXT_BOX_WITH_FALLBACK = f"""<mc:AlternateContent><mc:Choice Requires="wps"><w:drawing><wp:anchor>
    <wp:positionH relativeFrom="page"><wp:align>center</wp:align></wp:positionH>
    <wp:positionV relativeFrom="page"><wp:align>center</wp:align></wp:positionV>
    <wp:extent cx="5000000" cy="1000000"/><wp:docPr id="9" name="Text Box 9"/><a:graphic><a:graphicData><wps:wsp>
    <wps:spPr><a:xfrm rot="18900000"/></wps:spPr><wps:txbx>{TEXT_BOX_CONTENT}</wps:txbx></wps:wsp></a:graphicData>
    </a:graphic></wp:anchor></w:drawing></mc:Choice><mc:Fallback><w:pict><v:shape style="{CENTERED_STYLE}">
    <v:textbox>{TEXT_BOX_CONTENT}</v:textbox></v:shape></w:pict></mc:Fallback></mc:AlternateContent>"""


def read_parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_parts(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def find_parts_containing(path, content):
    return [name for name, data in read_parts(path).items() if content in data]


def encode_png(image):
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def create_lettering(level):
    """Return a PNG of a diagonal word in one gray level, on white."""
    mask = pages.create_diagonal_mask((300, 400))
    return encode_png(Image.composite(Image.new("L", mask.size, level), Image.new("L", mask.size, 255), mask))


def append_run(paragraph, xml):
    paragraph._p.append(parse_xml(f"<w:r {WORD_NAMESPACES}>{xml}</w:r>"))


def create_docx(*header_shapes, page_count=1):
    document = docx.Document()
    header = document.sections[0].header.paragraphs[0]
    header.text = "Quarterly report"
    for xml in header_shapes:
        append_run(header, xml)
    for page_index in range(page_count):
        document.add_heading(f"Section {page_index + 1}").paragraph_format.page_break_before = page_index > 0
        for row in range(20):
            document.add_paragraph(f"Row {row} lists an amount that must stay in the document.")
    return document


def add_header_image(document, content, effect=""):
    header = document.sections[0].header
    relationship_id, _ = header.part.get_or_add_image(io.BytesIO(content))
    shape = f'<v:shape id="WordPictureWatermark1" style="{CENTERED_STYLE};height:500pt">'
    append_run(
        header.paragraphs[0], f'<w:pict>{shape}<v:imagedata r:id="{relationship_id}" {effect}/></v:shape></w:pict>'
    )


def create_pptx(slide_count=3):
    presentation = pptx.Presentation()
    for index in range(slide_count):
        presentation.slides.add_slide(presentation.slide_layouts[1]).shapes.title.text = f"Slide {index + 1}"
    return presentation


def add_text_box(shapes, *, text=MARK_TEXT, bounds=(1, 3, 8, 1), size=54, rotation=-30, opacity=0.3):
    shape = shapes.add_textbox(*map(Inches, bounds))
    shape.text_frame.text, shape.rotation = text, rotation
    font = shape.text_frame.paragraphs[0].runs[0].font
    font.size, font.color.rgb = Pt(size), RGBColor(200, 0, 0)
    (color,) = shape._element.xpath(".//a:srgbClr")
    color.append(color.makeelement(qn("a:alpha"), val=str(round(opacity * 100_000))))
    return shape


def move_shape(shape, template):
    template.shapes._spTree.insert_element_before(shape._element, "p:extLst")


def write_xlsx(path, header="&LLedger && notes", header_image=None, background=None):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, range(20))
        sheet.write_comment(0, 0, "A comment is VML too")
        images = {"image_center": "mark.png", "image_data_center": io.BytesIO(header_image)} if header_image else {}
        sheet.set_header(header, images)
        if background:
            sheet.set_background(io.BytesIO(background))
    return path


def write_odt(path, **other_parts):
    """Write a minimal text document with a text watermark in its header, and return `path`."""
    shape = (
        '<draw:custom-shape draw:name="PowerPlusWaterMarkObject" svg:width="15cm" svg:height="3cm" '
        f'draw:transform="rotate (0.785) translate (2cm 14cm)"><text:p>{MARK_TEXT}</text:p></draw:custom-shape>'
    )
    master = f"<style:master-page><style:header><text:p>{shape}</text:p></style:header></style:master-page>"
    watermark_property = f'<meta:user-defined meta:name="document-watermark">{MARK_TEXT}</meta:user-defined>'
    bodies = {
        "content": "<office:body><office:text><text:p>Amount</text:p></office:text></office:body>",
        "styles": f"<office:master-styles>{master}</office:master-styles>",
        "meta": f"<office:meta>{watermark_property}</office:meta>",
    }
    parts = {
        f"{name}.xml": f"<office:document-{name} {ODF_NAMESPACES}>{body}</office:document-{name}>"
        for name, body in bodies.items()
    } | other_parts
    entries = "".join(f'<manifest:file-entry manifest:full-path="{name}"/>' for name in parts)
    parts["META-INF/manifest.xml"] = f"<manifest:manifest {ODF_NAMESPACES}>{entries}</manifest:manifest>"
    return write_parts(path, {"mimetype": "application/vnd.oasis.opendocument.text"} | parts)

"""No copy of a removed mark remains in the file."""

import pdfs
import pikepdf
import pytest
from pdfs import SLANTED, add_page, create_body, create_form, create_link
from pikepdf import Dictionary, Name

from fewrnet.formats.xmp import RDF_NAMESPACE
from fewrnet.pdf.editing.private_data import PRIVATE_DATA_NOTE

LABEL = b"/Artifact <</Subtype /Watermark>> BDC %b EMC "


def test_descriptions_of_mark_are_deleted_from_tags(pdf, remove_marks):
    body = b"/P <</MCID 0>> BDC %b EMC " % create_body()
    page = add_page(pdf, body + b"/Span <</MCID 1 /ActualText (SPECIMEN)>> BDC %b EMC" % SLANTED).obj
    mark_tag = Dictionary(S=Name.Figure, Alt="SPECIMEN", K=Dictionary(S=Name.Span, Pg=page, K=1, E="SPECIMEN"))
    section = Dictionary(S=Name.Sect, Alt="Summary", Pg=page, K=[0, mark_tag])
    pdf.Root.StructTreeRoot = pdf.make_indirect(Dictionary(K=section))
    objects = pdfs.read_all_objects(remove_marks().output)
    assert b"SPECIMEN" not in objects and b"Summary" in objects and b"/MCID 1" in objects


def test_form_is_emptied_whatever_refers_to_it(pdf, remove_marks):
    form = create_form(pdf, SLANTED)
    add_page(pdf, create_body() + b"/F Do", XObject=Dictionary(F=form))
    pdf.Root.AcroForm = Dictionary(Fields=[], DR=Dictionary(XObject=Dictionary(F=form)))
    pdf.Root.PrivateData = form
    assert b"SPECIMEN" not in pdfs.read_all_objects(remove_marks().output)


def test_form_that_annotation_also_uses_is_kept(pdf, remove_marks):
    form = create_form(pdf, SLANTED)
    add_page(pdf, create_body() + b"/F Do", XObject=Dictionary(F=form))
    add_page(pdf, create_body()).Annots = [Dictionary(Subtype=Name.Square, Rect=[0, 0, 99, 99], AP=Dictionary(N=form))]
    report = remove_marks()
    with pikepdf.open(report.output) as output:
        assert len(report.marks) == 1 and output.pages[1].Annots[0].AP.N.read_bytes() == SLANTED


def test_soft_mask_with_shape_of_mark_is_removed(pdf, remove_marks):
    group = create_form(pdf, b"1 g " + SLANTED)
    group.Group = Dictionary(S=Name.Transparency, CS=Name.DeviceGray)
    page = add_page(pdf, create_body() + LABEL % b"q /Masked gs 0 0 595 842 re f Q")
    page.Resources.ExtGState.Masked = Dictionary(SMask=Dictionary(S=Name.Luminosity, G=group))
    assert b"SPECIMEN" not in pdfs.read_all_objects(remove_marks().output)


def test_link_on_mark_is_removed_and_link_on_body_is_kept(pdf, remove_marks):
    page = add_page(pdf, create_body() + SLANTED + LABEL % b"BT /Mark 12 Tf 70 40 Td (Buy now) Tj ET")
    page.Annots = [create_link(pdf, [68, 36, 122, 52], "x:mark"), create_link(pdf, [240, 372, 340, 384], "x:body")]
    objects = pdfs.read_all_objects(remove_marks().output)
    assert b"x:mark" not in objects and b"x:body" in objects


def test_unrelated_links_inside_the_box_of_a_slanted_mark_are_kept(pdf, remove_marks):
    page = add_page(pdf, b"BT /Body 8 Tf 70 380 Td (%s) Tj ET " % (b"A long line with a link. " * 5) + SLANTED)
    page.Annots = [create_link(pdf, [290, 370, 320, 398], "x:body"), create_link(pdf, [250, 400, 252, 480], "x:empty")]
    objects = pdfs.read_all_objects(remove_marks().output)
    assert (b"SPECIMEN" in objects, b"x:body" in objects, b"x:empty" in objects) == (False, True, True)


def test_c2pa_manifest_is_removed_with_note(pdf, remove_marks):
    add_page(pdf, create_body() + SLANTED)
    pdf.attachments["data.csv"], pdf.attachments["manifest"] = b"1,2", b"signed thumbnail"
    pdf.attachments["manifest"].obj.AFRelationship = Name.C2PA_Manifest
    pdf.Root.AF = [pdf.attachments["manifest"].obj]
    report = remove_marks()
    with pikepdf.open(report.output) as output:
        assert list(output.attachments) == ["data.csv"]
    assert b"signed thumbnail" not in pdfs.read_all_objects(report.output) and "C2PA" in report.notes[0]


@pytest.mark.parametrize("owner_name", ["page", "unmarked page", "edited form", "unmarked form", "catalog"])
def test_application_data_is_removed_with_note(pdf, remove_marks, owner_name):
    form, figure = create_form(pdf, create_body() + SLANTED), create_form(pdf, b"0 0 9 9 re f")
    owners = {"edited form": form, "unmarked form": figure, "catalog": pdf.Root}
    owners["page"] = add_page(pdf, b"/F Do", XObject=Dictionary(F=form)).obj
    owners["unmarked page"] = add_page(pdf, create_body() + b"/F Do", XObject=Dictionary(F=figure)).obj
    private_data = Dictionary(AIPrivateData1=pdf.make_stream(b"(SPECIMEN) Tx"))
    owners[owner_name].PieceInfo = Dictionary(Illustrator=Dictionary(Private=private_data))
    report = remove_marks()
    assert b"SPECIMEN" not in pdfs.read_all_objects(report.output) and report.notes == [PRIVATE_DATA_NOTE]


def test_header_keeps_its_label_and_only_edited_form_loses_its_settings(pdf, remove_marks):
    def create_footer(content, settings):
        form = create_form(pdf, b"BT /Body 9 Tf %b ET" % content)
        data = Dictionary(Private=Name.Footer, DocSettings=pdf.make_stream(settings))
        form.PieceInfo = Dictionary(ADBE_CompoundType=data)
        return form

    edited = create_footer(b"70 30 Td (For J. Doe) Tj 400 0 Td (Annual report) Tj", b"<Left>For J. Doe</Left>")
    forms = Dictionary(A=edited, B=create_footer(b"70 815 Td (Title) Tj", b"<Left>Title</Left>"))
    add_page(pdf, create_body() + b"/A Do /B Do", XObject=forms)
    report = remove_marks(text=["For J. Doe"])
    objects = pdfs.read_all_objects(report.output)
    assert b"Doe" not in objects and b"<Left>Title" in objects and objects.count(b"/Private /Footer") == 2
    assert report.notes == []


def test_hybrid_pdf_loses_only_its_embedded_source(pdf, remove_marks):
    add_page(pdf, create_body() + SLANTED)
    pdf.attachments["data.csv"], pdf.attachments["Original.odt"] = b"1,2", b"SPECIMEN"
    pdf.Root.AF = [source := pdf.attachments["Original.odt"].obj]
    pdf.trailer.AdditionalStreams = [Name("/application/vnd.oasis.opendocument.text"), source.EF.F]
    report = remove_marks()
    with pikepdf.open(report.output) as output:
        assert list(output.attachments) == ["data.csv"] and "/AdditionalStreams" not in output.trailer
    assert b"SPECIMEN" not in pdfs.read_all_objects(report.output) and report.notes == [PRIVATE_DATA_NOTE]


def test_named_appearance_and_reply_keep_nothing_of_removed_stamp(pdf, remove_marks):
    appearance = create_form(pdf, b"/F Do", XObject=Dictionary(F=create_form(pdf, SLANTED)))
    stamp = Dictionary(Subtype=Name.Stamp, Name=Name.Draft, Rect=[0, 0, 595, 842], Subj="SPECIMEN")
    stamp.AP = Dictionary(N=appearance)
    stamp = pdf.make_indirect(stamp)
    reply = Dictionary(Subtype=Name.Text, Rect=[0, 0, 9, 9], IRT=stamp, Contents="A reply")
    add_page(pdf, create_body()).Annots = [stamp, reply]
    pdf.Root.Names = Dictionary(AP=Dictionary(Names=["Draft", appearance]))
    objects = pdfs.read_all_objects(remove_marks().output)
    assert b"SPECIMEN" not in objects and b"A reply" in objects


def test_page_metadata_loses_its_thumbnail(pdf, remove_marks):
    properties = '<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Label="Final" xmp:Thumbnails="pixels"/>'
    packet = f'<rdf:RDF xmlns:rdf="{RDF_NAMESPACE}">{properties}</rdf:RDF>'
    add_page(pdf, create_body() + SLANTED).Metadata = pdf.make_stream(packet.encode())
    objects = pdfs.read_all_objects(remove_marks().output)
    assert b"pixels" not in objects and b"Final" in objects


@pytest.mark.parametrize("is_linearized", [True, False])
def test_linearization_is_kept(pdf, tmp_path, remover, is_linearized):
    add_page(pdf, create_body() + SLANTED)
    pdf.save(tmp_path / "input.pdf", linearize=is_linearized)
    report = remover.remove(tmp_path / "input.pdf")
    with pikepdf.open(report.output) as output:
        assert report.marks and output.is_linearized == is_linearized

"""Chooses the document class for a package."""

from fewrnet.errors import UnsupportedError
from fewrnet.office.elements import get_local_name
from fewrnet.office.excel import ExcelDocument
from fewrnet.office.opc import ROOT_PART, OpcDocument, find_related_parts
from fewrnet.office.opendocument import OpenDocument
from fewrnet.office.package import Package
from fewrnet.office.powerpoint import PowerPointDocument
from fewrnet.office.shapes import OfficeDocument
from fewrnet.office.word import WordDocument

OPC_DOCUMENT_CLASSES: dict[str, type[OpcDocument]] = {
    "document": WordDocument,
    "presentation": PowerPointDocument,
    "workbook": ExcelDocument,
}
OPENDOCUMENT_MEDIA_TYPES = (
    b"application/vnd.oasis.opendocument.text",
    b"application/vnd.oasis.opendocument.presentation",
)


def load_document(package: Package) -> OfficeDocument:
    """Return the document in `package`, or raise UnsupportedError if it holds none that fewrnet cleans."""
    if "mimetype" in package and package.read_bytes("mimetype").startswith(OPENDOCUMENT_MEDIA_TYPES):
        return OpenDocument(package)
    for main_part in find_related_parts(package, ROOT_PART, "officeDocument"):
        root_name = get_local_name(package.read_xml(main_part)) if main_part.lower().endswith(".xml") else ""
        if root_name in OPC_DOCUMENT_CLASSES:
            return OPC_DOCUMENT_CLASSES[root_name](package, main_part)
    raise UnsupportedError("unsupported ZIP archive; expected a DOCX, PPTX, XLSX, ODT or ODP document")

"""The labels with which producers declare content to be a watermark, a header or a footer."""

import re
from dataclasses import dataclass

from pikepdf import Dictionary, Object

from fewrnet.pdf.content.layers import is_watermark_layer
from fewrnet.pdf.objects import get_dictionary, get_name

ARTIFACT_SUBTYPE = re.compile(rb"/Subtype\s*/(Watermark|Header|Footer)\b")


@dataclass(eq=False)
class Label:
    """One occurrence of a label. Labels compare by identity, so each one groups the elements that it encloses."""

    is_watermark: bool  # False for a header or a footer.


def get_marked_content_label(operands: bytes, properties: Object | None) -> Label | None:
    """Return the label of a BMC or BDC operator, given its operands and its named property list."""
    if isinstance(properties, Dictionary):
        if is_watermark_layer(properties):
            return Label(is_watermark=True)
        operands += b"/Subtype" + get_name(properties, "/Subtype").encode("latin-1")
    if b"/Artifact" in operands and (match := ARTIFACT_SUBTYPE.search(operands)):
        return Label(is_watermark=match[1] == b"Watermark")
    return Label(is_watermark=True) if operands.split()[:1] == [b"/Watermark"] else None


def get_xobject_label(xobject: Object) -> Label | None:
    """Return the label in the /PieceInfo or the optional content of an XObject."""
    for application_data in get_dictionary(xobject, "/PieceInfo").values():
        purpose = get_name(application_data, "/Private")
        if purpose.startswith(("/Watermark", "/Header", "/Footer")):
            return Label(is_watermark=purpose.startswith("/Watermark"))
    return Label(is_watermark=True) if is_watermark_layer(xobject.get("/OC")) else None


def merge_labels(outer: Label | None, inner: Label | None) -> Label | None:
    """Return the outer label, unless there is none or the inner one declares a header or a footer."""
    return inner if outer is None or (inner and not inner.is_watermark) else outer

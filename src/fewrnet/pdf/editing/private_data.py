"""Deletes the copies of a document that the program which wrote it stores for editing it again."""

from collections.abc import Iterable

import pikepdf
from pikepdf import Object, Stream

from fewrnet.formats.xmp import sanitize_xmp
from fewrnet.pdf.objects import create_dictionary, decode_stream, get_dictionary, get_entry, get_items, get_name

PRIVATE_DATA_NOTE = "the editing data of the program that wrote the PDF was dropped, because it may still hold the mark"


def remove_private_data(pdf: pikepdf.Pdf, content_owners: Iterable[Object]) -> bool:
    """Delete the application data and the XMP thumbnails in `pdf`, and return whether there was application data.

    Illustrator and Photoshop store the whole native document in /PieceInfo, and Acrobat a search index. Any page or
    form can refer to that data, so those that were not edited lose it too.

    Args:
        pdf: The edited document.
        content_owners: Its pages and forms.
    """
    has_private_data = _remove_hybrid_document(pdf)
    for owner in (pdf.Root, *content_owners):
        if "/PieceInfo" in owner:
            labels = get_labels(owner)
            has_private_data |= len(labels) < len(get_dictionary(owner, "/PieceInfo"))
            del owner["/PieceInfo"]
            if labels:
                owner.PieceInfo = create_dictionary(labels)
        if "/Metadata" in owner:
            sanitize_metadata(owner)
    return has_private_data


def get_labels(owner: Object) -> dict[str, Object]:
    """Return the entries of /PieceInfo whose private data is only a name, such as /Header."""
    return {key: data for key, data in get_dictionary(owner, "/PieceInfo").items() if get_name(data, "/Private")}


def sanitize_metadata(owner: Object) -> None:
    """Remove the thumbnails from the XMP packet of `owner`."""
    if isinstance(metadata := owner.get("/Metadata"), Stream):
        packet = decode_stream(metadata)
        if (sanitized := sanitize_xmp(packet)) != packet:
            metadata.write(sanitized)


def _remove_hybrid_document(pdf: pikepdf.Pdf) -> bool:
    """Delete the OpenDocument file in a hybrid PDF, which LibreOffice opens instead of the pages."""
    streams = [item for item in get_items(pdf.trailer, "/AdditionalStreams") if isinstance(item, Stream)]
    if not streams:
        return False
    del pdf.trailer["/AdditionalStreams"]
    stream_ids = {stream.objgen for stream in streams}
    for name, attachment in list(pdf.attachments.items()):
        if isinstance(file := get_entry(attachment.obj, "/EF", "/F"), Stream) and file.objgen in stream_ids:
            del pdf.attachments[name]
    for stream in streams:  # An /AF array may still refer to it.
        stream.write(b"")
    return True

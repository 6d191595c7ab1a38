"""Opens and saves a PDF, and reads its encryption and signature state."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pikepdf
from pikepdf import Array, Name, Object, Stream, as_int

from fewrnet.errors import DamagedError, LockedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.formats.xmp import add_history_event
from fewrnet.pdf.objects import decode_stream, get_entry, get_items, get_name

HIDDEN_ENCRYPT_KEY = "/Encryp_"  # It has the length of /Encrypt, so that byte offsets stay valid.
FIRST_CRYPT_FILTER_VERSION = 4


@contextmanager
def open_document(input_path: Path, password: str | None) -> Iterator[pikepdf.Pdf]:
    """Open a PDF for the duration of a `with` block.

    qpdf parses objects on first access, so its parse errors are translated anywhere in the block. Any other exception
    is a bug in fewrnet, and propagates unchanged.

    Raises:
        LockedError: The file is encrypted, and `password` is missing or wrong.
        DamagedError: qpdf cannot parse the file, or the file has no pages.
    """
    # The calling program may have selected explicit conversion.
    with pikepdf.implicit_conversion(), input_path.open("rb") as file, _decrypt_file(file, password or "") as pdf:
        try:
            if not len(pdf.pages):
                raise DamagedError("truncated or corrupt: the PDF has no pages")
            yield pdf
        except pikepdf.PdfError, pikepdf.QpdfRuntimeError:
            with translate_codec_errors():
                raise


def _decrypt_file(file: BinaryIO, password: str) -> pikepdf.Pdf:
    # Ciphers before AES-256 use one byte per character. In a batch, the password may be meant for other files.
    for encoded_password in (password.encode("utf-8", "surrogateescape"), password.encode("latin-1", "replace"), b""):
        with translate_codec_errors(), suppress(pikepdf.PasswordError):
            file.seek(0)
            return pikepdf.open(file, password=encoded_password, conversion_mode="implicit")
    if not password and (pdf := _open_without_attachments(file)) is not None:
        return pdf
    raise LockedError("the password is wrong" if password else "the PDF is encrypted; pass --password")


def _open_without_attachments(file: BinaryIO) -> pikepdf.Pdf | None:
    """Open a PDF in which only the attachments are encrypted. qpdf demands a password if it sees the /Encrypt key."""
    file.seek(0)
    if b"/Identity" not in (data := file.read()):
        return None
    with suppress(pikepdf.PdfError, pikepdf.PasswordError):
        renamed_data = re.sub(rb"/Encrypt(?![A-Za-z])", HIDDEN_ENCRYPT_KEY.encode(), data)
        pdf = pikepdf.open(io.BytesIO(renamed_data), conversion_mode="implicit")
        encryption = pdf.trailer.get(HIDDEN_ENCRYPT_KEY)
        has_crypt_filters = as_int(get_entry(encryption, "/V"), 0) >= FIRST_CRYPT_FILTER_VERSION
        if has_crypt_filters and {get_name(encryption, "/StmF"), get_name(encryption, "/StrF")} <= {"", "/Identity"}:
            return pdf
        pdf.close()
    return None


def index_pages(pdf: pikepdf.Pdf) -> dict[int, Object]:
    """Return the page dictionaries by page number, from 1. Each index into `pdf.pages` takes linear time."""
    return {page_number: page.obj for page_number, page in enumerate(pdf.pages, 1)}


def get_effective_password(pdf: pikepdf.Pdf, password: str | None) -> str | None:
    """Return `password` if it is the one that opened `pdf`, and otherwise None."""
    return password if pdf.is_encrypted and (pdf.owner_password_matched or pdf.encryption.user_password) else None


def was_repaired(pdf: pikepdf.Pdf) -> bool:
    """Return whether qpdf had to reconstruct the cross-reference table."""
    return any("file is damaged" in warning for warning in pdf.get_warnings())


def is_modification_allowed(pdf: pikepdf.Pdf) -> bool:
    """Return whether the permissions, or the owner password, allow changes to the content."""
    if HIDDEN_ENCRYPT_KEY in pdf.trailer:  # The attachments cannot be written without their key.
        return False
    return not pdf.is_encrypted or pdf.allow.modify_other or pdf.owner_password_matched


def is_signed(pdf: pikepdf.Pdf) -> bool:
    """Return whether `pdf` has a digital signature, a certification or signed usage rights."""
    pending_fields = get_items(pdf.Root, "/AcroForm", "/Fields")
    pending_fields += [annotation for page in pdf.pages for annotation in get_items(page.obj, "/Annots")]
    visited_ids = set()
    while pending_fields:
        field = pending_fields.pop()
        if get_entry(field, "/V", "/ByteRange") is not None:
            return True
        if (children := get_items(field, "/Kids")) and field.objgen not in visited_ids:
            visited_ids.add(field.objgen)
            pending_fields += children
    return any(get_entry(pdf.Root, "/Perms", key) is not None for key in ("/DocMDP", "/UR3", "/UR"))


def remove_c2pa_manifests(pdf: pikepdf.Pdf) -> bool:
    """Delete the C2PA manifests, which sign the old content and may contain a thumbnail. Return whether any existed."""
    files = get_items(pdf.Root, "/AF")
    manifests = [file for file in files if get_name(file, "/AFRelationship") == "/C2PA_Manifest"]
    if manifests:
        pdf.Root.AF = Array(file for file in files if get_name(file, "/AFRelationship") != "/C2PA_Manifest")
        for name in [name for name, attachment in pdf.attachments.items() if attachment.obj in manifests]:
            del pdf.attachments[name]
        for manifest in manifests:  # A file attachment annotation may still refer to it.
            if get_entry(manifest, "/EF") is not None:
                del manifest["/EF"]
    return bool(manifests)


def save_document(pdf: pikepdf.Pdf, output_path: Path) -> None:
    """Add an event to the XMP history, and write `pdf` with its encryption, linearization and stream encodings."""
    metadata = pdf.Root.get("/Metadata")
    packet = add_history_event(decode_stream(metadata) if isinstance(metadata, Stream) else None)
    pdf.Root.Metadata = pdf.make_stream(packet, Type=Name.Metadata, Subtype=Name.XML)
    with output_path.open("wb") as file:
        pdf.save(
            file,
            fix_metadata_version=False,
            linearize=pdf.is_linearized,
            stream_decode_level=None if pdf.is_encrypted else pikepdf.StreamDecodeLevel.none,
            encryption=pdf.is_encrypted,
            deterministic_id=not pdf.is_encrypted,
        )

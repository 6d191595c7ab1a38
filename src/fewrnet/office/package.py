"""The ZIP container of an office file, with pending changes to its parts."""

import copy
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lxml import etree

from fewrnet.errors import DamagedError, LimitError, UnsupportedError
from fewrnet.formats.codec_errors import translate_codec_errors
from fewrnet.limits import MAX_PACKAGE_BYTES, MAX_PACKAGE_ENTRIES, MAX_PART_BYTES
from fewrnet.paths import read_header

type Element = etree._Element

COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
ENCRYPTED_ENTRY_FLAG = 0x1
ENCRYPTED_MESSAGE = "the file is encrypted; save a copy without a password, and clean that"


class Package:
    """An open package. Part names have no leading slash and, as Open Packaging specifies, ignore case."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._entries = {entry.filename.lower(): entry for entry in archive.infolist()}
        self._roots: dict[str, Element] = {}
        self._replacements: dict[str, bytes | Element] = {}
        self._added_names: list[str] = []
        self._deleted_names: set[str] = set()
        _check_entries(archive.infolist())

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._entries

    @property
    def part_names(self) -> list[str]:
        """The names of the parts in the input, in archive order."""
        return [entry.filename for entry in self._entries.values() if not entry.is_dir()]

    def read_bytes(self, name: str) -> bytes:
        """Return a part's bytes in the input."""
        if name not in self:
            raise DamagedError(f"corrupt: the part {name} is missing")
        entry = self._entries[name.lower()]
        if entry.file_size > MAX_PART_BYTES:
            raise LimitError(f"the part {name} expands to {entry.file_size} bytes; the limit is {MAX_PART_BYTES}")
        with translate_codec_errors(), self._archive.open(entry) as file:
            return file.read(entry.file_size)

    def read_xml(self, name: str) -> Element:
        """Return a part's root element, which is parsed once. Call `mark_modified` after changing it."""
        if name.lower() not in self._roots:
            parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
            try:
                self._roots[name.lower()] = etree.fromstring(self.read_bytes(name), parser)
            except etree.XMLSyntaxError as error:
                raise DamagedError(f"corrupt: the part {name} is not valid XML ({error.msg})") from error
        return self._roots[name.lower()]

    def mark_modified(self, name: str) -> None:
        """Make `save` serialize the tree that `read_xml` returns for `name`."""
        self._replacements[name.lower()] = self.read_xml(name)

    def write_part(self, name: str, content: bytes | Element) -> None:
        """Replace or add a part."""
        if name not in self:
            self._added_names.append(name)
        self._replacements[name.lower()] = content

    def delete_part(self, name: str) -> None:
        """Make `save` omit a part."""
        self._deleted_names.add(name.lower())

    def save(self, output_path: Path) -> None:
        """Write the package. Each entry keeps its order, date and compression method."""
        with zipfile.ZipFile(output_path, "w") as output:
            output.comment = self._archive.comment
            for key, entry in self._entries.items():
                if key in self._deleted_names:
                    continue
                if key in self._replacements:
                    output.writestr(copy.copy(entry), _serialize_part(self._replacements[key]))
                    continue
                with translate_codec_errors(), self._archive.open(entry) as source:  # noqa: SIM117
                    with output.open(copy.copy(entry), "w") as destination:
                        shutil.copyfileobj(source, destination)
            for name in self._added_names:  # ZipInfo's default date is fixed, so the output is reproducible.
                content = _serialize_part(self._replacements[name.lower()])
                output.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


@contextmanager
def open_package(input_path: Path) -> Iterator[Package]:
    """Open a ZIP-based office file.

    Raises:
        UnsupportedError: The file is encrypted, or has a legacy binary format.
        LimitError: The archive has too many entries or expands to too many bytes.
        DamagedError: The archive is truncated or corrupt.
    """
    if read_header(input_path).startswith(COMPOUND_FILE_SIGNATURE):
        raise UnsupportedError(
            "the file is an encrypted Office document or a legacy DOC, PPT or XLS file; "
            "save a copy as DOCX, PPTX or XLSX without a password, and clean that"
        )
    with translate_codec_errors():
        archive = zipfile.ZipFile(input_path)
    with archive:
        yield Package(archive)


def _check_entries(entries: list[zipfile.ZipInfo]) -> None:
    """Check the declared sizes. `zipfile` never returns more bytes than an entry declares."""
    if len(entries) > MAX_PACKAGE_ENTRIES:
        raise LimitError(f"the archive has {len(entries)} entries; the limit is {MAX_PACKAGE_ENTRIES}")
    if (total_bytes := sum(entry.file_size for entry in entries)) > MAX_PACKAGE_BYTES:
        raise LimitError(f"the archive expands to {total_bytes} bytes; the limit is {MAX_PACKAGE_BYTES}")
    if any(entry.flag_bits & ENCRYPTED_ENTRY_FLAG for entry in entries):
        raise UnsupportedError(ENCRYPTED_MESSAGE)
    if len({entry.filename.lower() for entry in entries}) < len(entries):
        raise DamagedError("corrupt: the archive has two entries with the same name")


def _serialize_part(content: bytes | Element) -> bytes:
    if isinstance(content, bytes):
        return content
    tree = content.getroottree()
    return etree.tostring(tree, encoding="UTF-8", xml_declaration=True)

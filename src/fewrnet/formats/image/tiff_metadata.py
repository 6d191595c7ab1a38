"""The directory structure of a changed TIFF file, as tifftools represents it, without copies of the old pixels."""

import io
import struct
from collections.abc import Buffer, Callable, Iterator, Set
from pathlib import Path
from typing import Any, override

import tifftools
from tifftools import Datatype, Tag

from fewrnet.formats.metadata import C2PA_NOTE, LAYER_NOTE, blank_jpeg_streams, sanitize_photoshop_resources
from fewrnet.formats.xmp import add_history_event, sanitize_xmp

type Ifd = dict[str, Any]  # An image file directory.

XMP_TAG = 700
EXIF_TAG = 34665
GPS_TAG = 34853
IPTC_TAG = 33723
PHOTOSHOP_TAG = 34377
MAKER_NOTE_TAG = 37500
LAYER_TAG = 37724
C2PA_TAG = 52545
THUMBNAIL_TAGS = (513, 514)
FILE_METADATA_TAGS = (XMP_TAG, EXIF_TAG, GPS_TAG, IPTC_TAG)
OLD_JPEG_COMPRESSION = 6
MASK_SUBFILE_TYPE = 4
MAX_HEADER_BYTES = 16
PYRAMID_NOTE = "the reduced-resolution copies of the image were dropped, because they show the mark"


def sanitize_structure(structure: dict[str, Any], page_offsets: Set[int], changed_offsets: Set[int]) -> list[str]:
    """Edit the result of `tifftools.read_tiff` for a changed file, and return notes on what was dropped.

    Args:
        structure: The file's IFDs, which are modified in place.
        page_offsets: The offsets of the IFDs that are pages.
        changed_offsets: The offsets of the pages whose pixels changed.
    """
    ifds, notes = structure["ifds"], []
    for ifd in ifds:
        ifd["tags"] = {code: tag for code, tag in ifd["tags"].items() if "data" in tag}
        if ifd["tags"].pop(C2PA_TAG, None):
            notes.append(C2PA_NOTE)
        if ifd["offset"] in changed_offsets:
            notes += _sanitize_page(ifd["tags"])
    structure["ifds"] = [ifd for ifd in ifds if ifd["offset"] in page_offsets or _is_full_size_mask(ifd)]
    if sum(Tag.ImageWidth.value in ifd["tags"] for ifd in ifds) > len(structure["ifds"]):
        notes.append(PYRAMID_NOTE)
    for maker_note in _iterate_maker_notes(ifds):
        maker_note["data"] = blank_jpeg_streams(bytes(maker_note["data"]))
    tags = structure["ifds"][0]["tags"]
    for code in FILE_METADATA_TAGS & ifds[0]["tags"].keys():  # The first IFD may have been a thumbnail.
        tags.setdefault(code, ifds[0]["tags"][code])
    tags.setdefault(XMP_TAG, {"data": b""})
    _replace_bytes(tags, XMP_TAG, add_history_event)
    return notes


def write_structure(structure: dict[str, Any], output_path: Path) -> None:
    """Write a TIFF file. Each maker note keeps its position, because many hold absolute file offsets."""
    maker_notes = [(tag.get("offset", 0), bytes(tag["data"])) for tag in _iterate_maker_notes(structure["ifds"])]
    reserved = {offset: data for offset, data in maker_notes if offset >= MAX_HEADER_BYTES}
    with _ReservingWriter(output_path, reserved) as output:
        tifftools.write_tiff(structure, output)
    if not reserved:
        return
    with output_path.open("r+b") as output:
        written = tifftools.read_tiff(output)
        pointer_format = written["endianPack"] + ("Q" if written["bigtiff"] else "I")
        for (offset, _), tag in zip(maker_notes, _iterate_maker_notes(written["ifds"]), strict=True):
            if offset in reserved and "offset" in tag:
                output.seek(tag["datapos"])
                output.write(struct.pack(pointer_format, offset))


class _ReservingWriter(io.BufferedWriter):
    """A file that writes blocks at fixed offsets after the TIFF header, so that tifftools continues after them."""

    def __init__(self, path: Path, blocks_by_offset: dict[int, bytes]) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._blocks_by_offset = blocks_by_offset

    @override
    def write(self, data: Buffer, /) -> int:
        is_header, size = self.tell() == 0, super().write(data)
        if is_header:
            for offset, block in self._blocks_by_offset.items():
                self.seek(offset)
                super().write(block)
            self.seek(0, io.SEEK_END)
        return size


def _is_full_size_mask(ifd: Ifd) -> bool:
    return bool(ifd["tags"].get(Tag.NewSubfileType.value, {}).get("data") == [MASK_SUBFILE_TYPE])


def _iterate_children(tags: dict[int, Any], code: int) -> Iterator[Ifd]:
    return (ifd for chain in tags.get(code, {}).get("ifds", ()) for ifd in chain)


def _iterate_maker_notes(ifds: list[Ifd]) -> Iterator[dict[str, Any]]:
    for ifd in ifds:
        for exif in _iterate_children(ifd["tags"], EXIF_TAG):
            tag = exif["tags"].get(MAKER_NOTE_TAG, {})
            if "data" in tag and tag["datatype"] in (Datatype.BYTE, Datatype.UNDEFINED):
                yield tag


def _sanitize_page(tags: dict[int, Any]) -> list[str]:
    notes = [LAYER_NOTE] if tags.pop(LAYER_TAG, None) else []
    children = list(_iterate_children(tags, Tag.SubIFD.value))
    if len(masks := list(filter(_is_full_size_mask, children))) < len(children):
        notes.append(PYRAMID_NOTE)
        tags[Tag.SubIFD.value]["ifds"] = [[mask] for mask in masks]
        if not masks:
            del tags[Tag.SubIFD.value]
    if tags.get(Tag.Compression.value, {}).get("data") != [OLD_JPEG_COMPRESSION]:
        for code in THUMBNAIL_TAGS:
            tags.pop(code, None)
    _replace_bytes(tags, XMP_TAG, sanitize_xmp)
    _replace_bytes(tags, PHOTOSHOP_TAG, sanitize_photoshop_resources)
    return notes


def _replace_bytes(tags: dict[int, Any], code: int, transform: Callable[[bytes], bytes]) -> None:
    if code in tags:
        data = tags[code]["data"]
        if data := transform(data.encode() if isinstance(data, str) else bytes(data)):
            tags[code] = {"datatype": Datatype.BYTE, "data": list(data)}
        else:
            del tags[code]

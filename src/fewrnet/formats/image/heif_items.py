"""The items of a HEIF file, as a model that can be edited and serialized without re-encoding any of them."""

import io
from dataclasses import dataclass, field, replace

from fewrnet.errors import DamagedError, UnsupportedError
from fewrnet.formats.boxes import FileBox, find_payload, iterate_boxes, join_boxes

REBUILT_BOX_TYPES = (b"iinf", b"iloc", b"iref", b"iprp", b"idat")
INLINE_ITEM_TYPES = (b"grid", b"iovl")  # Readers expect the parameters of derived images in `idat`.
MAX_ITEM_ID = 0xFFFF
MAX_SHORT_PROPERTY_INDEX = 0x7F


@dataclass
class HeifItem:
    """An image, a tile or a metadata block.

    Attributes:
        type: Its four-character type, such as `hvc1`, `grid`, `Exif` or `mime`.
        description: The rest of its `infe` box: its name and, for `mime`, its content type.
        is_hidden: Whether viewers skip it.
        data: Its content.
        properties: Its property boxes in order, each with whether it is essential.
        references: The items that it refers to, by reference type.
    """

    type: bytes
    description: bytes = b"\0"
    is_hidden: bool = False
    data: bytes = b""
    properties: list[tuple[FileBox, bool]] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)

    def get_property(self, box_type: bytes) -> bytes:
        """Return the payload of a property, or no bytes if the item does not have it."""
        return next((box.payload for box, _ in self.properties if box.type == box_type), b"")


class _FieldReader(io.BytesIO):
    def read_integer(self, size: int) -> int:
        if len(data := self.read(size)) < size:
            raise DamagedError("the file is truncated or corrupt: a HEIF box is incomplete")
        return int.from_bytes(data)


@dataclass
class HeifContainer:
    """A HEIF file.

    Attributes:
        file_type: The payload of its `ftyp` box.
        items: Its items by ID.
        meta_boxes: The other children of `meta`, which are written back unchanged.
    """

    file_type: bytes
    items: dict[int, HeifItem]
    meta_boxes: list[FileBox]

    @classmethod
    def from_bytes(cls, content: bytes) -> HeifContainer:
        """Parse a file that libheif has accepted."""
        meta_boxes = list(iterate_boxes(find_payload(content, b"meta")[4:]))
        payloads = dict(meta_boxes)
        items = _parse_items(payloads[b"iinf"])
        _read_item_data(items, payloads[b"iloc"], (content, payloads.get(b"idat", b"")))
        _read_references(items, payloads.get(b"iref", bytes(4)))
        _read_properties(items, payloads[b"iprp"])
        return cls(
            find_payload(content, b"ftyp"), items, [box for box in meta_boxes if box.type not in REBUILT_BOX_TYPES]
        )

    @property
    def primary_id(self) -> int:
        """The ID of the primary image."""
        return int.from_bytes(dict(self.meta_boxes)[b"pitm"][4:])

    def find_referrers(self, item_id: int, reference_type: bytes) -> list[int]:
        """Return the IDs of the items that have a reference of this type to `item_id`."""
        return [key for key, item in self.items.items() if item_id in item.references.get(reference_type, ())]

    def add_item(self, item: HeifItem) -> int:
        """Add an item, and return its new ID, which no item or entity group has."""
        groups = iterate_boxes(dict(self.meta_boxes).get(b"grpl", b""))
        item_id = max(0, *self.items, *(int.from_bytes(group.payload[4:8]) for group in groups)) + 1
        self.items[item_id] = item
        return item_id

    def remove_item(self, item_id: int) -> None:
        """Remove an item, the tiles that only it uses, and every reference to it."""
        if (item := self.items.pop(item_id, None)) is None:
            return
        for other in self.items.values():
            other.references = {
                reference_type: kept_ids
                for reference_type, item_ids in other.references.items()
                if (kept_ids := [other_id for other_id in item_ids if other_id != item_id])
            }
        self.remove_unused_items(item.references.get(b"dimg", []))

    def remove_unused_items(self, tile_ids: list[int]) -> None:
        """Remove those of `tile_ids` from which no image is derived."""
        used_ids = {tile_id for item in self.items.values() for tile_id in item.references.get(b"dimg", ())}
        for tile_id in set(tile_ids) - used_ids - {self.primary_id}:
            self.remove_item(tile_id)

    def extract_image(self, item_id: int) -> HeifContainer:
        """Return a file whose primary image is an auxiliary image of this one, so that libheif can decode it."""
        item = self.items[item_id]
        tiles = {tile_id: replace(self.items[tile_id], references={}) for tile_id in item.references.get(b"dimg", ())}
        properties = [pair for pair in item.properties if pair[0].type != b"auxC"]
        references = {b"dimg": item.references[b"dimg"]} if tiles else {}
        primary = replace(item, is_hidden=False, properties=properties, references=references)
        handler = FileBox(b"hdlr", dict(self.meta_boxes)[b"hdlr"])
        return HeifContainer(
            self.file_type, {item_id: primary} | tiles, [handler, FileBox(b"pitm", item_id.to_bytes(6))]
        )

    def to_bytes(self) -> bytes:
        """Serialize the file. It holds only the data of its current items."""
        if max(self.items) > MAX_ITEM_ID:
            raise UnsupportedError(f"cannot write a HEIF file with item IDs above {MAX_ITEM_ID}")
        data = b"".join(item.data for item in self.items.values() if item.type not in INLINE_ITEM_TYPES)
        return self._serialize_header(len(self._serialize_header(0)) + 8) + join_boxes([(b"mdat", data)])

    def _serialize_header(self, data_offset: int) -> bytes:
        item_count, entries, locations, references, inline_data = len(self.items).to_bytes(2), [], [], [], b""
        for item_id, item in self.items.items():
            key, is_inline = item_id.to_bytes(2), item.type in INLINE_ITEM_TYPES
            entries.append((b"infe", bytes([2, 0, 0, item.is_hidden]) + key + bytes(2) + item.type + item.description))
            offset = len(inline_data) if is_inline else data_offset
            extents = b"\0\1" + offset.to_bytes(4) + len(item.data).to_bytes(4) if item.data else bytes(2)
            locations.append(key + is_inline.to_bytes(2) + bytes(2) + extents)
            if is_inline:
                inline_data += item.data
            else:
                data_offset += len(item.data)
            for reference_type, item_ids in item.references.items():
                targets = b"".join(target_id.to_bytes(2) for target_id in item_ids)
                references.append((reference_type, key + len(item_ids).to_bytes(2) + targets))
        boxes = [
            *self.meta_boxes,
            (b"iinf", bytes(4) + item_count + join_boxes(entries)),
            (b"iref", bytes(4) + join_boxes(references)),
            (b"iprp", self._serialize_properties()),
            *([(b"idat", inline_data)] if inline_data else []),
            (b"iloc", b"\1\0\0\0\x44\0" + item_count + b"".join(locations)),  # 4-byte offsets and lengths.
        ]
        return join_boxes([(b"ftyp", self.file_type), (b"meta", bytes(4) + join_boxes(boxes))])

    def _serialize_properties(self) -> bytes:
        boxes = dict.fromkeys(box for item in self.items.values() for box, _ in item.properties)
        indices = {box: index for index, box in enumerate(boxes, 1)}
        size = 2 if len(boxes) > MAX_SHORT_PROPERTY_INDEX else 1
        entries = [
            item_id.to_bytes(2)
            + bytes([len(item.properties)])
            + b"".join(
                (is_essential << 8 * size - 1 | indices[box]).to_bytes(size) for box, is_essential in item.properties
            )
            for item_id, item in sorted(self.items.items())
            if item.properties
        ]
        associations = (size - 1).to_bytes(4) + len(entries).to_bytes(4) + b"".join(entries)
        return join_boxes([(b"ipco", join_boxes(boxes)), (b"ipma", associations)])


def _parse_items(payload: bytes) -> dict[int, HeifItem]:
    items = {}
    for _, entry in iterate_boxes(payload[8 if payload[0] else 6 :]):
        id_end = 8 if entry[0] >= 3 else 6
        item = HeifItem(entry[id_end + 2 : id_end + 6], entry[id_end + 6 :], is_hidden=bool(entry[3] & 1))
        items[int.from_bytes(entry[4:id_end])] = item
    return items


def _read_item_data(items: dict[int, HeifItem], payload: bytes, sources: tuple[bytes, bytes]) -> None:
    """Read `iloc`. `sources` holds the file and the `idat` payload, in the order of the construction methods."""
    reader, version = _FieldReader(payload[6:]), payload[0]
    (offset_size, length_size), (base_size, index_size) = divmod(payload[4], 16), divmod(payload[5], 16)
    id_size, remaining_size = 4 if version >= 2 else 2, 2 * len(sources[0])
    for _ in range(reader.read_integer(id_size)):
        item_id = reader.read_integer(id_size)
        method = reader.read_integer(2) & 15 if version else 0
        if reader.read_integer(2) or method >= len(sources):
            raise UnsupportedError("cannot write a HEIF file whose items refer to other items' or files' data")
        base_offset, extents = reader.read_integer(base_size), []
        for _ in range(reader.read_integer(2)):
            reader.read_integer(index_size if version else 0)
            start, length = base_offset + reader.read_integer(offset_size), reader.read_integer(length_size)
            extents.append(sources[method][start : start + length if length else None])
            if (remaining_size := remaining_size - len(extents[-1]) - 1) < 0:
                raise DamagedError("the file is corrupt: its items are larger than the file")
        if item_id in items:
            items[item_id].data = b"".join(extents)


def _read_references(items: dict[int, HeifItem], payload: bytes) -> None:
    id_size = 4 if payload[0] else 2
    for reference_type, entry in iterate_boxes(payload[4:]):
        reader = _FieldReader(entry)
        item_id = reader.read_integer(id_size)
        target_ids = [reader.read_integer(id_size) for _ in range(reader.read_integer(2))]
        if item_id in items:
            items[item_id].references.setdefault(reference_type, []).extend(filter(items.__contains__, target_ids))


def _read_properties(items: dict[int, HeifItem], payload: bytes) -> None:
    boxes = list(iterate_boxes(find_payload(payload, b"ipco")))
    for associations in (box.payload for box in iterate_boxes(payload) if box.type == b"ipma"):
        reader, size = _FieldReader(associations[4:]), 2 if associations[3] & 1 else 1
        for _ in range(reader.read_integer(4)):
            item_id = reader.read_integer(4 if associations[0] else 2)
            for _ in range(reader.read_integer(1)):
                is_essential, index = divmod(reader.read_integer(size), 1 << 8 * size - 1)
                if index and item_id in items:
                    items[item_id].properties.append((boxes[index - 1], bool(is_essential)))

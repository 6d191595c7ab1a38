"""Streams a ZIP archive without holding it in memory or on disk."""

import io
import itertools
import zipfile
from collections.abc import Buffer, Iterable, Iterator
from pathlib import Path

CHUNK_BYTES = 1 << 20


class _ChunkCollector(io.RawIOBase):
    """A stream that cannot seek, for which `zipfile` writes each member's size after its data."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Buffer) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def pop_bytes(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def stream_zip(members: Iterable[tuple[str, Path]]) -> Iterator[bytes]:
    """Yield an uncompressed archive of (name, path) pairs. A repeated name gets a number, as in "a (2).pdf"."""
    collector, used_names = _ChunkCollector(), set[str]()
    with zipfile.ZipFile(collector, "w") as archive:
        for name, path in members:
            numbered_names = (f"{Path(name).stem} ({number}){Path(name).suffix}" for number in itertools.count(2))
            name = next(item for item in itertools.chain([name], numbered_names) if item.casefold() not in used_names)
            used_names.add(name.casefold())
            with path.open("rb") as file, archive.open(zipfile.ZipInfo.from_file(path, name), "w") as member:
                while chunk := file.read(CHUNK_BYTES):
                    member.write(chunk)
                    yield collector.pop_bytes()
    yield collector.pop_bytes()

"""The bytes and text of one file, wherever it lives and however it is compressed."""

from __future__ import annotations

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO

import webencodings

from losscheck._core.errors import LogError
from losscheck._core.model import Note

CHUNK_BYTES = 1 << 20
"""Large enough to spread numpy's overhead, small enough to stay in the processor's cache."""
HEAD_BYTES = 256 << 10
"""A format must show itself this early. Config dumps above a table take a few tens of kilobytes."""
MAX_LINE_CHARS = 64 << 20
"""Progress counters that print no line end reach a few megabytes."""
MAX_UNPACKED_BYTES = 64 << 30
MAX_PACKING_RATIO = 500
"""Logs shrink 5 to 50 times. Far more, past `RATIO_FREE_BYTES`, is filler that would only waste minutes."""
RATIO_FREE_BYTES = 256 << 20

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class File:
    """A log file that can be read any number of times. `name` is what reports call it."""

    def __init__(
        self,
        name: str,
        opener: Callable[[], BinaryIO],
        local_path: str | None = None,
        neighbour: Callable[[int, str], File] | None = None,
    ) -> None:
        self.name = name
        self.local_path = local_path
        self.neighbour = neighbour
        """In a remote store: the file at a path under the folder that lies so many names above this one."""
        self.notes: list[Note] = []
        """Damage met while unpacking."""
        self._opener = opener

    @classmethod
    def local(cls, path: str, name: str | None = None) -> File:
        return cls(name or path, lambda: open(path, "rb"), path)

    @classmethod
    def of(cls, name: str, content: bytes) -> File:
        return cls(name, lambda: io.BytesIO(content))

    @cached_property
    def head(self) -> bytes:
        head = b""
        for chunk in self.chunks(HEAD_BYTES):
            head += chunk
            if len(head) >= HEAD_BYTES:
                break
        return head

    @cached_property
    def head_text(self) -> str:
        return str(webencodings.decode(self.head, "utf-8")[0])

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """The unpacked content. A cut or corrupt archive gives what it can, and leaves a note."""
        try:
            with self._opener() as raw:
                magic = raw.read(len(_ZSTD))
                raw.seek(0)
                if magic.startswith((_GZIP, _ZSTD)):
                    yield from self._unpack(raw, magic, size)
                else:
                    yield from iter(lambda: raw.read(size), b"")
        except OSError as error:
            cause = (error.strerror or str(error) or type(error).__name__).lower()
            raise LogError(self.name, f"{cause}; check the path and its permissions") from error

    def text(self) -> Iterator[str]:
        """The content as text, in pieces that may end anywhere."""
        pieces: Iterator[str] = webencodings.iter_decode(self.chunks(), "utf-8")[0]
        return pieces

    def blocks(self) -> Iterator[str]:
        """The content as text, in pieces of whole lines. Only the last can lack its line end."""
        held: list[str] = []
        for piece in self.text():
            # A final "\r" may be half of "\r\n".
            cut = (piece.rfind("\n") + 1) or (piece.rfind("\r", 0, -1) + 1)
            if cut:
                yield "".join([*held, piece[:cut]])
                held = []
            held.append(piece[cut:])
            if sum(map(len, held)) > MAX_LINE_CHARS:
                limit = f"{MAX_LINE_CHARS >> 20} MB"
                raise LogError(self.name, f"a line is longer than {limit}; remove it, or pass another file")
        if rest := "".join(held):
            yield rest

    def _unpack(self, raw: BinaryIO, magic: bytes, size: int) -> Iterator[bytes]:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        packed = gzip.GzipFile(fileobj=raw) if magic.startswith(_GZIP) else zstd.ZstdFile(raw)
        held, total = bytearray(), 0
        try:
            # Small reads, because a read that meets the damage returns nothing.
            while piece := packed.read1(64 << 10):
                held += piece
                total += len(piece)
                if total > min(MAX_UNPACKED_BYTES, max(RATIO_FREE_BYTES, MAX_PACKING_RATIO * raw.tell())):
                    limit = f"{MAX_UNPACKED_BYTES >> 30} GB or {MAX_PACKING_RATIO} times its size"
                    raise LogError(self.name, f"unpacks to more than {limit}; unpack it yourself first")
                if len(held) >= size:
                    yield bytes(held)
                    held.clear()
        except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError):
            message = f"The archive is cut or corrupt. Its first {total:,} bytes were read."
            self.notes = [Note("damaged", message, "warning")]
        if held:
            yield bytes(held)

"""Where the tensors lie in a safetensors file or a PyTorch zip, and what else the file holds."""

from __future__ import annotations

import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from losscheck._storage.pickles import PickleError, StorageRef, Stub, pickle_in, read_pickle

MAX_HEADER_BYTES = 100_000_000
"""The limit that the safetensors format sets."""
MAX_DEPTH = 100
"""A whole pickled model nests three levels for each level of its modules."""

_TORCH_TYPES = {
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "DoubleStorage": "F64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
}
WIDTHS = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1}
"""Bytes for each value of the types that can hold a NaN."""

_BOOKKEEPING = re.compile(
    r"(?i)callbacks|loops|hyper_parameters|args|config|cfg|meta|message_hub|extra_state|\w*(?:metrics?|results)"
    r"|\w*(?:loss(?:es)?|score|fitness|schedulers?)|(?:best|min|max)_(?!model|state|weights)\w+|best|\w*rng\w*"
)
"""Entries beside the weights, where inf is normal: the best score starts at it."""
_STEP_KEYS = ("global_step", "step", "iter_num", "iteration")
_ZIP, _LFS_POINTER = b"PK\x03\x04", b"version https://git-lfs"


class DamagedFileError(Exception):
    """Its message completes a sentence that begins with the file's name."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    start: int
    size: int
    """In bytes, as `start` is."""


@dataclass(frozen=True)
class Contents:
    tensors: list[Tensor]
    """Those of floating-point numbers."""
    keys: tuple[str, ...] = ()
    """The outer entries that are not empty, such as "optimizer_states"."""
    step: float | None = None


def contents_of(stream: BinaryIO, name: str) -> Contents | None:
    """None for a format that is not read, such as HDF5 or PyTorch's format from before 1.6."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    head = stream.read(32)
    if head.startswith(_LFS_POINTER):
        raise DamagedFileError("is a Git LFS pointer; run git lfs pull")
    if name.endswith(".safetensors"):
        return _safetensors(stream, size)
    if _ZIP.startswith(head[:4]):
        return _torch_zip(stream, size)
    if not any(head) and name.endswith((".pt", ".pth", ".ckpt", ".tar")):
        raise DamagedFileError("begins with zeros, as after a write that was cut off")
    return None


def _safetensors(stream: BinaryIO, size: int) -> Contents:
    stream.seek(0)
    length = int.from_bytes(stream.read(8), "little")
    if length > min(size - 8, MAX_HEADER_BYTES):
        raise DamagedFileError("is cut within its header, or is not a safetensors file")
    try:
        header = json.loads(stream.read(length))
        tensors = [
            Tensor(name, str(about["dtype"]), 8 + length + int(start), int(end) - int(start))
            for name, about in header.items()
            if name != "__metadata__"
            for start, end in [about["data_offsets"]]
        ]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise DamagedFileError("has a header that cannot be read") from None
    if any(one.size < 0 or one.start < 8 + length for one in tensors):
        raise DamagedFileError("has a header that cannot be read")
    if (whole := max((one.start + one.size for one in tensors), default=0)) > size:
        raise DamagedFileError(f"is cut: it has {size:,} of {whole:,} bytes")
    return Contents([one for one in tensors if one.dtype in WIDTHS])


def _torch_zip(stream: BinaryIO, size: int) -> Contents | None:
    try:
        with zipfile.ZipFile(stream) as archive:
            member = pickle_in(archive)
            if member is None or any(
                one.compress_type and "/data/" in one.filename for one in archive.infolist()
            ):
                return None
            saved, folder = read_pickle(archive, member), member.filename.partition("/")[0]
            tensors = [
                _locate(name, call, archive.getinfo(f"{folder}/data/{call.arguments[0].key}"), stream)
                for name, call in _tensor_calls(saved, (), set())
            ]
    except zipfile.BadZipFile:
        raise DamagedFileError("is cut or corrupt: it is not a whole zip") from None
    except PickleError as error:
        raise DamagedFileError(f"is corrupt: {error}") from None
    except (LookupError, TypeError, ValueError, EOFError, RuntimeError, struct.error, zlib.error):
        raise DamagedFileError("is corrupt: a tensor's data is missing") from None
    if any(one.start + one.size > size for one in tensors):
        raise DamagedFileError("is corrupt: a tensor's data is missing")
    return Contents(tensors, tuple(_outer_keys(saved)), _step(saved))


def _tensor_calls(node: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Stub]]:
    """The calls that would rebuild a tensor of floats, each with the keys that lead to it."""
    if not isinstance(node, dict | list | tuple) or id(node) in seen:
        return
    if len(path) > MAX_DEPTH:
        raise PickleError(f"it nests more than {MAX_DEPTH} levels deep")
    seen.add(id(node))
    if isinstance(node, Stub) and node.arguments and isinstance(node.arguments[0], StorageRef):
        if _dtype(node):
            yield (
                ".".join(key for key in path if key not in ("", "_modules", "_parameters", "_buffers")),
                node,
            )
        return
    children: list[tuple[Any, Any]] = list(node.items() if isinstance(node, dict) else enumerate(node))
    if isinstance(node, Stub):
        children += [("", part) for part in (*node.arguments, node.state)]
    for key, child in children:
        name = str(key) if isinstance(key, str | int) else ""
        if path or not _BOOKKEEPING.fullmatch(name):
            yield from _tensor_calls(child, (*path, name), seen)


def _dtype(call: Stub) -> str | None:
    """Newer types have no storage class, and are named in an argument of their own."""
    is_named = call.origin == "_rebuild_tensor_v3"
    return _TORCH_TYPES.get(
        getattr(call.arguments[6], "origin", "") if is_named else call.arguments[0].type_name
    )


def _locate(name: str, call: Stub, member: zipfile.ZipInfo, stream: BinaryIO) -> Tensor:
    """A tensor may be a view of part of its storage, and the rest need not hold numbers."""
    dtype, (_, offset, shape, strides, *_) = str(_dtype(call)), call.arguments
    values = (
        1 + sum((int(n) - 1) * int(stride) for n, stride in zip(shape, strides, strict=True))
        if all(shape)
        else 0
    )
    skip, size = int(offset) * WIDTHS[dtype], values * WIDTHS[dtype]
    if size and not 0 <= skip < skip + size <= member.file_size:
        raise ValueError(name)
    stream.seek(member.header_offset)
    name_length, extra_length = struct.unpack("<26xHH", stream.read(30))
    return Tensor(name, dtype, member.header_offset + 30 + name_length + extra_length + skip, size)


def _outer_keys(saved: Any, levels: int = 2) -> Iterator[str]:
    """Composer and DeepSpeed keep their state one level down. A key with a dot names a weight."""
    for key, value in saved.items() if isinstance(saved, dict) and levels else ():
        is_filled = isinstance(value, dict | list) and bool(value or getattr(value, "state", None))
        if isinstance(key, str) and "." not in key and is_filled:
            yield key
            yield from () if _BOOKKEEPING.fullmatch(key) else _outer_keys(value, levels - 1)


def _step(saved: Any) -> float | None:
    updates = next((count for key in _STEP_KEYS if (count := _count(saved, key)) is not None), None)
    # Lightning's `global_step` counts every optimizer's updates, but its loggers count batches.
    batches = _count(saved, "loops", "fit_loop", "epoch_loop.state_dict", "_batches_that_stepped")
    if updates is None or batches is None:
        return updates
    # Within an epoch, the batch that has just ended is not counted yet.
    return batches if batches and updates % batches == 0 else batches + 1


def _count(value: Any, *keys: str) -> int | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) and 0 <= value < 2**53 else None

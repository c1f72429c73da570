import gzip
import random
import sys

import pytest

from losscheck._core.errors import LogError
from losscheck._storage import files as _files
from losscheck._storage.files import File

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RNG = random.Random(0)
TEXT = "".join(f"step {step} loss {RNG.random()} é\n" for step in range(20_000))


def text_of(file):
    return "".join(file.blocks())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
def test_text_is_the_same_however_it_is_saved(encoding, pack):
    assert text_of(File.of("log", pack(TEXT.encode(encoding)))) == TEXT


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_cut_archive_gives_its_start_and_a_note(pack):
    packed = pack(TEXT.encode())
    file = File.of("log", packed[: len(packed) * 3 // 4])
    text = text_of(file)
    assert len(text) > len(TEXT) / 2
    assert TEXT.startswith(text[:-1])
    assert [note.code for note in file.notes] == ["damaged"]


def test_blocks_end_with_their_lines():
    blocks = list(File.of("log", TEXT.replace("\n", "\r\n").encode() * 5).blocks())
    assert len(blocks) > 2
    assert all(block.endswith("\r\n") for block in blocks)


def test_an_endless_line_is_refused():
    with pytest.raises(LogError, match="a line is longer than 64 MB"):
        text_of(File.of("log", b"x" * (_files.MAX_LINE_CHARS + 1)))


def test_an_archive_of_filler_is_refused(monkeypatch):
    monkeypatch.setattr(_files, "RATIO_FREE_BYTES", 1 << 20)
    with pytest.raises(LogError, match="500 times its size"):
        text_of(File.of("log", zstd.compress(b"\n" * (20 << 20))))


def test_an_archive_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(_files, "MAX_UNPACKED_BYTES", 100_000)
    with pytest.raises(LogError, match="unpack it yourself"):
        text_of(File.of("log", gzip.compress(TEXT.encode())))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(LogError, match=r"gone\.log: no such file"):
        text_of(File.local(str(tmp_path / "gone.log")))

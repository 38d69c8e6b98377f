"""Files that may be compressed. Reading goes by the content, and writing by the suffix."""

import bz2
import contextlib
import gzip
import lzma
import os
import zlib
from collections.abc import Iterator
from typing import Any

from dualsvm.formats.atomic import atomic

BY_SUFFIX: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
BY_START: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}


@contextlib.contextmanager
def unpacked(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a binary file to read. Damage that shows inside the block is a ValueError."""
    with open(path, "rb") as file:
        codec = next((codec for start, codec in BY_START.items() if file.peek(8).startswith(start)), None)
        try:
            with codec.open(file) if codec else file as content:
                yield content
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} is damaged or cut short: {error}") from error


@contextlib.contextmanager
def packed(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a binary file that is written whole or not at all."""
    codec = BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    with atomic(path) as file, codec.open(file, "wb") if codec else contextlib.nullcontext(file) as content:
        yield content

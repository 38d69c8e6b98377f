"""Files that are written whole or not at all, and files that may be compressed."""

import bz2
import contextlib
import gzip
import lzma
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

BY_SUFFIX: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
BY_START: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}


@contextlib.contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block ends without an error.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with atomic(f"{folder}/note") as file:
    ...         _ = file.write(b"whole")
    ...     os.listdir(folder)
    ['note']
    """
    if (descriptor := _descriptor(path)) is not None:  # Whoever opened it would never see a file in its place.
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    final = Path(os.path.realpath(path))  # A link stays a link.
    draft = final.with_name(f".{final.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)  # A private file stays private.
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename == str(draft):
            error.filename = os.fspath(path)  # The user has never heard of the draft.
        raise


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file descriptor that `path` names, as /dev/stdout, /dev/fd/3 and links to them do."""
    link = Path(path)
    while link.exists():
        if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


@contextlib.contextmanager
def unpacked(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a binary file to read, decompressed if its content says so. Damage inside the block is a ValueError."""
    with open(path, "rb") as file:
        codec = next((codec for start, codec in BY_START.items() if file.peek(8).startswith(start)), None)
        try:
            with codec.open(file) if codec else file as content:
                yield content
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path} is damaged or cut short: {error}") from error


@contextlib.contextmanager
def packed(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a binary file that is written whole or not at all, compressed if its suffix says so."""
    codec = BY_SUFFIX.get(os.path.splitext(path)[1].lower())
    with atomic(path) as file, codec.open(file, "wb") if codec else contextlib.nullcontext(file) as content:
        yield content

"""Our model file: a tree of JSON values and arrays, with a version and a checksum. docs/model-file.md specifies it."""

import json
import math
import os
import re
import struct
from collections.abc import Callable
from typing import Any
from zlib import crc32

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import CHUNK, Matrix, canonical, spans
from dualsvm.runtime.files import atomic

VERSION = 2
MAGIC = b"\x89DUALSVM"
PREFIX = struct.Struct("<8sIIQQ")  # MAGIC, VERSION, the CRC-32 of all that follows, and the sizes of text and data.
ALIGN = 64
MAX_TEXT = 1 << 27  # Bytes of JSON. Whatever grows with the rows is in the arrays.
DTYPE = re.compile(r"\|b1|\|[iu]1|<[iu][248]|<f[248]|(<U|\|S)[1-9]\d{0,6}|<[Mm]8(\[\d*[a-zA-Z]+\])?")
NARROWER = {  # For each type that is worth narrowing, the others that may hold its values. "bits" holds 0 and 1.
    "<f8": ("bits", "|u1", "|i1", "<u2", "<i2", "<f2", "<f4", "<i4"),
    "<i8": ("|u1", "<u2", "<i4"),
    "<i4": ("|u1", "<u2"),
}
NARROW_FROM = 256  # Entries. Fewer take less room than the record that would describe them.

Record = dict[str, Any]  # Its key "$" says what it stands for.


def write(path: str | os.PathLike[str], root: Any, pack: Callable[[Any], Record]) -> None:
    """Write `root` atomically. `pack` turns each object that the format does not know into a record."""
    pieces: list[Any] = []
    size = 0

    def array(value: Matrix) -> Record:
        nonlocal size
        order: Any = "F" if value.flags.fnc else "C"  # Rounding can depend on it.
        flat = np.ascontiguousarray(value.ravel(order), value.dtype.newbyteorder("<"))
        if not DTYPE.fullmatch(flat.dtype.str):
            raise ValueError(f"A model file cannot hold an array of type {value.dtype}.")
        record = {"$": "array", "dtype": flat.dtype.str, "shape": value.shape, "order": order, "offset": size}
        if stored := narrowest(flat):
            record["stored"] = stored
            flat = np.packbits(flat != 0) if stored == "bits" else flat.astype(stored)
        pieces.extend([flat.view(np.uint8), bytes(-flat.nbytes % ALIGN)])
        size += flat.nbytes + len(pieces[-1])
        return record

    def encode(value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {"$": "scalar", "array": array(np.asarray(value))}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$": "float", "text": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if type(value) in (list, tuple, range):
            items = [encode(item) for item in value]
            return {"$": "tuple", "items": items} if isinstance(value, tuple) else items
        if isinstance(value, dict):
            if all(isinstance(key, str) and key != "$" for key in value):
                return {key: encode(item) for key, item in value.items()}
            return {"$": "map", "keys": encode(list(value)), "values": encode(list(value.values()))}
        if isinstance(value, np.ndarray):
            if hasattr(value, "mask"):
                return {"$": "masked", "data": encode(np.ma.getdata(value)), "mask": array(np.ma.getmaskarray(value))}
            if value.dtype.kind in "OT":
                return {"$": "objects", "shape": value.shape, "items": encode(value.ravel().tolist())}
            return array(value)
        if sp.issparse(value):
            X = canonical(value)
            return {"$": "csr", "shape": X.shape} | encode({"data": X.data, "indices": X.indices, "indptr": X.indptr})
        return {key: encode(item) for key, item in pack(value).items()}

    text = json.dumps(encode(root), allow_nan=False, separators=(",", ":")).encode()
    text += b" " * (-(PREFIX.size + len(text)) % ALIGN)
    if len(text) > MAX_TEXT:
        raise ValueError(f"The model's names and labels take more than the limit of {MAX_TEXT >> 20} MB.")
    checksum = crc32(text)
    for piece in pieces:
        checksum = crc32(piece, checksum)
    with atomic(path) as file:
        file.writelines([PREFIX.pack(MAGIC, VERSION, checksum, len(text), size), text, *pieces])


def read(path: str | os.PathLike[str], unpack: Callable[[Record], Any]) -> Any:
    """The root of a file. `unpack` rebuilds the records of `pack`, innermost first. Any fault is a ValueError."""
    text, data = _contents(path)
    end = 0

    def array(dtype: str, shape: list[int], order: Any, offset: int, stored: str | None = None) -> Matrix:
        nonlocal end
        need(DTYPE.fullmatch(dtype) and order in ("C", "F"), f"an array has the unknown type {dtype!r}")
        need(all(type(length) is int and 0 <= length < 2**48 for length in shape), "an array has an impossible shape")
        # No byte serves twice, so the work of loading is bounded by the size of the file.
        need(end <= offset and not offset % ALIGN, "the arrays are out of order")
        need(stored is None or stored in NARROWER[dtype], f"an array is stored in the unknown type {stored!r}")
        count = math.prod(shape)
        end = offset + (-(-count // 8) if stored == "bits" else np.dtype(stored or dtype).itemsize * count)
        need(end <= len(data), "an array is larger than the file")
        raw = data[offset:end]
        flat = np.unpackbits(raw, count=count) if stored == "bits" else raw.view(stored or dtype)
        need(flat.dtype.kind != "U" or flat.view("<u4").max(initial=0) <= 0x10FFFF, "a text is not Unicode")
        is_small = 2 * len(raw) < len(data)  # As a view, it would keep the whole file in memory.
        return flat.astype(np.dtype(dtype).newbyteorder("="), copy=is_small).reshape(shape, order=order)

    builders: dict[str, Callable[..., Any]] = {
        "array": array,
        "scalar": lambda array: array[()],
        "float": lambda text: float(text),
        "tuple": lambda items: tuple(items),
        "map": lambda keys, values: dict(zip(keys, values, strict=True)),
        "masked": lambda data, mask: np.ma.MaskedArray(data, mask),
        "objects": lambda shape, items: np.fromiter(items, object).reshape(shape),
        "csr": _csr,
    }

    def decode(record: Record) -> Any:
        if record.get("$") in builders:
            return builders[record.pop("$")](**record)
        return unpack(record) if "$" in record else record

    try:
        return json.loads(text, object_hook=decode)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, MemoryError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is not a consistent model: {fault}.") from error


def need(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def need_array(value: Any, name: str, kind: Any, *shape: int, sparse: bool = False, infinite: bool = False) -> None:
    is_array = type(value) is np.ndarray or (sparse and sp.issparse(value))
    need(is_array and np.issubdtype(value.dtype, kind), f"{name} is not an array of {kind.__name__}")
    need(value.shape == shape, f"{name} has the shape {value.shape}, which does not suit the rest of the model")
    entries = value.data if sp.issparse(value) else value
    ends = np.array([entries.min(initial=0), entries.max(initial=0)])  # They need no memory, and NaN reaches them.
    need(not np.isnan(ends).any() and (infinite or np.isfinite(ends).all()), f"{name} holds NaN or infinity")


def narrowest(flat: Matrix) -> str | None:
    """The first of the `NARROWER` types that gives back every bit of the entries, if there is one."""

    def holds(stored: str, part: Matrix) -> bool:
        with np.errstate(all="ignore"):
            again = part.astype(bool if stored == "bits" else stored).astype(part.dtype)
        return np.array_equal(again.view(f"i{part.itemsize}"), part.view(f"i{part.itemsize}"))

    if len(flat) < NARROW_FROM:
        return None
    parts = [flat[:: len(flat) // NARROW_FROM], *(flat[part] for part in spans(len(flat), CHUNK // 16))]
    types = NARROWER.get(flat.dtype.str, ())
    return next((stored for stored in types if all(holds(stored, part) for part in parts)), None)


def _contents(path: str | os.PathLike[str]) -> tuple[bytes, Matrix]:
    with open(path, "rb") as file:
        prefix = file.read(PREFIX.size)
        actual = os.fstat(file.fileno()).st_size
        if prefix.startswith(b"svm_type"):
            raise ValueError(f"{path} is a LIBSVM model. Use dualsvm.read_libsvm_model, or the command dsvm-predict.")
        need(prefix.startswith(MAGIC), f"{path} is not a dualsvm model file.")
        need(len(prefix) == PREFIX.size, f"{path} is cut short.")
        _, version, checksum, text_size, data_size = PREFIX.unpack(prefix)
        need(
            version <= VERSION, f"{path} is in format {version}, newer than this release's {VERSION}. Upgrade dualsvm."
        )
        stated = PREFIX.size + text_size + data_size
        need(actual >= stated, f"{path} is cut short: it has {actual:,} of its {stated:,} bytes.")
        need(actual == stated, f"{path} is damaged: it has {actual:,} bytes, and should have {stated:,}.")
        need(text_size <= MAX_TEXT, f"{path} is too large: its JSON part is past the limit of {MAX_TEXT >> 20} MB.")
        try:
            text = file.read(text_size)
            data = np.empty(data_size, np.uint8)
        except MemoryError:
            raise ValueError(f"{path} is too large: its {actual:,} bytes do not fit in memory.") from None
        file.readinto(data.data)
    need(version and crc32(data.data, crc32(text)) == checksum, f"{path} is damaged: its checksum is wrong.")
    return text, data


def _csr(shape: list[int], data: Matrix, indices: Matrix, indptr: Matrix) -> sp.csr_array:
    kinds = data.dtype == np.float64 and indices.dtype.kind == indptr.dtype.kind == "i"
    need(kinds and len(shape) == 2 and data.shape == indices.shape, "a sparse matrix has parts of the wrong kind")
    # SciPy checks these only when there are entries, and its compiled code relies on them.
    need(indptr[-1] == len(data) and (indptr[1:] >= indptr[:-1]).all(), "a sparse matrix has rows out of order")
    return canonical(sp.csr_array((data, indices, indptr), shape=tuple(shape)))

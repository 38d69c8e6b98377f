"""The GPU, through CuPy."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import scipy.sparse as sp


class Device(NamedTuple):
    """All that differs between a GPU and its stand-in."""

    xp: Any  # A module like `numpy`.
    csr: Callable[[Any], Any]  # From SciPy's CSR to the device's.
    to_host: Callable[[Any], Any]
    free_bytes: Callable[[], int]
    working: Callable[[], AbstractContextManager[None]]  # Surrounds a thread's work, and waits for it to end.


def gpu() -> Device:
    """CuPy's current device."""
    try:
        import cupy
        import cupyx.scipy.sparse
    except ImportError as error:
        raise ImportError(
            "backend='cuda' needs CuPy, which could not be imported. Install the one that suits the CUDA version that"
            " nvidia-smi shows: pip install 'dualsvm[cuda12]' or 'dualsvm[cuda13]'. Or use backend='cpu'."
        ) from error
    try:
        cupy.cuda.runtime.memGetInfo()
    except RuntimeError as error:
        raise RuntimeError(
            f"backend='cuda' found no usable GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use"
            " backend='cpu'."
        ) from error
    memory, number = cupy.get_default_memory_pool(), cupy.cuda.runtime.getDevice()

    def free_bytes() -> int:
        free = cupy.cuda.runtime.memGetInfo()[0] + memory.free_bytes()  # The pool keeps the blocks that it has freed.
        return min(free, memory.get_limit() - memory.used_bytes()) if memory.get_limit() else free

    @contextlib.contextmanager
    def working() -> Iterator[None]:
        # The current device belongs to a thread. With a stream for each, no thread waits for another's work.
        with cupy.cuda.Device(number), cupy.cuda.Stream.ptds as stream:
            try:
                yield
            finally:
                stream.synchronize()

    return Device(cupy, lambda X: cupyx.scipy.sparse.csr_matrix(sp.csr_matrix(X)), cupy.asnumpy, free_bytes, working)

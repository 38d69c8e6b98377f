"""The GPU, through CuPy."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import scipy.sparse as sp

from dualsvm.runtime.threads import inherited


class Device(NamedTuple):
    """All that differs between a GPU and its stand-in."""

    xp: Any  # A module like `numpy`.
    csr: Callable[[Any], Any]  # From SciPy's CSR to the device's.
    to_host: Callable[[Any], Any]
    free_bytes: Callable[[], int]
    working: Callable[[], AbstractContextManager[None]]  # Surrounds a thread's work, and waits for it to end.


@contextlib.contextmanager
def same_device_in_helpers() -> Iterator[None]:
    """The current device belongs to a thread, so the threads that help this one must be given it."""
    enter = inherited.get()
    if cupy := sys.modules.get("cupy"):  # Or else no device can have been chosen.
        with contextlib.suppress(RuntimeError):  # There is no GPU. What needs one says so.
            enter = functools.partial(_on_device, cupy.cuda.Device, cupy.cuda.runtime.getDevice(), enter)
    token = inherited.set(enter)
    try:
        yield
    finally:
        inherited.reset(token)


@contextlib.contextmanager
def _on_device(device: Callable[[int], Any], number: int, outer: Callable[[], Any]) -> Iterator[None]:
    with outer(), device(number):
        yield


def gpu() -> Device:
    """CuPy's current device."""
    try:
        import cupy
        import cupyx.scipy.sparse
    except ImportError as error:
        raise ImportError(
            "backend='cuda' needs CuPy, which could not be imported. Install the one for your CUDA Toolkit (see"
            " nvcc --version): pip install 'dualsvm[cuda12]' or 'dualsvm[cuda13]'. With only a driver, install"
            " 'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]', which bring the toolkit. Or use backend='cpu'."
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

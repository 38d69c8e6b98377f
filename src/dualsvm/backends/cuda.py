"""backend="cuda": the array Gram on CuPy."""

import contextlib
import copy
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.backends.array import ArrayGram
from dualsvm.backends.array_rows import Device
from dualsvm.backends.cpu import SMALL, Backend, need_formula
from dualsvm.data import Rows
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.kernels.gram import Gram
from dualsvm.models.model import Model
from dualsvm.runtime.pool import Pool

HOST = 1  # DLPack's code for the CPU's memory.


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
    memory = cupy.get_default_memory_pool()

    def free_bytes() -> int:
        free = cupy.cuda.runtime.memGetInfo()[0] + memory.free_bytes()  # The pool keeps the blocks that it has freed.
        return min(free, memory.get_limit() - memory.used_bytes()) if memory.get_limit() else free

    return Device(cupy, lambda X: cupyx.scipy.sparse.csr_matrix(sp.csr_matrix(X)), cupy.asnumpy, free_bytes)


class CudaBackend(Backend):
    def __init__(self) -> None:
        self._twins: weakref.WeakKeyDictionary[Model, Model] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            if type(error).__name__ != "OutOfMemoryError":  # CuPy's own; the host's says enough.
                raise
            raise MemoryError(
                f"The GPU is out of memory ({error}). It must hold the rows in float32 and in float64. Free some of"
                " its memory, raise CUPY_GPU_MEMORY_LIMIT if that is set, or use backend='cpu' or 'dask'."
            ) from None  # The traceback's arrays would keep the memory.

    def to_host(self, values: Any) -> Any:
        """Rows are validated and centred on the host, which costs one copy for the whole fit."""
        if type(values).__module__.startswith("cupyx"):
            return values.get()
        if not hasattr(values, "__dlpack__"):
            return values
        if values.__dlpack_device__()[0] == HOST:
            return values if hasattr(values, "__array__") else np.from_dlpack(values)
        device = gpu()
        return device.to_host(device.xp.from_dlpack(values))

    def gram(self, kernel: Any, X: Rows, pool: Pool) -> Gram:
        need_formula(kernel, "cuda")
        exact = X.shape[0] <= SMALL or isinstance(kernel, Linear)
        return ArrayGram(kernel, X, np.float64 if exact else np.float32, gpu())

    def place(self, model: Model) -> Model:
        if not isinstance(model.kernel, Kernel) or isinstance(model.kernel, Linear) or not len(model.support):
            return model  # There are no kernel values to compute.
        if model not in self._twins:
            try:
                device = gpu()
            except (ImportError, RuntimeError):
                warnings.warn("No GPU is usable here, so this model predicts on the CPU.", stacklevel=2)
                self._twins[model] = copy.copy(model)
            else:
                self._twins[model] = model.through(ArrayGram(model.kernel, model.support_vectors, np.float64, device))
        return self._twins[model]

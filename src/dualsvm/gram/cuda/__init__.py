"""backend="cuda": kernel values and products on a GPU, through CuPy."""

import contextlib
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.gram.backends import Backend, need_formula
from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.cuda.array import ArrayGram
from dualsvm.gram.cuda.device import gpu, same_device_in_helpers
from dualsvm.gram.cuda.fused import FusedGram
from dualsvm.gram.prediction import on_cpu, through
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import Rows
from dualsvm.runtime.threads import Pool

HOST = 1  # DLPack's code for the CPU's memory.


class CudaBackend(Backend):
    local = "cuda"

    def __init__(self) -> None:
        self._twins: weakref.WeakKeyDictionary[Model, Model] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with same_device_in_helpers():
                yield
        except MemoryError as error:
            if type(error).__name__ != "OutOfMemoryError":  # CuPy's own; the host's says enough.
                raise
            raise MemoryError(
                f"The GPU is out of memory ({error}). It must hold the rows in float32 and in float64. Free some of"
                " its memory, raise CUPY_GPU_MEMORY_LIMIT if that is set, or use backend='cpu' or 'dask'."
            ) from None  # The traceback's arrays would keep the memory.

    def to_host(self, values: Any) -> Any:
        """Rows are validated on the host, which costs one copy for the whole fit."""
        if type(values).__module__.startswith("cupyx"):
            return values.get()
        if not hasattr(values, "__dlpack__"):
            return values
        if values.__dlpack_device__()[0] == HOST:
            return values if hasattr(values, "__array__") else np.from_dlpack(values)
        device = gpu()
        return device.to_host(device.xp.from_dlpack(values))

    def gram(self, kernel: Any, X: Rows, pool: Pool, largest: int | None = None) -> Gram:
        need_formula(kernel, "cuda")
        if isinstance(kernel, Linear):
            return ArrayGram(kernel, X, np.float64, gpu(), pool)
        return FusedGram(kernel, X, np.float32 if (largest or X.shape[0]) > SMALL else np.float64, gpu(), pool)

    def place(self, model: Model) -> Model:
        if not isinstance(model.kernel, Kernel) or isinstance(model.kernel, Linear) or not len(model.support):
            return on_cpu(model)  # There are no kernel values to compute.
        if model not in self._twins:
            try:
                device = gpu()
            except (ImportError, RuntimeError):
                warnings.warn("No GPU is usable here, so this model predicts on the CPU.", stacklevel=2)
                self._twins[model] = on_cpu(model)
            else:
                gram = FusedGram(model.kernel, model.support_vectors, np.float64, device, Pool(1))
                self._twins[model] = through(model, gram)
        return self._twins[model]

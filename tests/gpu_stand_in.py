"""A stand-in for CuPy, made of NumPy and SciPy. It can also run the fused tile, slowly, on threads of the CPU."""

import contextlib
import ctypes
import itertools
import re
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
from llvmlite import binding


class OnDevice(np.ndarray):
    """Like a CuPy array, it refuses to mix with an array of the host."""

    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        assert not any(type(each) is np.ndarray and each.ndim for each in (*inputs, *out)), "host and device mixed"
        if out:
            options["out"] = tuple(map(np.asarray, out))
        inputs = [np.asarray(each) if isinstance(each, OnDevice) else each for each in inputs]
        return np.asarray(getattr(ufunc, method)(*inputs, **options)).view(OnDevice)


class SparseOnDevice:
    def __init__(self, X):
        self.X = X

    data = property(lambda self: self.X.data.view(OnDevice), lambda self, new: setattr(self.X, "data", np.asarray(new)))
    shape = property(lambda self: self.X.shape)
    T = property(lambda self: SparseOnDevice(self.X.T))

    def __getitem__(self, key):
        return SparseOnDevice(self.X[key])

    def __matmul__(self, dense):
        assert isinstance(dense, OnDevice), "host and device mixed"
        return (self.X @ np.asarray(dense)).view(OnDevice)

    def astype(self, dtype):
        return SparseOnDevice(self.X.astype(dtype))

    def power(self, n):
        return SparseOnDevice(self.X.power(n))

    def copy(self):
        return SparseOnDevice(self.X.copy())

    def toarray(self):
        return self.X.toarray().view(OnDevice)


class Memory:
    def __init__(self, size):
        self.bytes = np.empty(size, np.uint8)
        self.ptr, self.device_id = self.bytes.ctypes.data, 0

    def copy_from_host_async(self, address, size, stream):
        ctypes.memmove(self.ptr, address, size)


class Stream(contextlib.AbstractContextManager):
    ptr, synchronize = 0, int

    def __exit__(self, *_):
        pass


class Module:
    """Loads LLVM's instructions, as they are before they become PTX. Each thread of a block is a Python thread."""

    state = threading.local()

    def load(self, text):
        calls = {"barrier0": self.wait} | {
            f"read.ptx.sreg.{name}": lambda name=name: self.state.registers[name]
            for name in ("tid.x", "ctaid.x", "ctaid.y", "nctaid.y")
        }
        self.callbacks = {name: ctypes.CFUNCTYPE(ctypes.c_int32)(call) for name, call in calls.items()}
        for name, callback in self.callbacks.items():
            binding.add_symbol(f"stand.in.{name}", ctypes.cast(callback, ctypes.c_void_p).value)
        text = re.sub(r"addrspace\(\d\)|ptx_kernel|target .*", "", text.decode().replace("llvm.nvvm", "stand.in"))
        machine = binding.Target.from_default_triple().create_target_machine(opt=0)
        module = binding.parse_assembly(text.replace("addrspacecast", "bitcast"))
        self.engine = binding.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()

    def wait(self):
        return self.state.barrier.wait(60)

    def get_function(self, name):
        def launch(grid, block, arguments):
            function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(
                self.engine.get_function_address(name)
            )

            def run(thread):
                self.state.barrier = barrier
                for x, y in itertools.product(*map(range, grid)):
                    self.state.registers = {"tid.x": thread, "ctaid.x": x, "ctaid.y": y, "nctaid.y": grid[1]}
                    function(*arguments)
                    self.wait()

            barrier, threads = (
                threading.Barrier(*block),
                [threading.Thread(target=run, args=[t]) for t in range(*block)],
            )
            for step, thread in itertools.product(("start", "join"), threads):
                getattr(thread, step)()

        return launch


def modules():
    """A `cupy` and a `cupyx` that have only the names that the back end may use, and 16 MB free."""
    cupy, cupyx = ModuleType("cupy"), ModuleType("cupyx")
    for name in ("asarray", "ascontiguousarray", "concatenate", "empty", "zeros", "ones", "flatnonzero", "from_dlpack"):
        setattr(cupy, name, lambda *arguments, name=name: getattr(np, name)(*arguments).view(OnDevice))
    for name in ("exp", "log", "sqrt", "tanh", "minimum", "maximum", "square", "subtract"):
        setattr(cupy, name, getattr(np, name))
    cupy.where = lambda *arguments: np.where(*arguments).view(OnDevice)
    cupy.asnumpy, cupy.ndarray, cupyx.empty_pinned = np.array, OnDevice, np.empty
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            memGetInfo=lambda: (16 << 20, 16 << 20),
            getDevice=int,
            memsetAsync=lambda *arguments: ctypes.memset(*arguments[:3]),
        ),
        alloc=Memory,
        Device=contextlib.nullcontext,
        Stream=SimpleNamespace(ptds=Stream()),
        Module=Module,
    )
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=int, get_limit=int)
    cupyx.scipy = SimpleNamespace(sparse=SimpleNamespace(csr_matrix=SparseOnDevice))
    return {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": cupyx.scipy, "cupyx.scipy.sparse": cupyx.scipy.sparse}

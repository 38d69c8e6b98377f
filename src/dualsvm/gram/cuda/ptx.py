"""A GPU function written in Python: `runtime.simd` writes its LLVM instructions, and LLVM turns those into PTX."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from dualsvm.runtime.simd import Code, Memory, Value

_TRIPLE, _OLDEST = "nvptx64-nvidia-cuda", "sm_60"  # The driver compiles the PTX for the card at hand.
_GLOBAL, _SHARED = 1, 3  # Address spaces.
_TYPES = {np.float32: ir.FloatType(), np.float64: ir.DoubleType(), np.intp: ir.IntType(64)}


class GpuCode(Code):
    """The code of one thread. Each parameter is an array of the NumPy type that is given, or an `int`."""

    def __init__(self, name: str, dtype: Any, parameters: list[Any]) -> None:
        self.module = ir.Module()
        self.module.triple = _TRIPLE
        kinds = [ir.IntType(64) if kind is int else _TYPES[kind].as_pointer(_GLOBAL) for kind in parameters]
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), kinds), name)
        function.calling_convention = "ptx_kernel"
        super().__init__(ir.IRBuilder(function.append_basic_block()), dtype, 1)
        self.arguments: list[Any] = [
            Value(self, argument) if kind is int else self._memory(argument, kind)
            for argument, kind in zip(function.args, parameters)
        ]

    def _memory(self, pointer: Any, dtype: Any) -> Memory:
        return Memory(self, self.builder.addrspacecast(pointer, _TYPES[dtype].as_pointer()))

    def _intrinsic(self, name: str, result: Any) -> Any:
        function = cgutils.get_or_insert_function(self.module, ir.FunctionType(result, []), f"llvm.nvvm.{name}")
        return self.builder.call(function, [])

    def register(self, name: str) -> Value:
        """tid.x is the thread's number in its block, ctaid.x and .y the block's, and nctaid.y the count of blocks."""
        return Value(self, self.builder.zext(self._intrinsic(f"read.ptx.sreg.{name}", ir.IntType(32)), ir.IntType(64)))

    def barrier(self) -> None:
        """Wait for all the threads of the block."""
        self._intrinsic("barrier0", ir.VoidType())

    def shared(self, dtype: Any, size: int) -> Memory:
        """Fast memory that the threads of a block share."""
        array = ir.ArrayType(_TYPES[dtype], size)
        variable = ir.GlobalVariable(self.module, array, self.module.get_unique_name("shared"), _SHARED)
        variable.linkage, variable.initializer, variable.align = "internal", array(ir.Undefined), 16
        return self._memory(self.builder.bitcast(variable, _TYPES[dtype].as_pointer(_SHARED)), dtype)

    def consecutive(self, memory: Memory, count: int) -> list[Value]:
        """Entries that start at a multiple of 16 bytes, read in few instructions."""
        kind = ir.VectorType(memory.pointer.type.pointee, count)
        vector = self.builder.load(self.builder.bitcast(memory.pointer, kind.as_pointer()), align=16)
        picks = [ir.VectorType(ir.IntType(32), 1)([k]) for k in range(count)]
        return [Value(self, self.builder.shuffle_vector(vector, vector, pick)) for pick in picks]

    @contextlib.contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self.builder.if_then(condition):
            yield

    def finish(self) -> str:
        """The PTX."""
        self.builder.ret_void()
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        machine = binding.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST, opt=3)
        self.module.data_layout = str(machine.target_data)
        with global_compiler_lock:  # Numba's threads use the same LLVM.
            module = binding.parse_assembly(str(self.module))
            passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
            passes.getModulePassManager().run(module, passes)
            return machine.emit_assembly(module)

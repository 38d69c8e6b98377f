"""Two changes to Numba's compiler, which together save about a quarter of a first fit's time."""

import gc
from typing import Any

from numba.core.compiler import Compiler


class LeafCompiler(Compiler):
    """Pauses the garbage collector, which would walk the compiler's many objects again and again."""

    def compile_extra(self, function: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class InnerCompiler(Compiler):
    """Leaves a function for its callers to optimise and to turn into machine code, since they do so in any case.

    This calls Numba's internals. If they have changed, the function is compiled as usual.
    """

    def define_pipelines(self) -> Any:
        library = self.state.library = self.state.targetctx.codegen().create_library("inner")
        if hasattr(library, "_final_module") and hasattr(library, "_shared_module"):
            library._optimize_final_module = lambda: _share_only(library)
        return super().define_pipelines()


def _share_only(library: Any) -> None:
    """Callers link the shared module. The final one goes to the code generator, which skips what is external."""
    library._shared_module = library._final_module.clone()
    for shared, final in zip(library._shared_module.functions, library._final_module.functions):
        if not final.is_declaration:
            final.linkage = "available_externally"
            if shared.linkage.name == "external":
                shared.linkage = "linkonce_odr"

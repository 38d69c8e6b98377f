"""Inspects each leaf as it is compiled, for loops whose result would depend on where the arrays lie.

LLVM compiles a loop that stores to an array twice, as vectors and as scalars, and picks one when it runs, by how near
the arrays are to each other. If the loop also sums floats, the two add in different orders.
"""

import re

from numba.core import event

_VECTOR_LOOP = re.compile(r"^vector\.body[\w.]*:.*?\n\n", re.MULTILINE | re.DOTALL)
_CARRIED = re.compile(r"phi <\d+ x (?:double|float)>.*\[ (%\S+), %vector\.body")
_STORE = re.compile(r"^  store |llvm\.masked\.(store|scatter)", re.MULTILINE)


def stores_and_sums(llvm):
    """Whether a vectorised loop in this code does both."""
    loops = filter(_STORE.search, _VECTOR_LOOP.findall(llvm))
    sums = r" = (fadd|fsub|fmul|select) .*reassoc"
    return any(re.search(re.escape(name) + sums, loop) for loop in loops for name in _CARRIED.findall(loop))


class Inspector(event.Listener):
    def __init__(self):
        self.offenders = []

    def on_start(self, compilation):
        pass

    def on_end(self, compilation):
        leaf, signature = compilation.data["dispatcher"], tuple(compilation.data["args"])
        ours = leaf.py_func.__module__.startswith("dualsvm.")
        if ours and signature in leaf.overloads and stores_and_sums(leaf.inspect_llvm(signature)):
            self.offenders.append(f"{leaf.py_func.__module__}.{leaf.py_func.__name__}")

"""Our changes to Numba's compiler leave its answers, and the garbage collector, as they were."""

import gc

import numba
import pytest

from dualsvm.runtime.compiler import LeafCompiler
from dualsvm.runtime.jit import inner


def compiled(function):
    return numba.njit(pipeline_class=LeafCompiler)(function)


def test_an_inner_function_serves_several_leaves_and_is_optimised_only_there():
    twice = inner(lambda x: 2 * x)
    four_times = inner(lambda x: twice(twice(x)))
    assert compiled(lambda x: four_times(x) + 1)(3) == 13
    assert compiled(lambda x: four_times(x) + twice(x))(3) == 18
    assert "available_externally" in four_times.inspect_llvm(four_times.signatures[0])


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_after_an_error(was_enabled):
    gc.enable() if was_enabled else gc.disable()
    try:
        with pytest.raises(numba.TypingError):
            compiled(lambda x: x.missing)(1)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()

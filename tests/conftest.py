import os
import signal
import sys

import gpu_stand_in
import pytest
from compiled_loops import Inspector
from numba.core import event

from dualsvm.gram import cuda
from dualsvm.gram.cuda.array import ArrayGram

# A shell ignores Ctrl-C for its background jobs, and Python then keeps that. Several tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Two tools that the exports are tested in would otherwise report their use to their makers.
os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")


@pytest.fixture(autouse=True)
def repeatable_loops():
    with event.install_listener("numba:compile", Inspector()) as inspector:
        yield
    assert not inspector.offenders, "A loop in these leaves both stores and sums floats. Split it in two."


@pytest.fixture
def stand_in(monkeypatch):
    for name, module in gpu_stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(cuda, "FusedGram", ArrayGram)  # The fused tile would take too long here.
    return sys.modules["cupy"]

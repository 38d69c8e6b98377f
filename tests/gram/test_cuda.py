"""backend="cuda". Each test runs on a stand-in for CuPy that is made of NumPy and SciPy, and on a GPU if there is one.

`pytest tests/gram/test_cuda.py -k gpu` runs the second kind alone.
"""

import contextlib
import json
import pickle
import sys
import threading
import tracemalloc

import gpu_stand_in
import numpy as np
import pytest
import scipy.sparse as sp
from reference import Intersection, by_formula
from sklearn.base import clone, is_classifier

import dualsvm
from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from dualsvm.cli.main import run
from dualsvm.gram import cuda
from dualsvm.gram.cuda import fused, tile
from dualsvm.gram.cuda.array import ArrayGram
from dualsvm.gram.cuda.ptx import GpuCode
from dualsvm.runtime.threads import Pool

KERNELS = [
    kernels.Linear(),
    kernels.Polynomial(2, 0.1, 1),
    kernels.Sigmoid(0.05),
    kernels.RBF(0.1),
    kernels.Gaussian(3),
    kernels.Laplace(0.2),
    kernels.LaplaceL1(0.1),
    kernels.ANOVA(2, 0.3),
    kernels.Cosine(),
    kernels.Tanimoto(),
    Intersection(),
]


class OutOfMemoryError(MemoryError):
    pass


@pytest.fixture(params=["numpy", "gpu"])
def device(request):
    if request.param == "numpy":
        request.getfixturevalue("stand_in")
    try:
        return cuda.gpu()
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error))


def data(n=600, d=6, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    return X, X[:, ::2].sum(axis=1) + np.sin(2 * X[:, 1]) + 0.3 * rng.standard_normal(n)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("density", [1, 0.2, 0.02, 0])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_the_gram_follows_the_formula(device, kernel, density, dtype):
    X, new = data(90, 40, density)[0], data(30, 40, 0.5, seed=1)[0]
    X[:, :3] = 0  # Columns that only the new rows use.
    tight = device._replace(free_bytes=lambda: 1 << 17 if density else 1 << 12)  # So that there are many tiles.
    gram = cuda.FusedGram(kernel, X if density == 1 else sp.csr_array(X), dtype, tight, Pool())
    rows, at, coef = np.r_[0:90:2, 4], np.arange(89, 9, -1), np.linspace(-1, 1, 46)

    def check(found, Z, weights=None):
        K = by_formula(kernel, X[rows], Z)
        atol = (3e-4 if gram.dtype == np.float32 else 1e-11) * max(1, np.abs(K).max())
        np.testing.assert_allclose(found, K if weights is None else weights @ K, rtol=0, atol=atol)

    assert gram.dtype == dtype or not density or not kernel.is_builtin
    check(gram.block(rows, at, Pool()), X[at])
    check(gram.matvec(rows, coef, at, Pool()), X[at], coef)
    check(gram.cross(rows, new, Pool()), new)
    check(gram.cross(rows, sp.csr_array(new), Pool()), new)


@pytest.mark.parametrize(
    "model",
    [SVC(C=3, probability=True, random_state=0), NuSVC(kernel="poly", coef0=1), SVR(), NuSVR(), OneClassSVM(nu=0.2)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("sparse", [False, True])
def test_each_estimator_reaches_the_optimum_of_the_cpu(device, model, sparse):
    X, t = data(400, 150, 0.025) if sparse else data()
    X, y = sp.csr_array(X) if sparse else X, np.digitize(t, [-0.7, 0.7]) if is_classifier(model) else t
    here, there = (clone(model).set_params(tol=1e-6, backend=name).fit(X, y) for name in ("cpu", "cuda"))
    assert there.optimality_.converged
    np.testing.assert_allclose(scores(there, X), scores(here, X), atol=1e-3)
    np.testing.assert_array_equal(there.predict(X) == 1, there.set_params(backend="cpu").predict(X) == 1)


@pytest.mark.parametrize(
    ("parameters", "scale", "offset"),
    [
        ({"C": 1000, "gamma": 0.05}, 1, 0),
        ({"C": 1e9, "gamma": 1e-9}, 1, 0),
        ({"C": 10, "gamma": 0.2}, 1, 1e9),
        ({"gamma": 2e-61}, 1e30, 0),
        ({"gamma": 1e4}, 1, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:The model only memorises")
def test_hard_numerics_meet_tol_in_float64(device, parameters, scale, offset):
    X, t = data()
    X, y = X * scale + offset, np.sign(t)
    model, a = SVC(backend="cuda", **parameters).fit(X, y), np.zeros(len(y))
    a[model.support_] = model.dual_coef_[0]
    g = y - np.exp(-model.gamma * ((X[:, None] - X) ** 2).sum(axis=2)) @ a
    violation = g[a < np.maximum(0, y * model.C)].max() - g[a > np.minimum(0, y * model.C)].min()
    assert model.optimality_.converged and violation < 1.01 * model.tol


def test_it_takes_any_dlpack_array(device):
    class Foreign:
        def __init__(self, values):
            self.values = device.xp.asarray(values)

        def __dlpack__(self, **options):
            return self.values.__dlpack__(**options)

        def __dlpack_device__(self):
            return 2, 0  # CUDA.

    X, t = data(200)
    model = SVR(backend="cuda").fit(Foreign(X), Foreign(t), Foreign(np.full(200, 2.0)))
    np.testing.assert_allclose(model.predict(Foreign(X)), SVR(C=2).fit(X, t).predict(X), atol=5e-3)


def test_a_model_saves_loads_and_predicts_without_cupy(device, tmp_path, monkeypatch):
    X, t = data()
    model = SVC(backend="cuda").fit(X, t > 0)
    expected = model.decision_function(X)
    dualsvm.save(model, tmp_path / "model.dsvm")
    monkeypatch.setitem(sys.modules, "cupy", None)
    for loaded in (dualsvm.load(tmp_path / "model.dsvm"), pickle.loads(pickle.dumps(model))):
        with pytest.warns(UserWarning, match="predicts on the CPU"):
            np.testing.assert_allclose(loaded.decision_function(X), expected, atol=1e-10)


def test_the_search_and_the_command_line(device, capsys):
    X, t = data(200)
    here, there = (dualsvm.SVCCV(Cs=[1, 9], gammas=[0.1], cv=2, backend=name).fit(X, t > 0) for name in ("cpu", "cuda"))
    assert there.best_score_ == pytest.approx(here.best_score_, abs=0.011)
    assert run(["train", "--example", "iris", "--backend", "cuda", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["optimality"]["converged"]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_the_fused_tile_compiles_to_code_that_needs_no_library(stand_in, kernel):
    gram = ArrayGram(kernel, data()[0], np.float32, cuda.gpu(), Pool())
    for ptx in (tile.fill(gram.layout.spec), tile.accumulate(gram.exact(Pool()).layout.spec)):
        assert ".entry tile" in ptx and "bar.sync" in ptx and ".extern" not in ptx


@pytest.mark.parametrize(
    ("kernel", "dtype", "n", "d"),
    [
        (kernels.RBF(0.1), np.float32, 129, 17),
        (kernels.RBF(0.1), np.float64, 1, 1),
        (kernels.ANOVA(2, 0.3), np.float64, 65, 3),
        (kernels.Polynomial(2, 0.1, 1), np.float32, 63, 16),
        (kernels.Tanimoto(), np.float32, 9, 3),
    ],
)
def test_the_fused_tile_holds_across_its_edges(device, kernel, dtype, n, d, monkeypatch):
    if device.xp.ndarray is gpu_stand_in.OnDevice:
        monkeypatch.setattr(GpuCode, "finish", lambda code: code.builder.ret_void() and str(code.module))
        for name in ("fill", "accumulate"):  # What is written here may not stay in their caches.
            monkeypatch.setattr(tile, name, getattr(tile, name).__wrapped__)
    monkeypatch.setattr(fused, "LONGEST", 1)  # Several launches,
    monkeypatch.setattr(fused, "BLOCKS", 2)  # and several tiles for a block.
    (X, coef), rows = data(n, d + 1), np.arange(n)
    K = by_formula(kernel, X[:, :d], X[:, :d])
    gram, atol = fused.FusedGram(kernel, X[:, :d], dtype, device, Pool()), 500 * np.finfo(dtype).eps * K.max()
    np.testing.assert_allclose(gram.block(rows, rows[::-1], Pool()), K[:, ::-1], rtol=0, atol=atol)
    np.testing.assert_allclose(gram.matvec(rows, coef, rows[::-1], Pool()), K[::-1] @ coef, rtol=0, atol=atol)


def test_a_sparse_gram_can_take_its_distances_from_differences(device):
    X, rows = data(90, 400, 0.02)[0] * 30, np.arange(90)
    finer = cuda.FusedGram(kernels.RBF(0.1), sp.csr_array(X), np.float64, device, Pool()).refine(Pool())
    assert finer.layout.sparse and not finer.layout.expand
    expected = np.exp(-0.1 * ((X[:, None] - X) ** 2).sum(axis=2))
    np.testing.assert_allclose(finer.block(rows, rows, Pool()), expected, rtol=0, atol=1e-12)


def test_a_card_that_is_full_says_so_and_a_fit_gives_its_memory_back(device):
    if device.xp.ndarray is gpu_stand_in.OnDevice:
        pytest.skip("The stand-in has no pool of memory.")
    (X, t), memory = data(20_000, 50), device.xp.get_default_memory_pool()
    before = memory.used_bytes()
    SVC(backend="cuda").fit(X, t > 0)
    assert memory.used_bytes() <= before
    memory.free_all_blocks()
    memory.set_limit(memory.total_bytes() + (1 << 20))
    try:
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            SVC(backend="cuda").fit(np.tile(X, 50), t > 0)
    finally:
        memory.set_limit(0)


def test_tiles_stay_within_free_memory(stand_in):
    X, t = data(3000)
    gram, rows = ArrayGram(kernels.Laplace(), X, np.float64, cuda.gpu(), Pool()), np.arange(3000)
    tracemalloc.start()
    gram.matvec(rows, t, rows, Pool())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20  # The whole matrix has 72 MB.


def test_errors_say_what_to_do(stand_in, monkeypatch):
    X, t = data(50)

    def failing(error):
        def fail(*_):
            raise error

        return fail

    with pytest.raises(ValueError, match="needs a built-in kernel"):
        SVR(backend="cuda", kernel="precomputed").fit(X @ X.T, t)
    stand_in.empty = failing(OutOfMemoryError("allocating 1 GB"))
    with pytest.raises(MemoryError, match=r"GPU is out of memory.*backend='cpu'"):
        SVR(backend="cuda").fit(X, t)
    stand_in.cuda.runtime.memGetInfo = failing(RuntimeError("cudaErrorNoDevice"))
    with pytest.raises(RuntimeError, match=r"no usable GPU.*nvidia-smi"):
        SVR(backend="cuda").fit(X, t)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"dualsvm\[cuda12\]"):
        SVR(backend="cuda").fit(X, t)


def test_a_search_stays_on_the_callers_device(stand_in, monkeypatch):
    current, used = threading.local(), set()

    @contextlib.contextmanager
    def on_device(number):
        before, current.number = getattr(current, "number", 0), number
        used.add((number, threading.get_ident()))
        yield
        current.number = before

    monkeypatch.setattr(stand_in.cuda, "Device", on_device)
    monkeypatch.setattr(stand_in.cuda.runtime, "getDevice", lambda: getattr(current, "number", 0))
    X = np.random.default_rng(0).standard_normal((400, 3))
    with on_device(1):
        dualsvm.SVCCV(Cs=[1], gammas=[0.1, 0.3, 1, 3], cv=2, n_jobs=3, backend="cuda").fit(X, X[:, 0] > 0)
    devices, threads = map(set, zip(*used))
    assert devices == {1} and len(threads) > 1


def test_a_limited_fit_is_the_same_on_the_device(stand_in):
    X = np.random.default_rng(0).standard_normal((400, 3))
    model, y = SVC(max_support_vectors=10), np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])
    on_device = clone(model).set_params(backend="cuda").fit(X, y)
    assert on_device.optimality_.converged
    assert (on_device.predict(X) == model.fit(X, y).predict(X)).mean() > 0.98

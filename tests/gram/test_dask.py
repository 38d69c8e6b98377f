"""backend="dask", on real clusters that are bound to 127.0.0.1."""

import json
import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from reference import Intersection, restricted_objective, restricted_optimum
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from dualsvm.cli.main import run
from dualsvm.gram.base import Request
from dualsvm.runtime.threads import Pool

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

from dualsvm.gram.dask import gram, shards  # noqa: E402

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def local_cluster(workers, processes=True):
    options = {"threads_per_worker": 1, "protocol": "tcp://", "silence_logs": 50, **LOOPBACK}
    return distributed.LocalCluster(n_workers=workers, processes=processes, **options)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, monkeypatch):
    """Small problems stand in for large ones: most products go to the workers, and the client holds few rows."""
    monkeypatch.setattr(gram, "ROUND_TRIP", 3e5)
    monkeypatch.setattr(gram, "FETCHED", 12_000)
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def data(n=1000, d=6, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    return X, X[:, ::2].sum(axis=1) + np.sin(2 * X[:, 1]) + 0.3 * rng.standard_normal(n)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def assert_local_optimum(model, X, y, weight=None):
    local = clone(model).set_params(backend="cpu").fit(X, y, weight)
    assert model.optimality_.converged
    np.testing.assert_allclose(scores(model, X), scores(local, X), atol=max(1e-3, 30 * model.tol))


def on_call(monkeypatch, owner, name, number, action):
    """Run `action` just before a method is called for the `number`th time."""
    method, calls = getattr(owner, name), iter(range(1, 10**9))

    def counted(*arguments):
        if next(calls) == number:
            action()
        return method(*arguments)

    monkeypatch.setattr(owner, name, counted)


@pytest.mark.parametrize("lazy", [False, True], ids=["numpy", "dask"])
@pytest.mark.parametrize(
    "model",
    [SVC(kernel="linear"), NuSVC(), SVR(), NuSVR(nu=0.2), OneClassSVM(nu=0.2)],
    ids=lambda model: type(model).__name__,
)
def test_each_estimator_reaches_the_local_optimum(client, model, lazy):
    X, t = data(600)
    X, y, weight = X + 3, t > 0 if is_classifier(model) else t, np.arange(600.0) % 3
    given = (da.from_array(X, (250, 4)), da.from_array(y, 100), da.from_array(weight)) if lazy else (X, y, weight)
    model = clone(model).set_params(backend="dask", tol=1e-4).fit(*given)
    assert_local_optimum(model, X, y, weight)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize("lazy", [False, True], ids=["scipy", "dask"])
@pytest.mark.parametrize(
    "kernel", [kernels.RBF(0.1), kernels.LaplaceL1(0.1), kernels.Linear(), kernels.Cosine(), Intersection()], ids=repr
)
def test_shards_that_use_different_columns_agree_with_the_kernel(client, kernel, lazy):
    X, coef = data(500, 400, 0.005)
    X, rows, at = sp.csr_array(X), np.arange(0, 500, 3), np.arange(499, 50, -1)
    given = da.from_array(X.toarray(), (200, -1)).map_blocks(sp.csr_array) if lazy else X
    remote, K = gram.DaskGram.fastest(kernel, shards.Shards(given)).exact(Pool()), kernel(X)
    np.testing.assert_allclose(remote.matvec(rows, coef[rows], at, Pool()), K[at][:, rows] @ coef[rows], atol=1e-9)
    np.testing.assert_allclose(remote.matvec(at, coef[at], rows, Pool()), K[rows][:, at] @ coef[at], atol=1e-9)
    remote.capacity = 200
    np.testing.assert_allclose(remote.block(rows, at, Pool()), K[rows][:, at], atol=1e-9)


def test_a_dask_array_is_never_gathered(client, monkeypatch):
    X, _ = data(4000)
    fetched, fetch = [], shards.Shards.__getitem__
    monkeypatch.setattr(shards.Shards, "__getitem__", lambda self, rows: fetched.append(len(rows)) or fetch(self, rows))
    monkeypatch.setattr(da.Array, "__array__", lambda *_, **__: pytest.fail("gathered"))
    lazy, y = da.from_array(X, (900, -1)), X[:, 0] > 0
    model = SVC(C=10, backend="dask").fit(lazy[lazy[:, 0] < 99], y)  # Its length is unknown.
    assert max(fetched) < 1000
    assert model.model_.kernel.gamma == pytest.approx(1 / (6 * X.var()))
    assert_local_optimum(model, X, y)


def test_many_classes_with_probabilities(client):
    X, t = data()
    y = np.digitize(t, [-1.5, 0, 1.5])
    model = SVC(backend="dask", probability=True, random_state=0).fit(da.from_array(X, (300, -1)), y)
    local = clone(model).set_params(backend="cpu").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=0.01)


def test_prediction_is_lazy_and_keeps_its_model():
    X, t = data(300)
    y, seen = np.array(["low", "mid", "high"])[np.digitize(t, [-1, 1])], []
    lazy = da.from_array(X, ((100, 0, 200), 3)).map_blocks(lambda block: seen.append(1) or block, meta=X[:0])
    for model, target, methods in [
        (SVC(probability=True), y, ("predict", "decision_function", "predict_log_proba")),
        (SVR(), t, ("predict",)),
        (OneClassSVM(), t, ("predict", "score_samples")),
    ]:
        seen.clear()
        model.fit(X, target)
        answers = [(getattr(model, method)(lazy), getattr(model, method)(X)) for method in methods]
        model.fit(-X, target)
        assert not seen
        for answer, expected in answers:
            assert (answer.shape, answer.dtype) == (expected.shape, expected.dtype)
            compare = np.testing.assert_allclose if expected.dtype.kind == "f" else np.testing.assert_array_equal
            compare(answer.compute(scheduler="sync"), expected)
    with pytest.raises(ValueError, match="5 features"):
        model.predict(lazy[:, :5])


def test_a_dask_frame_keeps_its_column_names(client):
    pandas, frames = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    X, t = data(300)
    frame = pandas.DataFrame(X, columns=list("abcdef")).assign(target=t)
    lazy = frames.from_pandas(frame, npartitions=3)
    model = SVR(backend="dask").fit(lazy[list("abcdef")], lazy["target"])
    expected = SVR().fit(X, t).predict(X)
    np.testing.assert_allclose(model.predict(lazy[list("abcdef")]).compute(), expected, atol=0.01)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy[list("bacdef")])


def test_bad_input_is_refused(client):
    X, t = data(300)
    spoilt, model = X.copy(), SVR(backend="dask")
    spoilt[-1, -1] = np.nan
    for rows, message in [(spoilt, "NaN"), (X[:, 0], "2D"), (X[:0], "0 samples"), (X[:99], "inconsistent")]:
        with pytest.raises(ValueError, match=message):
            model.fit(da.from_array(rows, 100), t)
    with pytest.raises(ValueError, match="built-in kernel"):
        model.set_params(kernel="precomputed").fit(X @ X.T, t)
    assert not hasattr(model, "n_features_in_")


def test_a_fit_leaves_nothing_on_the_cluster_and_predicts_without_it(client, monkeypatch):
    X, t = data()
    model = SVC(backend="dask").fit(X, np.digitize(t, [-1, 1]))
    deadline = time.monotonic() + 20
    while any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    client.close()
    monkeypatch.setitem(sys.modules, "distributed", None)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(ImportError, match=r"dualsvm\[dask\]"):
        model.fit(X, t > 0)


def test_fits_can_themselves_be_a_task(client):
    X, t = data(400)
    fits = [client.submit(lambda C: SVR(C=C, backend="dask").fit(X, -t).fit(X, t), C) for C in (1, 2)]
    assert_local_optimum(fits[1].result(timeout=120), X, t)
    assert fits[0].result(timeout=120).optimality_.converged


def test_max_time_and_ctrl_c_stop_a_fit(client, monkeypatch):
    X, _ = data(90_000)
    y, model = np.arange(len(X)) % 3, SVC(C=1e4, gamma=1, backend="dask", max_time=0.2)  # It would take hours.
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X, y)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    on_call(monkeypatch, gram.DaskGram, "serve", 1, timer.start)
    with pytest.warns(ConvergenceWarning, match="Ctrl-C"), pytest.raises(KeyboardInterrupt):
        model.set_params(max_time=None).fit(X, y)


@pytest.mark.parametrize("limit", [None, 20], ids=["exact", "limited"])
def test_a_killed_worker_costs_time_and_not_the_answer(client, monkeypatch, limit):
    X, t = data()
    victim, placements = max(client.run(os.getpid).values()), []
    on_call(monkeypatch, shards.Shards, "ask", 12, lambda: os.kill(victim, signal.SIGKILL))
    on_call(monkeypatch, shards.Shards, "_place", 2, lambda: placements.append("again"))
    model = SVC(backend="dask", max_support_vectors=limit).fit(da.from_array(X, (300, -1)), t > 0)
    assert placements and model.optimality_.converged
    if limit:
        assert restricted_objective(model, X, t > 0) < restricted_optimum(model, X, t > 0) * (1 + model.tol)
    else:
        assert_local_optimum(model, X, t > 0)


def test_a_limited_fit_sends_the_client_nothing_that_grows_with_the_rows(client, monkeypatch):
    largest, ask = [0], shards.Shards.ask

    def measured(self, placement, method, arguments):
        replies = ask(self, placement, method, arguments)
        largest[-1] = max(largest[-1], len(pickle.dumps(replies)))
        return replies

    monkeypatch.setattr(shards.Shards, "ask", measured)
    X, t = data(200_000)
    model = SVR(backend="dask", max_support_vectors=40).fit(da.from_array(X, (50_000, -1)), t)
    assert model.optimality_.converged and largest[0] < t.nbytes / 4
    assert model.score(X, t) == pytest.approx(clone(model).set_params(backend="cpu").fit(X, t).score(X, t), abs=0.03)


def test_the_requests_of_many_tasks_share_a_round_trip(client, monkeypatch):
    X, coef = data()
    remote, K = gram.DaskGram.fastest(kernels.RBF(0.1), shards.Shards(X)).exact(Pool()), kernels.RBF(0.1)(X)
    few, many, trips = np.arange(0, 90, 3), np.arange(999, 100, -1), []
    on_call(monkeypatch, shards.Shards, "ask", 2, lambda: trips.append("a second"))
    requests = [Request(few, coef[few], many), Request(many, coef[many], few + 1), Request(few, None, few)]
    for (rows, weights, at), answer in zip(requests, remote.serve(requests, Pool())):
        np.testing.assert_allclose(answer, K[rows][:, at] if weights is None else weights @ K[rows][:, at], atol=1e-9)
    assert not trips


@pytest.mark.parametrize("limit", [None, 20], ids=["exact", "limited"])
def test_a_linear_kernel_on_rows_far_from_zero(client, limit):
    X, t = data(400)
    far = X + np.array([20240101, 0, 0, 0, 0, 0])
    model = SVR(kernel="linear", backend="dask", max_support_vectors=limit).fit(da.from_array(far, (150, -1)), t)
    assert model.optimality_.converged
    np.testing.assert_allclose(model.predict(far), SVR(kernel="linear").fit(X, t).predict(X), atol=0.05)


def test_a_paused_worker_is_passed_over():
    X, t = data(300)
    never_resumes = dask.config.set({"distributed.worker.memory.pause": False})
    with never_resumes, local_cluster(2, processes=False) as cluster, distributed.Client(cluster) as client:
        paused = cluster.workers[0]
        cluster.loop.add_callback(setattr, paused, "status", distributed.Status.paused)
        while client.scheduler_info()["workers"][paused.address]["status"] != "paused":
            time.sleep(0.01)
        assert_local_optimum(SVR(backend="dask").fit(X, t), X, t)


def test_an_adaptive_cluster_that_starts_empty_trains():
    X, t = data(300)
    with local_cluster(0, processes=False) as cluster, distributed.Client(cluster):
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        assert_local_optimum(SVR(backend="dask").fit(X, t), X, t)


def test_the_command_line_takes_a_scheduler(cluster, capsys, monkeypatch):
    dealt = []
    on_call(monkeypatch, shards.Shards, "_place", 1, lambda: dealt.append(True))
    assert run(["train", "--example", "iris", "--scheduler", cluster.scheduler_address, "--json"]) == 0
    assert dealt and json.loads(capsys.readouterr().out)["optimality"]["converged"]
    assert run(["train", "--example", "iris", "--backend", "dask"]) == 2
    assert "--scheduler" in capsys.readouterr().err


def test_no_client_is_an_error():
    with pytest.raises(RuntimeError, match=r"needs a running dask\.distributed Client"):
        SVR(backend="dask").fit(*data(50))


def test_a_lost_scheduler_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(gram, "ROUND_TRIP", 0)
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with impatient, local_cluster(1, processes=False) as cluster, distributed.Client(cluster.scheduler_address):
        on_call(monkeypatch, gram.DaskGram, "serve", 3, lambda: cluster.sync(cluster.scheduler.close))
        model = SVR(backend="dask")
        with pytest.raises(ConnectionError, match="scheduler was lost"):
            model.fit(*data())
        assert not hasattr(model, "model_")

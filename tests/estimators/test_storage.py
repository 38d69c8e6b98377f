"""`save` and `load`: round trips, the stored file of each format version, and files with faults."""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dualsvm
from dualsvm import SVC, kernels
from dualsvm.kernels.formulas import BUILTIN
from dualsvm.model import file as model_file
from dualsvm.model.predictor import TASKS as ESTIMATORS

DATA = Path(__file__).parents[1] / "data"
X, y = load_iris(return_X_y=True)
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")


def pinned_files():
    for listing in sorted(DATA.glob("format-*/answers.json")):
        for name, expected in json.loads(listing.read_text()).items():
            yield pytest.param(listing.with_name(f"{name}.dsvm"), expected, id=f"{listing.parent.name}/{name}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dsvm"


def again(model, path):
    dualsvm.save(model, path)
    return dualsvm.load(path)


def assert_same(model, loaded, rows):
    assert type(loaded) is type(model) and repr(loaded) == repr(model)
    assert {key for key in vars(loaded) if key[0] != "_"} == {key for key in vars(model) if key[0] != "_"}
    for method in (method for method in METHODS if hasattr(model, method)):
        np.testing.assert_array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows), strict=True)


@pytest.mark.parametrize("rows", [X, sp.csr_matrix(X)], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_answers_with_the_same_bits(name, rows, path):
    model = getattr(dualsvm, name)()
    model.set_params(**({"Cs": [1, 10], "gammas": np.array([0.1, 1]), "cv": 2} if name.endswith("CV") else {}))
    assert_same(model.fit(rows, y), again(model, path), rows)


def test_every_public_estimator_and_kernel_is_registered():
    assert set(ESTIMATORS) == {name for name in dualsvm.__all__ if hasattr(getattr(dualsvm, name), "fit")}
    assert set(BUILTIN) == {name for name in kernels.__all__ if name[0].isupper() and not name.endswith("Kernel")}


@pytest.mark.parametrize("name", BUILTIN)
def test_kernel_objects(name, path):
    kernel = getattr(kernels, name)()
    model = SVC().fit(X, y).set_params(kernel=kernel)
    assert again(model, path).kernel == kernel


def test_precomputed_kernel_probabilities_and_hard_margin(path):
    K = kernels.RBF(2.0)(X[:100])
    model = SVC(kernel="precomputed", C=np.inf, probability=True, random_state=0).fit(K, y[:100])
    assert_same(model, again(model, path), K)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["$", "é\n", "日本"]),
        np.array(["a", "b", "\ud800"], object),
        np.array([True, False, True]),
        np.array([-1.0, 0, 1e15]),
        np.array([1, 2, 2**64 - 1], np.uint64),
        np.array([1, 2, 3], ">i2"),
    ],
)
def test_labels_and_class_weights_keep_their_type(labels, path):
    model = SVC(class_weight={label: np.float32(1.5) for label in labels}).fit(X, labels[y])
    loaded = again(model, path)
    assert loaded.class_weight == model.class_weight and loaded.classes_.dtype.kind == labels.dtype.kind
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def test_feature_names_are_still_checked(path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    loaded = again(SVC().fit(frame, y), path)
    with pytest.raises(ValueError, match="feature names should match"):
        loaded.predict(frame[list("dcba")])


def test_a_pipeline_keeps_its_steps_and_its_frames(path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make_pipeline(StandardScaler(with_mean=False), SVC()).set_output(transform="pandas").fit(frame, y)
    loaded = again(model, path)
    assert_same(model, loaded, frame)
    assert list(loaded[0].transform(frame)) == list("abcd")


@pytest.mark.parametrize(
    ("values", "bits"),
    [([0, 1], 1), ([0, 255], 8), ([-1, 1], 8), ([0.5, -0.0], 16), ([np.float32(0.1), np.nan], 32), ([0.1, 1], 64)],
)
def test_arrays_are_stored_in_the_narrowest_exact_type(values, bits, path):
    array = np.append(np.zeros(79_998), values).reshape(-1, 8)
    model_file.write(path, array, None)
    loaded = model_file.read(path, None)
    assert loaded.tobytes() == array.tobytes() and loaded.shape == array.shape
    assert path.stat().st_size == pytest.approx(array.size * bits / 8, abs=300)


def test_a_random_state_goes_on_where_it_was(path):
    model = SVC(probability=True, random_state=np.random.RandomState(3)).fit(X, y)
    assert again(model, path).random_state.randn(700).tolist() == model.random_state.randn(700).tolist()


@pytest.mark.parametrize("model", [SVC(max_iter=5), dualsvm.LinearSVC(loss="hinge", max_iter=1)], ids=repr)
def test_an_unfinished_fit_resumes_as_it_would_have(model, path):
    with pytest.warns(ConvergenceWarning):
        model = clone(model).fit(X, y)
    loaded = again(model, path)
    assert loaded.optimality_ == model.optimality_ and not loaded.optimality_.converged
    for one in (model, loaded):
        one.set_params(warm_start=True, max_iter=1000).fit(X, y)
    assert loaded.optimality_.converged and np.array_equal(loaded.n_iter_, model.n_iter_)
    assert_same(model, loaded, X)


def test_sparsified_weights_and_no_support_vectors(path):
    for model in dualsvm.LinearSVC(fit_intercept=False).fit(X, y).sparsify(), dualsvm.SVR().fit(X, 0 * y):
        assert_same(model, again(model, path), X)


def test_a_search_is_saved_without_its_splitter_and_scorer(path):
    model = dualsvm.SVCCV(
        Cs=pd.Series([1, 9]), gammas=["scale", 1], cv=GroupKFold(2), scoring=lambda e, X, y: e.score(X, y)
    )
    loaded = again(model.fit(X, y, groups=np.arange(150) % 2), path)
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.cv_results_), pd.DataFrame(model.cv_results_))
    with pytest.raises(ValueError, match="not saved: GroupKFold"):
        loaded.fit(X, y)
    assert loaded.set_params(cv=2, scoring=None).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(("file", "expected"), list(pinned_files()))
@pytest.mark.parametrize("read", ["load", "load_predictor"])
def test_files_of_each_format_give_the_answers_that_they_gave_when_written(read, file, expected):
    model = getattr(dualsvm, read)(file)
    for method, answers in expected.items():
        assert getattr(model, method)(X[1::50]).ravel().tolist() == pytest.approx(answers, abs=1e-9)


def test_a_table_model(path):
    from dualsvm.tables import example, train

    flowers, target = example("iris")
    model = train(flowers, target).model
    assert again(model, path).predict(flowers).tolist() == model.predict(flowers).tolist()


def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(path):
    class Tweaked(kernels.RBF):
        pass

    path.write_text("old")
    for model, error, words in [
        (SVC(kernel=lambda A, B: A @ B.T).fit(X, y), ValueError, "holds no code"),
        (SVC().fit(X, y).set_params(kernel=Tweaked()), ValueError, "cannot hold Tweaked"),
        (SVC().fit(X, y).set_params(C=-1), ValueError, "would not load again"),
        (SVC(), NotFittedError, "not fitted"),
        (make_pipeline(PCA(), SVC()).fit(X, y), TypeError, "not PCA"),
        (make_pipeline(StandardScaler()).fit(X), TypeError, "not StandardScaler"),
        (make_pipeline(StandardScaler(), SVC()), NotFittedError, "not fitted"),
    ]:
        with pytest.raises(error, match=words):
            dualsvm.save(model, path)
    assert path.read_text() == "old" and os.listdir(path.parent) == [path.name]


def test_the_tree_keeps_each_kind_of_value(path):
    masked = np.ma.MaskedArray([1, 2], [False, True])
    tree = {"$": (1, [None, -np.inf]), 2.5: np.datetime64("2020-01-02"), "F": np.eye(2, 3).T, "masked": masked}
    model_file.write(path, tree, None)
    loaded = model_file.read(path, None)
    assert repr(loaded) == repr(tree) and loaded["F"].flags.f_contiguous


def edited(path, change):
    """Rewrite the JSON of a file, with a checksum to match, as the format's page describes it."""
    whole, size = path.read_bytes(), model_file.PREFIX.size
    length = int.from_bytes(whole[16:24], "little")
    tree, data = json.loads(whole[size : size + length]), bytearray(whole[size + length :])
    change(tree, data)
    text = json.dumps(tree).encode()
    path.write_bytes(model_file.PREFIX.pack(whole[:8], 1, zlib.crc32(text + data), len(text), len(data)) + text + data)
    return path


def test_damaged_newer_and_foreign_files(path):
    dualsvm.save(SVC().fit(X, y), path)
    good = path.read_bytes()
    for content, words in [
        *[(good[:size], "cut short") for size in (8, 31, 32, 100, len(good) - 1)],
        (good + b"\0", "damaged"),
        (good[:-70] + b"\x55" + good[-69:], "checksum"),
        (good[:8] + b"\3" + good[9:], "newer.*Upgrade"),
        (good[:24] + (2**60).to_bytes(8, "little") + good[32:], "cut short"),
        (b"", "not a dualsvm model"),
        (b"\x80\x04pickle", "not a dualsvm model"),
        (b"svm_type c_svc\n", "read_libsvm_model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            dualsvm.load(path)


def test_an_oversized_text_is_refused_unread(path):
    path.write_bytes(model_file.PREFIX.pack(model_file.MAGIC, 1, 0, model_file.MAX_TEXT + 1, 0))
    os.truncate(path, model_file.PREFIX.size + model_file.MAX_TEXT + 1)
    with pytest.raises(ValueError, match="too large"):
        dualsvm.load(path)


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("n_support", 10**6, "does not add up"),
        ("support", -1, "negative"),
        ("dual_coef", np.nan, "NaN"),
        ("support_vectors.indices", 4, "indices must be < 4"),
        ("support_vectors.indices", -1, "indices must be >= 0"),
        ("support_vectors.indptr", 10**6, "out of order"),
    ],
)
def test_inconsistent_arrays(field, value, words, path):
    def change(tree, data):
        record = tree["fitted"]["model_"]
        for key in field.split("."):
            record = record[key]
        np.frombuffer(data, record["dtype"], 1, record["offset"])[0] = value

    dualsvm.save(SVC().fit(sp.csr_array(X), y), path)
    with pytest.raises(ValueError, match=f"not a consistent model.*{words}"):
        dualsvm.load(edited(path, change))


def places(node):
    for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        yield from places(child) if isinstance(child, dict | list) else ()


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed", "linear"])
def test_any_edit_of_the_json_is_refused_or_leaves_a_model_that_predicts(kind, path):
    rows = {"sparse": sp.csr_array(X), "precomputed": X @ X.T}.get(kind, X)
    model = SVC(kernel=kind if kind == "precomputed" else "rbf", probability=True)
    dualsvm.save((dualsvm.LinearSVC() if kind == "linear" else model).fit(rows, y), path)
    good, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    values = [None, -1, 0, 1, 64, 2**40, 1.5, "x", "<f4", "|O", "array", "os.system", [], {}, [2**40, 0], {"$": "csr"}]

    def change(tree, data):
        found = list(places(tree["fitted"]))
        node, key = found[rng.integers(len(found))]
        node.pop(key) if rng.random() < 0.2 else node.__setitem__(key, values[rng.integers(len(values))])

    for _ in range(200):
        path.write_bytes(good)
        try:
            loaded = dualsvm.load(edited(path, change))
        except ValueError as error:
            refused += str(path) in str(error)
        else:
            if loaded.n_features_in_ == rows.shape[1]:
                assert loaded.predict(rows).shape == y.shape
    assert refused > 100

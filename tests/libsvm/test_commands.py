"""LIBSVM's model files and commands, against LIBSVM's own programs where they are installed."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fitted_models import IN_LIBSVM, assert_same_answer, fitted, tolerance
from sklearn import svm

import dualsvm
from dualsvm import read_libsvm_model, write_libsvm_data, write_libsvm_model
from dualsvm.libsvm.commands import predict, scale, train
from dualsvm.runtime.threads import Pool

needs_libsvm = pytest.mark.skipif(not shutil.which("svm-train"), reason="LIBSVM's programs are not installed")
pytestmark = pytest.mark.filterwarnings("ignore:The model")
KERNELS = ["-t 0", "-t 1 -r 1", "-t 2", "-t 3 -g 0.05 -r -0.1", "-t 4"]
MODEL = "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 3 5\nnr_sv 1 1\n"
MODEL += "SV\n1 1:1 \n-1 1:-1 \n"

rng = np.random.default_rng(0)
X, TEST = (rng.standard_normal((n, 4)).round(3) * (rng.random((n, 4)) < 0.8) for n in (120, 300))
TARGET = (X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(120) / 2).round(3)
LABELS = np.array([7, -2, 30, 4])[
    (TARGET + X[:, 3]).argsort().argsort() % 4 // 2 + 2 * (TARGET > 0)
]  # Votes tie often.


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ours(capsys):
    def call(line, code=0):
        command, *arguments = line.split()
        assert {"train": train, "predict": predict, "scale": scale}[command](arguments) == code
        call.out, call.err = capsys.readouterr()
        return call.out

    return call


def theirs(line):
    return subprocess.run(f"svm-{line}".split(), capture_output=True, text=True, check=True).stdout


def files(y, precomputed=False):
    """Write "train" and "test". Return the test rows as an estimator wants them."""
    for name, rows, labels in ("train", X, y), ("test", TEST, np.resize(y, len(TEST))):
        if precomputed:
            K = np.column_stack([np.arange(len(rows)) + 1, (rows @ X.T).round(6)])
            lines = (
                " ".join([str(label), *map("%d:%r".__mod__, enumerate(k))]) for label, k in zip(labels, K.tolist())
            )
            Path(name).write_text("\n".join(lines) + "\n")
        else:
            write_libsvm_data(name, rows, labels)
    return K[:, 1:] if precomputed else TEST


def table(name):
    return np.loadtxt(name, comments="labels", ndmin=2)


def numbers(text):
    return [float(word) for word in re.findall(r"-?\d[\d.]*", re.sub(r"#iter.*", "", text))]


@needs_libsvm
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("kind", "b"), [(kind, b) for kind in range(5) for b in (0, 1) if (kind, b) != (2, 1)])
def test_each_reads_the_models_of_the_other(kind, b, kernel, ours):
    rows = files(TARGET if kind > 2 else np.sign(TARGET) if (kind + b) % 2 else LABELS, kernel == "-t 4")
    for trainer in theirs, ours:
        trainer(f"train -s {kind} {kernel} -b {b} train model")
        for probable in {0, b}:
            assert ours(f"predict -b {probable} test model a") == theirs(f"predict -b {probable} test model b")
            np.testing.assert_allclose(table("a"), table("b"), rtol=0, atol=1.1e-6)
        estimator = read_libsvm_model("model", n_features=rows.shape[1])
        assert type(estimator).__name__ == ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"][kind]
        np.testing.assert_allclose(estimator.predict(rows), table("b")[:, 0], rtol=0, atol=1e-6)
        if b and kind < 2:
            header = Path("b").read_text().splitlines()[0]
            assert Path("a").read_text().startswith(header + "\n")
            chances = estimator.model_.probabilities(rows, Pool())
            np.testing.assert_allclose(chances, table("b")[:, 1 + np.argsort(numbers(header))], rtol=0, atol=1e-6)
            np.testing.assert_allclose(estimator.predict_proba(rows), chances, rtol=0, atol=1e-9)


@needs_libsvm
@pytest.mark.parametrize(
    "options", ["-s 0 -w7 3 -w-2 0.5", "-s 0 -c 4", "-s 1 -n 0.4", "-s 2", "-s 3 -p 0.3", "-s 4 -c 2"]
)
def test_training_prints_and_writes_what_libsvm_does(options, ours):
    files(TARGET if options[3] > "2" else LABELS)
    mine, peer = ours(f"train -e 1e-7 {options} train"), theirs(f"train -e 1e-7 {options} train peer")
    assert re.findall("[a-zA-Z]+", mine) == re.findall("[a-zA-Z]+", peer)
    np.testing.assert_allclose(numbers(mine), numbers(peer), rtol=1e-4, atol=1e-4)
    mine, peer = Path("train.model").read_text(), Path("peer").read_text()
    assert re.findall("^[a-zA-Z]+", mine, re.M) == re.findall("^[a-zA-Z]+", peer, re.M)
    np.testing.assert_allclose(numbers(mine.partition("SV")[0]), numbers(peer.partition("SV")[0]), atol=1e-4)
    np.testing.assert_allclose(
        read_libsvm_model("train.model").dual_coef_.data, read_libsvm_model("peer").dual_coef_.data, atol=1e-3
    )


@needs_libsvm
@pytest.mark.parametrize("options", ["-s 0", "-s 0 -w1 2", "-s 1", "-s 2", "-s 3", "-s 4"])
def test_the_summary_counts_equal_rows_each_and_takes_a_target_far_from_zero(options, ours):
    y = TARGET + 50 if options[3] > "2" else np.sign(TARGET)
    write_libsvm_data("train", np.tile(X, (20, 1)), np.tile(y, 20))
    mine, peer = ours(f"train -e 1e-6 {options} train"), theirs(f"train -h 0 -e 1e-6 {options} train peer")
    assert re.findall("[a-zA-Z]+", mine) == re.findall("[a-zA-Z]+", peer)
    np.testing.assert_allclose(numbers(mine.partition("nSV")[0]), numbers(peer.partition("nSV")[0]), rtol=1e-3)
    # How equal rows share a free multiplier is not unique, so the counts are exact only against the model.
    alpha = np.abs(read_libsvm_model("train.model").dual_coef_.data)
    counts, peers = (numbers(text.partition("nSV")[2])[:2] for text in (mine, peer))
    assert counts[0] == len(alpha) and np.allclose(counts, peers, rtol=0.15)
    assert "-w" in options or counts[1] == np.isclose(alpha, alpha.max(), rtol=1e-12, atol=0).sum()


@needs_libsvm
@pytest.mark.parametrize("options", ["-s 0", "-s 0 -t 4", "-s 1", "-s 2", "-s 3", "-s 4"])
def test_leave_one_out_needs_no_chance_and_so_agrees(options, ours):
    files(TARGET if options[3] > "2" else np.sign(TARGET), "-t 4" in options)
    Path("train").write_text("".join(Path("train").read_text().splitlines(True)[:30]))
    mine, peer = (run(f"train -q -e 1e-6 {options} -v 31 train") for run in (ours, theirs))
    assert re.sub(r"[\d.]+", "", mine) == re.sub(r"[\d.]+", "", peer) and "leave-one-out" in ours.err
    np.testing.assert_allclose(numbers(mine), numbers(peer), rtol=1e-4)
    assert not os.path.exists("train.model")


def test_folds_are_stratified_and_may_lack_a_class(ours):
    write_libsvm_data("train", [[-1], [1]] * 2 + [[9]], [0, 1] * 2 + [2])
    assert ours("train -q -t 0 -c 100 -v 2 train") == "Cross Validation Accuracy = 80%\n"


@needs_libsvm
@pytest.mark.parametrize("case", [*IN_LIBSVM, "probabilities"])
def test_our_estimators_in_svm_predict(case):
    model, rows = fitted(case)
    write_libsvm_data("test", rows, np.zeros(rows.shape[0]))
    write_libsvm_model(model, "model")
    theirs(f"predict -b {int(hasattr(model, 'predict_proba'))} test model out")
    assert_same_answer(table("out")[:, 0], model.predict(rows).astype(float), tolerance(case))


@needs_libsvm
@pytest.mark.parametrize("y", [LABELS, np.sign(TARGET), TARGET > 0, TARGET < 0])
def test_an_imported_model_has_the_conventions_of_scikit_learn_and_keeps_its_ties(y):
    files(y)
    theirs("train -e 1e-6 -g 0.5 train model")
    model, peer = read_libsvm_model("model"), svm.SVC(tol=1e-6, gamma=0.5).fit(X, y)
    assert np.array_equal(model.classes_, peer.classes_) and np.array_equal(model.n_support_, peer.n_support_)
    np.testing.assert_allclose(model.dual_coef_.toarray(), peer.dual_coef_, atol=1e-3)
    np.testing.assert_allclose(model.decision_function(TEST), peer.decision_function(TEST), atol=1e-3)
    dualsvm.save(model, "saved")
    write_libsvm_model(model, "again.gz")
    for copy in dualsvm.load("saved"), read_libsvm_model("again.gz"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(TEST), model.predict(TEST))
        assert np.array_equal(copy.model_.order, model.model_.order)


@needs_libsvm
def test_a_value_of_zero_index_0_and_other_widths(ours):
    Path("model").write_text(MODEL)
    Path("test").write_text("5\n3 1:1\n3 1:1 900000:40\n3 0:40 1:1\n")  # Far rows have f = 0.
    assert ours("predict test model a") == theirs("predict test model b")
    assert table("a").ravel().tolist() == table("b").ravel().tolist() == [5, 3, 5, 5]
    assert read_libsvm_model("model").predict([[0], [1]]).tolist() == [5, 3]


@needs_libsvm
@pytest.mark.parametrize("b", [0, 1])
def test_data_of_one_class(b, ours):
    files(np.full(len(X), 4))
    ours(f"train -b {b} train"), theirs(f"train -b {b} train peer")
    assert Path("train.model").read_text() == Path("peer").read_text()
    assert ours(f"predict -b {b} test peer a") == theirs(f"predict -b {b} test peer b")
    assert Path("a").read_text() == Path("b").read_text()
    with pytest.raises(ValueError, match="one class"):
        read_libsvm_model("peer")


@needs_libsvm
@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 0.125 -y 0 1"])
def test_scaling_matches_byte_for_byte(options, ours):
    write_libsvm_data("train", np.column_stack([X, np.abs(X), np.ones(120), 0 * TARGET, TARGET > 1]), TARGET)
    write_libsvm_data("test", np.tile(TEST, 4) * 3, TEST[:, 0])
    assert ours(f"scale {options} -s a train") == theirs(f"scale {options} -s b train")
    assert Path("a").read_text() == Path("b").read_text()
    assert ours("scale -l -9 -r b test") == theirs("scale -l -9 -r b test")
    assert "feature index 9, 10, 12" in ours.err


@pytest.mark.parametrize("kernel", range(4))
def test_a_huge_index_is_only_a_name(kernel, ours):
    write_libsvm_data("narrow", np.tile(X, (3, 1)), np.tile(LABELS, 3))
    Path("wide").write_text(Path("narrow").read_text().replace(" 4:", " 2147483646:"))
    for name in "narrow", "wide":
        ours(f"train -t {kernel} -g 0.1 -e 1e-6 {name}"), ours(f"predict {name} {name}.model {name}.out")
    assert np.array_equal(table("narrow.out"), table("wide.out"))
    assert ours("scale wide").replace("2147483646:", "4:") == ours("scale narrow")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("total_sv 2", "total_sv 2000000000", "file has 2 support vectors"),
        ("nr_class 2", "nr_class 2000000000", "rho should have"),
        ("nr_class 2", "nr_class 1e30", "line 4: nr_class must be a whole number"),
        ("nr_sv 1 1", "nr_sv 3 -1", "do not add up"),
        ("label 3 5", "label 3 3", "appears twice"),
        ("gamma 1\n", "", "no line for gamma"),
        ("rho 0", "rho nan", "line 6: rho must be a finite"),
        ("rbf", "laplace", "line 2: kernel_type must be"),
        ("rbf", "precomputed", "0:sample_serial_number"),
        ("-1 1:-1", "-1 1;-1", "line 11: expected index:value"),
        ("nr_sv", "probA 1\nnr_sv", "no line for probB"),
        ("svm_type", "solver_type", "not a LIBSVM model file"),
    ],
)
def test_faults_in_a_model_file(old, new, words):
    Path("model").write_text(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=f"^model.*{words}"):
        read_libsvm_model("model")


def test_any_edit_of_a_model_or_range_file_is_refused_or_used(ours, capsys):
    rng, words = (
        np.random.default_rng(0),
        ["", "\n", "0", "-1", "3", "1e9", "x", "y", "SV", "0:1", "one_class", "probA"],
    )
    Path("test").write_text("5 1:2\n3 2:1\n")
    for text, main, arguments in [
        (MODEL, predict, ["test", "file", "out"]),
        ("y\n0 1\n3 5\nx\n-1 1\n1 0 2\n2 0 1\n", scale, ["-r", "file", "test"]),
    ]:
        codes = []
        for _ in range(200):
            pieces = re.split(r"(\s)", text)
            for at in rng.integers(len(pieces), size=rng.integers(1, 3)):
                pieces[at] = rng.choice(words)
            Path("file").write_text("".join(pieces))
            codes.append(main(arguments))
            assert not codes[-1] or re.search("file|not finite|must be positive", capsys.readouterr().err)
        assert set(codes) == {0, 1}


def test_one_class_probabilities(ours):
    """The expected values follow the rule in svm.cpp of LIBSVM 3.37. Debian's programs are older than this feature."""
    files(TARGET)
    ours("train -s 2 -n 0.3 -b 1 train model"), ours("predict -b 1 train model out")
    header, *lines = Path("out").read_text().splitlines()
    label, normal, outlier = np.loadtxt(lines).T
    assert header == "label normal outlier" and normal + outlier == pytest.approx(1)
    assert np.array_equal(label, read_libsvm_model("model").predict(X))
    assert (np.diff(normal[read_libsvm_model("model").decision_function(X).argsort()]) >= 0).all()
    assert [np.sum(normal == p) for p in (0.2, 0.8)] == pytest.approx([36 / 5, 84 / 5], rel=0.3)


@pytest.mark.parametrize(("rho", "answer"), [("inf", -1), ("-inf", 1)])
def test_an_infinite_offset(rho, answer, ours):
    Path("model").write_text(f"svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho {rho}\nSV\n1 1:1\n")
    dualsvm.save(read_libsvm_model("model"), "saved")
    assert dualsvm.load("saved").predict([[2]]) == answer


def test_limits_keep_double_precision(ours):
    Path("data").write_text("0 1:1\n1 1:2\n")
    assert ours("scale -y 0.1 0.7 data").split()[::2] == [f"{0.1:.17g}", f"{0.7:.17g}"]


@pytest.mark.skipif(not os.path.exists("/dev/fd"), reason="No file names a descriptor here")
def test_output_to_a_descriptor_that_is_open_on_a_file(ours):
    Path("model").write_text(MODEL), Path("test").write_text("3 1:1\n")
    with open("log", "a+") as log:
        print("before", file=log, flush=True)
        os.symlink(f"/dev/fd/{log.fileno()}", "stdout")
        ours("predict test model stdout")
        log.seek(0)
        assert log.read() == "before\n3\n"


def test_models_that_the_format_cannot_hold():
    for model, y, words in [
        (dualsvm.SVC(kernel="laplace"), LABELS, "only these kernels"),
        (dualsvm.SVC(kernel=lambda A, B: A @ B.T), LABELS, "only these kernels"),
        (dualsvm.SVC(), LABELS.astype(str), "whole numbers of 32 bits"),
        (dualsvm.SVC(), LABELS * 2**31, "whole numbers of 32 bits"),
        (dualsvm.SVC(break_ties=True), LABELS, "break_ties"),
        (dualsvm.LinearSVC(probability=True), LABELS, "probabilities"),
        (dualsvm.SVR(), X, "one target"),
        (dualsvm.AutoSVC(cv=2), LABELS, "the map"),
    ]:
        with pytest.raises(ValueError, match=words):
            write_libsvm_model(model.fit(X, y), "model")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train -z 1 train", "Unknown option: -z"),
        ("train train -c 2", "Options come before"),
        ("train -c 0 train", "ERROR: C <= 0"),
        ("train -g big train", "-g needs a finite number"),
        ("train -v 1 train", "n must >= 2"),
        ("train -s 1 -n 1 uneven", "specified nu is infeasible"),
        ("train -t 4 train", "0:sample_serial_number"),
        ("train -t 4 holes", "every index from 0 to 2"),
        ("train missing", "can't open file missing"),
        ("train bad", "Wrong input format at line 2\nbad, line 2"),
        ("train train ./train", "overwrite an input"),
        ("train train no/model", "can't save"),
        ("predict train model model", "overwrite an input"),
        ("predict -b 1 train model out", "does not support probability"),
        ("predict model train out", "not a LIBSVM model"),
        ("scale -l 1 train", "inconsistent lower/upper"),
        ("scale -s a -r b train", "simultaneously"),
        ("scale -r model train", "model, line 1"),
    ],
)
def test_errors_exit_with_1_and_write_nothing(line, words, ours):
    contents = {"train": "1 1:1\n2 1:2\n", "uneven": "1\n2\n2\n", "bad": "1\n1 2\n", "holes": "1 0:1 1:1\n2 0:2 2:1\n"}
    for name, text in (contents := contents | {"model": MODEL}).items():
        Path(name).write_text(text)
    ours(line, code=1)
    assert words in ours.err and {path.name: path.read_text() for path in Path().iterdir()} == contents


def process(command, arguments):
    """Run a command as its script does. Return its output, and the packages that it imported."""
    code = f"import sys\nfrom dualsvm.libsvm.commands import *\n{command}()\nprint(*sys.modules, file=sys.stderr)"
    environment = os.environ | {"PYTHONPATH": str(Path(dualsvm.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0
    return done.stdout, set(done.stderr.split())


def test_processes_import_no_more_than_they_need(ours):
    files(LABELS)
    output, modules = process("scale", "train")
    assert output == ours("scale train") and not {"numba", "scipy"} & modules
    output, modules = process("train", "--help")
    assert output.startswith("Usage") and "numpy" not in modules
    expected = ours("train -c 2.0 -g 0.5 -v 5 train")  # As grid.py calls it.
    output, modules = process("train", "-c 2.0 -g 0.5 -v 5 train")
    assert output == expected and "sklearn" not in modules

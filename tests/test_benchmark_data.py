"""benchmarks/data.py turns small stand-ins for its sources into files that the benchmarks read. Nothing is fetched."""

import bz2
import gzip
import importlib
import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

SOURCES = {
    "a9a.t": b"-1 2:1\n+1 1:1\n",
    "ijcnn1.bz2": bz2.compress(b"-1 6:1 11:0.5 12:2\n1 1:1 12:3\n"),
    "crx.data": b"b,30.83\n",
    "pendigits": b"8 1:47\n",
    "pendigits.t": b"2 2:5\n",
    "abalone.data": b"M,0.5,15\nI,0.25,7\n",
    "CASP.csv": b'"RMSD","F1"\n1.5,10\n2.5,20\n',
    "sleep.tsv.gz": gzip.compress(b"V1\ttarget\n3\t5\n4\t0\n"),
}


@pytest.fixture
def data(monkeypatch):
    def fetch_newsgroups(subset, return_X_y=False):
        texts = ["aa bb bb", "bb"] if subset == "train" else ["aa cc", "bb bb"]
        return (texts, np.array([0, 1])) if return_X_y else SimpleNamespace(data=texts)

    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    module = importlib.import_module("data")
    monkeypatch.setattr(module, "urlopen", lambda url, timeout: io.BytesIO(SOURCES[Path(url).name]))
    monkeypatch.setattr(module.datasets, "fetch_openml", lambda **_: (np.eye(2), np.array(["T", "I"], object)))
    monkeypatch.setattr(module.datasets, "fetch_20newsgroups", fetch_newsgroups)
    return module


@pytest.mark.parametrize(
    ("name", "X", "y"),
    [
        ("a9a_test", np.eye(2, 123)[::-1], [-1, 1]),
        ("ijcnn1_12col", [[0.5, 2], [0, 3]], [-1, 1]),
        ("pendigits", [[47, 0], [0, 5]], [8, 2]),
        ("abalone", [[1, 0, 0, 0.5], [0, 0, 1, 0.25]], [15, 7]),
        ("casp", [[10], [20]], [1.5, 2.5]),
        ("sleep", [[3], [4]], [5, 0]),
        ("letter", np.eye(2), [1, 0]),
        ("news20_test", [[1, 0], [0, 2]], [0, 1]),
    ],
)
def test_each_kind_of_source(data, name, X, y, tmp_path, monkeypatch):
    monkeypatch.setitem(data.ARRAYS, name, (np.shape(X), data.ARRAYS[name][1]))
    assert data.main(tmp_path, name) == 0
    rows, targets = importlib.import_module("common").load(tmp_path, name, form="raw")
    assert sorted(zip(targets.tolist(), rows.tolist())) == sorted(zip(y, np.asarray(X).tolist()))


def test_a_table_gets_its_header(data, tmp_path):
    assert data.main(tmp_path, "crx.data") == 0
    assert (tmp_path / "crx.data").read_text().endswith("A15,A16\nb,30.83\n")


def test_a_source_of_another_shape_leaves_no_file(data, tmp_path, capsys):
    assert data.main(tmp_path, "casp") == 1
    assert "not (45730, 9)" in capsys.readouterr().err and not list(tmp_path.iterdir())

"""The `dualsvm` command, as a user calls it."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dualsvm.cli.main import run
from dualsvm.runtime.files import atomic

LABELS = ["[bold]x[/]", "=1+1", "-"]


@pytest.fixture
def dualsvm(capsys, tmp_path, monkeypatch):
    """Run a command in a folder that holds data.csv. Return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(90, 2)) + 2.5 * (np.arange(90) % 3)[:, None]
    lines = [f"@p{i},{a:.2f},{b:.2f},{LABELS[i % 3]}\n" for i, (a, b) in enumerate(x)]
    (tmp_path / "data.csv").write_text("name,a,b,kind\n" + "".join(lines))
    return lambda line: (run(line.split()), *capsys.readouterr())


@pytest.mark.parametrize("name", ["breast-cancer", "iris", "wine", "digits"])
def test_examples(dualsvm, name):
    status, out, err = dualsvm(f"train --example {name} --kernel rbf --json")
    result = json.loads(out)
    assert (status, err) == (0, "")
    assert result["task"] == "classification" and result["beats_baseline"] is True
    assert result["metrics"]["accuracy"] > 0.9 > result["baseline"]["accuracy"]
    assert result["fitted_rows"] > result["support_vectors"] > 0 and result["rows"]["test"] > 0
    assert result["optimality"]["converged"] is True


@pytest.mark.parametrize("width", [50, 160])
def test_the_summary(dualsvm, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    out = dualsvm("train data.csv --target KIND -C 1")[1]
    for part in ("Accuracy", "33.3%", "Support vectors", "KKT violation", "Fit time", "Left out 'name'", *LABELS):
        assert part in out


def test_train_predict_evaluate(dualsvm, tmp_path):
    trained = json.loads(dualsvm("train data.csv -t kind --test data.csv --probability --model m --json")[1])
    assert json.loads(dualsvm("evaluate m data.csv --json")[1])["metrics"] == trained["metrics"]
    assert "The model beats" in dualsvm("evaluate m data.csv")[1]
    assert dualsvm("predict m data.csv --keep name --out out.csv") == (0, "", "Wrote 90 predictions to out.csv.\n")
    written = (tmp_path / "out.csv").read_text()
    assert dualsvm("predict m data.csv --keep name")[1] == written
    rows = list(csv.DictReader(io.StringIO(written)))
    assert [(row["row"], row["name"]) for row in rows] == [(str(i + 2), f"'@p{i}") for i in range(90)]
    right = [row["prediction"] == ["[bold]x[/]", "'=1+1", "-"][i % 3] for i, row in enumerate(rows)]
    assert np.mean(right) == trained["metrics"]["accuracy"]
    assert sum(float(rows[0][f"probability {label}"]) for label in LABELS) == pytest.approx(1)


def test_a_useless_model_is_called_one(dualsvm):
    out = dualsvm("train data.csv -t kind --gamma 1e9")[1]
    assert "Warning: " in out and "no better than always answering" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "--example"),
        ("train data.csv", "--target"),
        ("train data.csv -t knid", "Did you mean 'kind'?"),
        ("train data.csv -t kind --bogus", "--bogus"),
        ("train data.csv -t kind --kernel cubic", "cubic"),
        ("train data.csv -t kind -C -1", "C"),
        ("train data.csv -t kind --gamma wide", "--gamma"),
        ("train data.csv -t kind --test-size 20", "between 0 and 1"),
        ("train data.csv -t kind --task regression", "needs numbers"),
        ("train data.csv -t a --probability", "for classification"),
        ("train data.csv -t name", "90 different labels"),
        ("train absent.csv -t kind", "absent.csv: No such file"),
        ("train . -t kind", "a folder"),
        ("train --example rose", "'iris'"),
        ("train data.csv -t kind --model ./data.csv", "would overwrite the input"),
        ("train data.csv -t kind --model link", "would overwrite the input"),
        ("train data.csv -t kind --model absent/m", "does not exist"),
        ("predict m data.csv --out data.csv", "would overwrite the input"),
        ("predict link absent.csv --out link", "would overwrite the input"),
        ("predict m data.csv --out out.xlsx", ".csv"),
        ("predict data.csv data.csv", "data.csv"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(dualsvm, tmp_path, line, message):
    os.symlink("data.csv", "link")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = dualsvm(line)
    assert status != 0 and out == "" and err.count("\n") == 1 and message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "dualsvm", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert not {"numpy", "polars", "numba", "sklearn"} & set(done.stderr.split())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_option_with_no_effect_is_named(dualsvm):
    status, out, _ = dualsvm("train data.csv -t kind --kernel linear --gamma 2 --epsilon 0.3 -C 2 --json")
    assert not status and [w.split()[0] for w in json.loads(out)["warnings"]] == ["--epsilon", "--gamma"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train data.csv -t kind --number name", "'name' holds no numbers"),
        ("train data.csv -t kind --number a --category a", "both numbers and categories"),
        ("train data.json -t kind", "save it as CSV"),
        ("train data.zip -t kind", "unpack it"),
    ],
)
def test_a_mistake_is_named(dualsvm, tmp_path, line, words):
    (tmp_path / "data.json").write_text('[{"a": 1, "kind": "x"}]')
    (tmp_path / "data.zip").write_bytes(b"PK\x03\x04")
    status, _, error = dualsvm(line)
    assert status == 1 and words in error

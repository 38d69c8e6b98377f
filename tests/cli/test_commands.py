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


@pytest.fixture
def trained(dualsvm):
    assert not dualsvm("train data.csv -t kind -C 1 --model m")[0]
    return dualsvm


def test_an_output_replaces_only_its_own_kind(trained, tmp_path):
    for name in "other.csv", "page.html":
        (tmp_path / name).write_text("<!DOCTYPE html>" if "html" in name else "row,size\n1,2\n")
    (tmp_path / "old").write_bytes((tmp_path / "m").read_bytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    train, predict = "train data.csv -t kind", "predict m data.csv"
    for line in f"{train} --model other.csv", f"{train} --report page.html", f"{predict} --out old":
        assert "would replace a file that is not" in trained(line)[2]
    assert "would replace" in trained(f"{predict} --out other.csv")[2]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for line in f"{predict} --out new.tsv", "explain m data.csv --out new.csv", f"{train} -C 1 --model old":
        assert not trained(line)[0] and not trained(line)[0]


def test_kept_cells_are_as_they_were_and_excel_reads_their_accents(trained, tmp_path):
    (tmp_path / "new.csv").write_text("id,town,a,b\n00042,Zürich,0,0\n1e3,Oslo,5,5\n", "utf-8")
    trained("predict m new.csv --keep id --keep town --out out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8").startswith("\ufeffrow,id,town,prediction\n2,00042,Zürich,")


@pytest.mark.parametrize(
    ("rows", "fault"),
    [("0,0,x\n5,y\n1,1,x\n", "row 3, has fewer cells"), ("1,,x\n" * 20, "column 'b': all 20 cells are blank")],
)
def test_predict_refuses_what_would_give_wrong_answers(trained, tmp_path, rows, fault):
    (tmp_path / "new.csv").write_text("a,b,name\n" + rows)
    status, out, err = trained("predict m new.csv")
    assert status == 1 and not out and fault in err
    assert trained("predict m new.csv --force")[1].count("\n") == 1 + rows.count("\n")


def test_predict_warns_of_a_few_blanks_and_flags_rows_outside_the_range(trained, tmp_path):
    (tmp_path / "new.csv").write_text("a,b\n1,\n99,\n")
    status, out, err = trained("predict m new.csv --flag")
    assert not status and [row["outside"] for row in csv.DictReader(io.StringIO(out))] == ["", "a"]
    assert "'b': every cell is blank" in err and "'a': 1 value outside the training range" in err and "(row 3)" in err


def test_the_default_model_says_what_it_chose_and_gives_intervals(dualsvm, tmp_path):
    x = np.random.default_rng(0).normal(size=(900, 3))
    lines = [f"{a:.3f},{b:.3f},{a * a + noise / 5:.3f}\n" for a, b, noise in x]
    (tmp_path / "data.csv").write_text("a,idle,y\n" + "".join(lines[:400]))
    (tmp_path / "new.csv").write_text("a,idle,y\n" + "".join(lines[400:]))
    result = json.loads(dualsvm("train data.csv -t y --test-size 0.2 --model m --json")[1])
    assert result["automatic"] and result["importances"]["a"] > 0.9
    assert result["metrics"]["r2"] > 0.9 > 0.2 > result["linear"]["r2"]
    rows = list(csv.DictReader(io.StringIO(dualsvm("predict m new.csv --keep y --interval 0.9")[1])))
    assert 0.84 < np.mean([float(row["low"]) <= float(row["y"]) <= float(row["high"]) for row in rows]) < 0.97
    assert "for a model of two classes" in dualsvm("predict m new.csv --threshold 0.5")[2]


def test_a_large_table_gets_a_limit_and_is_told(dualsvm, tmp_path, monkeypatch):
    monkeypatch.setattr("dualsvm.tables.training.EXACT_ROWS", 200)
    monkeypatch.setattr("dualsvm.tables.training.DEFAULT_LIMIT", 12)
    x = np.random.default_rng(0).normal(size=(300, 3))
    (tmp_path / "data.csv").write_text("a,b,y\n" + "".join(f"{a},{b},{a * b + e / 5 > 0}\n" for a, b, e in x))
    out = dualsvm("train data.csv -t y --test-size 0.2")[1]
    for part in "Limited the model to 12 support", "not the exact model", "What matters", "Linear model", "model beats":
        assert part in out


def test_a_threshold_applies_to_the_second_class(dualsvm, tmp_path):
    x = np.random.default_rng(0).normal(size=(150, 2))
    (tmp_path / "data.csv").write_text("a,y\n" + "".join(f"{a},{'yes' if a + e > 0 else 'no'}\n" for a, e in x))
    dualsvm("train data.csv -t y -C 1 --probability --model m")
    rows = list(csv.DictReader(io.StringIO(dualsvm("predict m data.csv --threshold 0.25")[1])))
    assert [row["prediction"] == "yes" for row in rows] == [float(row["probability yes"]) >= 0.25 for row in rows]
    dualsvm("train data.csv -t y -C 1 --model m")
    usual, zero, lower = (dualsvm(f"predict m data.csv {more}")[1] for more in ("", "--threshold 0", "--threshold -1"))
    assert usual == zero and lower.count("yes") > usual.count("yes")


@pytest.mark.parametrize("name", ["predict", "evaluate"])
def test_a_small_prediction_needs_no_compiler_and_gives_the_same(trained, monkeypatch, name):
    command = [sys.executable, "-X", "importtime", "-m", "dualsvm", name, "m", "data.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {"numba", "sklearn", "pandas"} & set(done.stderr.split())
    monkeypatch.setattr("dualsvm.cli.predict.LIGHT_WORK", 0)
    assert trained(f"{name} m data.csv")[1] == done.stdout

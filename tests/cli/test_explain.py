"""`dualsvm explain`, from a saved model and the user's file."""

import json

import numpy as np
import polars as pl
import pytest

import dualsvm
from dualsvm import tables
from dualsvm.cli.main import run

rng = np.random.default_rng(0)
size = rng.normal(50, 10, 120).round(1)
TABLE = pl.DataFrame(
    {
        "size": size,
        "colour": rng.choice(["red", "green", "blue"], 120),
        "day": [f"2024-03-{day:02}" for day in rng.integers(1, 29, 120)],
        "price": (20 * size + rng.normal(0, 60, 120)).round(2),
        "kind": np.array(["=small", "Middle", "large"])[np.digitize(size + rng.normal(0, 3, 120), [45, 55])],
    }
)


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("data.csv")

    def ask(*arguments, data="data.csv", **options):
        found = tables.train("data.csv", **{"target": "kind", "kernel": "rbf"} | options)
        dualsvm.save(found.model, "model")
        status = run(["explain", "model", data, *arguments])
        return found, capsys.readouterr()[1 if status else 0]

    return ask


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 5},
        {"test": "data.csv"},
        {"target": "price", "seed": 3, "test_size": 0.4},
        {"target": None, "task": "outliers", "seed": 2},
        {"seed": 1, "tune": True},
    ],
)
def test_it_finds_the_training_rows_again(ask, options):
    found, printed = ask(**options)
    assert printed == f"{dualsvm.explain(found)}\n" and "Optimal: every" in printed


def test_one_pair_as_json_and_as_a_file(ask):
    found, printed = ask("--pair", "middle", "=small", "--json", "--out", "rows.csv")
    (machine,), rows = json.loads(printed)["machines"], pl.read_csv("rows.csv")
    assert machine["b"] in found.model.estimator.intercept_ and machine["n_support"] == (rows["alpha"] > 0).sum()
    assert rows["label"].to_list() == TABLE["kind"].gather(rows["row"] - 2).replace("=small", "'=small").to_list()


@pytest.mark.parametrize("kernel", ["rbf", None])
@pytest.mark.parametrize("data", ["data.csv", "new.csv"])
@pytest.mark.parametrize("target", ["price", "kind"])
def test_one_row_in_the_users_terms(ask, data, target, kernel):
    TABLE.drop(target).head(5).write_csv("new.csv")
    found, printed = ask("--row", "4", "--json", data=data, target=target, kernel=kernel, refit=False)
    reason, row = json.loads(printed), TABLE.drop(target).row(2, named=True)
    assert reason["prediction"] == pytest.approx(found.model.predict(TABLE)[2])
    assert {column["column"]: column["value"] for column in reason["columns"]} == row
    assert reason["baseline"] + sum(column["influence"] for column in reason["columns"]) == pytest.approx(
        reason["value"]
    )
    total = reason["b"] + sum(one["contribution"] for one in reason["support_vectors"])
    assert total == pytest.approx(reason["value"]) or found.to_json()["support_vectors"] is None


def test_mistakes_are_named(ask):
    TABLE.reverse().write_csv("other.csv")
    assert "the same file, in the same order" in ask(data="other.csv")[1]
    assert "from 2 to 121" in ask("--row", "1")[1]
    assert "no class 'huge'" in ask("--pair", "huge", "large")[1]
    assert "overwrite the input" in ask("--out", "data.csv")[1]

"""Splitting, cleaning, scores and saved models, against scikit-learn and SciPy."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import scipy.stats
import sklearn.metrics as metrics
import sklearn.svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

import dualsvm
from dualsvm import tables
from dualsvm.tables.evaluation import evaluate_classes, evaluate_numbers
from dualsvm.tables.split import hold_out

DATA = Path(__file__).parents[1] / "data"


def people(n=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.normal(40, 10, n), "city": rng.choice(["Oslo", "Rome", "Lima"], n)})
    frame["income"] = 1000 * frame.age + 15000 * (frame.city == "Oslo") + rng.normal(0, 4000, n)
    frame["buys"] = np.where(frame.income + rng.normal(0, 5000, n) > 48000, "Yes", "No")
    frame.loc[rng.choice(n, n // 20), "age"] = np.nan
    return frame


@pytest.fixture(scope="module")
def run():
    return tables.train(people(), "buys", kernel="rbf", refit=False)


def test_a_run_is_scikit_learns_pipeline_on_the_training_rows(run):
    frame, numbers = people(), make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    cleaning = make_column_transformer((numbers, ["age"]), (OneHotEncoder(), ["city"]), (numbers, ["income"]))
    train, test = frame.iloc[run.train.rows], frame.iloc[run.test.rows]
    peer = make_pipeline(cleaning, sklearn.svm.SVC()).fit(train, train.buys)
    np.testing.assert_allclose(run.train.X, cleaning.transform(train), atol=1e-12)
    np.testing.assert_allclose(run.test.X, cleaning.transform(test), atol=1e-12)
    assert run.features == ["age", "city = Lima", "city = Oslo", "city = Rome", "income"]
    assert run.sources == ["age", "city", "city", "city", "income"]
    assert run.model.predict(test).tolist() == peer.predict(test).tolist()
    assert run.evaluation.metrics["accuracy"] == peer.score(test, test.buys)
    assert run.evaluation == run.model.evaluate(test)
    assert run.evaluation.beats_baseline and not run.warnings


def test_held_out_rows_do_not_touch_the_model(run):
    frame = people()
    frame.loc[run.test.rows, ["age", "city"]] = [900.5, "Elsewhere"]
    other = tables.train(frame, "buys", kernel="rbf", refit=False)
    assert other.model.cleaning == run.model.cleaning
    assert np.array_equal(other.model.estimator.dual_coef_, run.model.estimator.dual_coef_)


@pytest.mark.parametrize("seed", range(3))
def test_the_split_is_stratified(seed):
    y = np.random.default_rng(seed).permutation(np.repeat(range(4), [100, 53, 7, 1]))
    train, test = hold_out(y, 0.3, seed)
    assert sorted([*train, *test]) == list(range(161)) and len(test) == 48
    assert np.abs(np.bincount(y[test], minlength=4) - 0.3 * np.bincount(y)).max() < 1
    assert set(y[train]) == {0, 1, 2, 3}


def test_class_scores():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    scores = rng.integers(1, 4, (90, 3)) + np.eye(3)[y]  # With ties.
    scores /= scores.sum(1, keepdims=True)
    found = evaluate_classes(y, answers := scores.argmax(1), scores, "abc", majority=1)
    interval = scipy.stats.binomtest(np.sum(y == answers), 90).proportion_ci(method="wilson")
    assert found.metrics["accuracy_interval"] == pytest.approx(list(interval))
    assert found.metrics["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, answers))
    assert found.metrics["auc"] == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert found.metrics["confusion"] == metrics.confusion_matrix(y, answers).tolist()
    ours = [[c[name] for c in found.metrics["classes"]] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(ours, metrics.precision_recall_fscore_support(y, answers))
    assert found.baseline["accuracy"] == np.mean(y == 1) and found.baseline.keys() == found.metrics.keys()


def test_a_lead_within_the_interval_is_no_lead():
    y = np.repeat([0, 1], [60, 40])
    found = evaluate_classes(y, np.repeat([0, 1], [95, 5]), None, "ab", majority=0)
    assert found.metrics["accuracy"] == 0.65 and not found.beats_baseline
    assert "no better than always answering the majority class, 'a'" in found.verdict


@pytest.mark.parametrize("n", [100, 2500])
def test_number_scores(n):
    rng = np.random.default_rng(0)
    y = rng.normal(1e6, 3, n)
    found = evaluate_numbers(y, answers := y + rng.normal(0, 2, n), 1e6).metrics
    expected = [f(y, answers) for f in (metrics.r2_score, metrics.mean_absolute_error, metrics.root_mean_squared_error)]
    assert [found["r2"], found["mae"], found["rmse"]] == pytest.approx(expected)
    draws = rng.integers(n, size=(1000, n))
    low, high = np.quantile(1 - np.mean((y - answers)[draws] ** 2, 1) / y[draws].var(1), [0.025, 0.975])
    assert found["r2_interval"] == pytest.approx([low, high], abs=0.15 * (high - low))


def test_regression_answers_in_the_users_units():
    frame = people().drop(columns="buys")
    run = tables.train(frame, "income", C=1, refit=False)
    test = frame.iloc[run.test.rows]
    assert run.model.task == "regression" and run.evaluation.beats_baseline
    assert run.evaluation.metrics["mae"] == pytest.approx(np.abs(run.model.predict(test) - test.income).mean())
    small = tables.train(frame.assign(income=frame.income / 1e9), "income", C=1, refit=False)
    assert small.evaluation.metrics["r2"] == pytest.approx(run.evaluation.metrics["r2"], abs=1e-3)


def test_a_row_of_totals_is_not_scored(tmp_path):
    frame = people().dropna()
    model = tables.train(people(seed=1), "income", C=1).model
    totals = frame.sum(numeric_only=True).to_frame().T.assign(city="Alle")
    pd.concat([frame, totals]).to_csv(tmp_path / "totals.csv", index=False)
    assert model.evaluate(tmp_path / "totals.csv") == model.evaluate(frame)


def test_one_new_row_is_read_by_the_habits_of_training(tmp_path):
    people().dropna().round(2).to_csv(tmp_path / "train", sep=";", decimal=",", index=False)
    model = tables.train(tmp_path / "train", "buys", C=1, probability=True).model
    expected = next(model.predictions(pl.DataFrame({"age": [41.125], "city": ["Oslo"], "income": [52000]})))
    for content in ("age;city;income\n41,125;Oslo;52.000\n", "age,city,income\n41.125,Oslo,52000\n"):
        (tmp_path / "new").write_text(content)
        assert next(model.predictions(tmp_path / "new")).drop("row").equals(expected.drop("row"))


def test_outliers():
    model = tables.train(people(), task="outliers", drop="buys").model
    odd = pl.DataFrame({"age": [40, 400], "city": ["Rome", "Rome"], "income": [40000, 5]})
    assert model.predict(odd).tolist() == ["normal", "outlier"]


def test_noise_does_not_beat_the_baseline():
    frame = people().assign(buys=np.random.default_rng(1).random(200) < 0.6)
    run = tables.train(frame, "buys")
    assert run.evaluation.beats_baseline is False
    assert run.model.predict(frame).dtype == bool


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("buys", lambda f: f.buys.map({"Yes": "sent", "No": "kept"})),
        ("buys", lambda f: f.income.where(f.buys == "Yes")),
        ("buys", lambda f: f.income / 1e6 + (f.buys == "Yes")),
        ("income", lambda f: np.log(f.income)),
    ],
)
def test_a_column_that_gives_the_target_away(target, leak):
    (warning,) = tables.train(people().assign(receipt=leak), target, C=1).warnings
    assert "The column 'receipt' gives the target away" in warning


def test_copied_rows_are_noticed():
    test = pd.concat([people()[:50], people(50, seed=1)])
    assert "About 50% of the test rows are rows that" in tables.train(people(), "buys", C=1, test=test).warnings[0]


def test_new_rows(run):
    new = people(30, seed=1).dropna()
    expected = run.model.predict(new).tolist()
    messy = new.assign(city=" " + new.city.str.upper(), extra=1).iloc[:, ::-1].rename(columns=str.title)
    assert run.model.predict(messy).tolist() == expected
    with pytest.warns(UserWarning, match="'city': 1 value in no category.*'Bern'"):
        assert len(run.model.predict(new.assign(city=["Bern", *new.city[1:]]))) == len(new)
    with pytest.raises(ValueError, match="no column named 'age' or 'city'"):
        run.model.predict(new[["income"]])
    with pytest.raises(ValueError, match="column 'age': most cells are not a number"):
        run.model.predict(new.assign(age=new.city))
    with pytest.warns(UserWarning, match="never saw the label of 1 test row: 'Maybe'"):
        assert run.model.evaluate(new.assign(buys=["Maybe", *expected[1:]])).metrics["accuracy"] == 1 - 1 / len(new)


def test_libsvm_files_stay_sparse(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(0, [1, 10, 100, 1, 1], (160, 5)) * (rng.random((160, 5)) < 0.6)
    y = np.where(X[:, 0] + X[:, 2] / 100 > 0, 1, -1)
    for name, rows, width in [("train", slice(120), 4), ("wide", slice(120, 160), 5), ("narrow", slice(120, 160), 3)]:
        dump_svmlight_file(X[rows, :width], y[rows], str(tmp_path / name), zero_based=False)
    run = tables.train(tmp_path / "train", test=tmp_path / "narrow", C=1)
    peer = make_pipeline(MaxAbsScaler(), sklearn.svm.SVC()).fit(X[:120, :4], y[:120])
    assert sp.issparse(run.train.X) and run.train.X.nnz == np.count_nonzero(X[:120, :4])
    assert run.evaluation.metrics["accuracy"] == peer.score(X[120:, :4] * [1, 1, 1, 0], y[120:])
    dualsvm.save(run.model, tmp_path / "model")
    with pytest.warns(UserWarning, match="always zero in training"):
        assert np.array_equal(dualsvm.load(tmp_path / "model").predict(tmp_path / "wide"), peer.predict(X[120:, :4]))
    with pytest.raises(ValueError, match="for a LIBSVM file"):
        run.model.predict(people())


@pytest.mark.parametrize(
    "options", [{"target": "buys", "probability": True, "balanced": True}, {"target": "income"}, {"task": "outliers"}]
)
def test_a_saved_model_answers_the_same_bit_for_bit(tmp_path, options):
    model, new = tables.train(people(), **options).model, people(50, seed=2).dropna()
    dualsvm.save(model, tmp_path / "model")
    loaded = dualsvm.load(tmp_path / "model")
    assert pl.concat(loaded.predictions(new)).equals(pl.concat(model.predictions(new)))
    assert loaded.evaluate(new) == model.evaluate(new)


def test_format_version_1_still_opens():
    new = pl.DataFrame({"age": ["25", "60", "41,5"], "city": ["lima", "OSLO", "Rome"], "joined": ["03/04/2021"] * 3})
    answers = pl.concat(dualsvm.load(DATA / "table-v1.dsvm").predictions(new))
    assert answers["prediction"].to_list() == ["No", "Yes", "No"]
    assert answers["probability Yes"].to_list() == pytest.approx(
        [0.0145162370988, 0.994469605033, 0.0348897442074], rel=1e-9
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda s: s.pop("task"),
        lambda s: s.update(task="regression"),
        lambda s: s.update(estimator=dualsvm.SVC()),
        lambda s: s.update(target=None),
        lambda s: s["columns"].pop(),
        lambda s: s["columns"].append(7),
        lambda s: s["columns"][0].update(scale=0.0),
        lambda s: s["columns"][0].update(mean=float("nan")),
        lambda s: s["columns"][0].update(kind="colour"),
        lambda s: s["columns"][0].update(name="income"),
        lambda s: s["columns"][1].update(levels=[1, 2, 3]),
        lambda s: s["target"].update(labels=["a", "b", "c"]),
        lambda s: s["target"].update(labels=["a", ["b"]]),
        lambda s: s["target"].update(majority=2),
        lambda s: s.pop("holdout"),
        lambda s: s.update(holdout={"test_size": 1.5, "seed": 0}),
        lambda s: s.update(row_mask=[1]),
        lambda s: s["sketch"].update(smallest=np.zeros(3)),
        lambda s: s["columns"][0].update(extras=["moon"]),
    ],
)
def test_an_inconsistent_state_is_refused(run, damage):
    state = copy.deepcopy(run.model.to_state())
    damage(state)
    with pytest.raises(ValueError, match="inconsistent"):
        tables.TableModel.from_state(state)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"target": "buys", "C": 1e-6}, "--balanced"),
        ({"target": "income", "C": 1e-9}, "epsilon too large"),
        ({"target": "buys", "gamma": 1e9}, "--tune"),
    ],
)
def test_a_useless_model_is_not_blamed_on_scaling(options, advice):
    said = " ".join(tables.train(people(), **options).warnings)
    assert advice in said and "scale" not in said


def test_one_lucky_test_row_beats_nothing():
    found = evaluate_classes(np.array([1]), np.array([1]), None, ["no", "yes"], majority=0)
    assert found.beats_baseline is False and "too few" in found.verdict


def test_percentages_and_bare_numbers_are_not_mixed_up():
    points = np.arange(60) % 30
    forms = {"signs": [f"{x}%" for x in points], "shares": points / 100, "points": points}
    frames = {form: pl.DataFrame({"off": x, "won": points > 14}) for form, x in forms.items()}
    models = {form: tables.train(frame, "won", C=1).model for form, frame in frames.items()}
    for trained, given in ("signs", "shares"), ("shares", "signs"):
        assert models[trained].predict(frames[given]).tolist() == (points > 14).tolist()
    for trained, given in ("signs", "points"), ("points", "signs"):
        with pytest.raises(ValueError, match=r"column 'off'.*% sign"):
            models[trained].predict(frames[given])


@pytest.mark.parametrize(("labels", "dtype"), [([0, 1], "category"), ([False, True], object), (["a", "b"], "category")])
def test_pandas_labels_keep_their_type_and_durations_are_numbers(labels, dtype):
    hours = np.arange(60) * 7 % 60 + 0.5
    y = [labels[int(h > 30)] for h in hours]
    frame = pd.DataFrame({"wait": pd.to_timedelta(hours, "h"), "y": pd.Series([*y[:-1], None], dtype=dtype)})
    run = tables.train(frame, "y", C=1)
    assert run.model.predict(frame.head(3)).tolist() == y[:3]
    assert run.train.values.columns["wait"].x == pytest.approx(hours[run.train.rows] / 24)


def test_a_date_gives_its_weekday_and_its_season():
    days = pd.date_range("2020-01-01", periods=900)
    sales = 10 * (days.weekday > 4) + 8 * np.sin(days.dayofyear / 58.1) + np.random.default_rng(0).normal(size=900)
    run = tables.train(pd.DataFrame({"day": days, "sales": sales}), "sales")
    assert run.split.dependence.kind == "time" and run.evaluation.metrics["r2"] > 0.9
    assert np.array_equal(run.fitted.X[:, run.features.index("day = Monday")], days.weekday == 0)


def test_a_state_of_the_first_release_reads_by_its_rules_and_finds_its_split(run):
    state = copy.deepcopy(run.model.to_state()) | {"holdout": {"test_size": 0.2, "seed": 0}}
    del state["row_mask"], state["sketch"]
    for column in state["columns"]:
        del column["rules"], column["unusable"]
    old, y = tables.TableModel.from_state(state), (people().buys == "Yes").to_numpy(int)
    assert old.training_rows(np.arange(200), y).tolist() == run.train.rows.tolist()
    new = pl.DataFrame({"age": ["<30", "30", None], "city": "Oslo", "income": 4e4})
    with pytest.warns(UserWarning, match="not read as a number"):
        assert old.features(new)[0, 0] == old.features(new[1:])[1, 0]
    assert run.model.features(new)[0, 0] == run.model.features(new)[1, 0]

"""Rows that depend on each other stay on one side, and ordinary tables are split at random."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import dualsvm
from dualsvm import tables
from dualsvm.tables.dataset import read_dataset
from dualsvm.tables.dependence import find_dependence
from dualsvm.tables.evaluation import evaluate_classes, evaluate_numbers, wilson
from dualsvm.tables.split import make_split, search_folds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def split_of(frame, **options):
    options = tables.Options(**options)
    dataset = read_dataset(frame, "y", options)
    return dataset, make_split(dataset, find_dependence(dataset, options), options)


def visits(rng, subjects=60, each=5, noise=0.1):
    """The label is a coin flip for each subject, whose rows are alike."""
    who = rng.permutation(np.arange(subjects).repeat(each))
    X = rng.normal(size=(subjects, 4))[who] + rng.normal(0, noise, (len(who), 4))
    return pl.DataFrame(X).with_columns(y=rng.choice(["ill", "well"], subjects)[who]), who


def names(who):
    return ["".join(chr(97 + int(digit)) for digit in f"{i:03}") for i in who]


def days(offsets):
    return pl.Series([dt.date(2021, 1, 1) + dt.timedelta(int(n)) for n in offsets])


CODES = {
    "patient_id": lambda who: [f"P{i}" for i in who],
    "subject#": lambda who: who + 1,
    "v1": lambda who: who + 101,
    "account": lambda who: 100_003 + 7919 * who,
    "nr": lambda who: 7919 * who % 10_007,
    "tag": names,
    "take": lambda who: [f"S{i}-take{np.sum(who[:row] == i)}" for row, i in enumerate(who)],
    "path": lambda who: [f"a/{name}_{np.sum(who[:row] == who[row])}.wav" for row, name in enumerate(names(who))],
    "file": lambda who: [f"rec{i}_{np.sum(who[:row] == i)}" for row, i in enumerate(who)],
}


@pytest.mark.parametrize("name", CODES)
@pytest.mark.parametrize(("subjects", "each"), [(100, 2), (25, 16)])
def test_a_subject_stays_on_one_side_of_every_fold(rng, name, subjects, each):
    frame, who = visits(rng, subjects, each)
    dataset, split = split_of(frame.with_columns(pl.Series(name, CODES[name](who))))
    assert (split.dependence.kind, split.dependence.column) == ("group", name)
    assert sorted(np.concatenate([test for _, test in split.folds])) == list(range(len(who)))
    for train, test in [*split.folds, *search_folds(dataset, split.dependence, 0)]:
        assert not set(who[train]) & set(who[test])


def test_a_subject_is_no_feature_and_new_ones_cannot_be_predicted(rng):
    frame, who = visits(rng)
    frame = frame.with_columns(patient=who)
    run = tables.train(frame, "y", C=100)
    assert "patient" not in run.sources and not run.evaluation.beats_baseline and "'patient'" in run.split.description
    assert tables.train(frame, "y", C=100, split="random").evaluation.metrics["accuracy"] > 0.95
    assert split_of(frame, drop="patient")[1].dependence.column == "patient"


def test_a_subjects_other_names_are_no_features_either(rng):
    frame, who = visits(rng)
    frame = frame.with_columns(patient=who.clip(1), surname=pl.Series(names(who)), ward=pl.Series(names(who % 3)))
    assert set(tables.train(frame, "y", C=1, refit=False).sources) & {"patient", "surname", "ward"} == {"ward"}


@pytest.mark.parametrize("code", [names, lambda who: who + 1])
def test_a_few_subjects_with_no_hint_in_their_name(rng, code):
    frame, who = visits(rng, 6, 40)
    frame = frame.with_columns(maus=pl.Series(code(who)))
    assert split_of(frame.with_columns(y=who % 2))[1].dependence.subject == "maus"
    # These may as well be species, or grades of which one is a fail.
    for y in who == 2, rng.normal(who % 2, 0.5):
        found = split_of(frame.with_columns(y=y))[1].dependence
        assert found.kind == "random" and "--group 'maus'" in found.doubt


def test_the_classes_under_another_name_are_no_subjects(rng):
    frame, who = visits(rng, 12, 20)
    assert split_of(frame.with_columns(y=pl.Series(names(who)), person_id=who))[1].dependence.kind == "random"


@pytest.mark.parametrize(("name", "most"), [("orders per customer", 40), ("people_in_household", 9), ("family", 7)])
def test_an_amount_that_is_named_after_subjects_is_a_feature(rng, name, most):
    x = rng.integers(1, most, 400)
    frame = pl.DataFrame({name: x, "z": rng.normal(size=400), "y": rng.normal(x)})
    assert split_of(frame)[1].dependence.kind == "random"


def test_constant_columns_show_a_subject_whose_measurements_do_not(rng):
    frame, who = visits(rng, noise=10)
    frame = frame.with_columns(code=who + 1, age=rng.integers(30, 80, 60)[who], y=rng.normal(size=len(who)))
    assert split_of(frame)[1].dependence.column == "code"


@pytest.mark.parametrize("levels", [4, 12, 40])
def test_ordinary_categories_and_quantities_are_no_subjects(rng, levels):
    shop, age, x = rng.integers(levels, size=600), rng.integers(0, 60, 600), rng.normal(size=600)
    frame = pl.DataFrame({"store_id": shop, "town": names(shop), "region": names(shop % 3), "x": x, "years": age})
    frame = frame.with_columns(band=age // 10, months=12 * age, born=days(rng.integers(0, 9000, 600)))
    dataset, split = split_of(frame.with_columns(y=rng.normal(size=levels)[shop] + x + age / 10))
    assert split.dependence.kind == "random" and "store_id" in dataset.values.columns


@pytest.mark.parametrize(("noise", "idle"), [(1, 0), (0.3, 14)])
def test_small_groups_of_one_target_need_less_likeness(rng, noise, idle):
    frame, who = visits(rng, 80, 6, noise)
    others = {f"idle {j}": rng.normal(size=len(who)) for j in range(idle)}
    frame = frame.drop("column_0" if idle else []).with_columns(**others, rig=pl.Series([f"M-{i}" for i in who]))
    assert split_of(frame)[1].dependence.column == "rig"


def test_a_few_grades_with_their_rates_are_no_subjects(rng):
    grade = rng.integers(12, size=600)
    frame = pl.DataFrame({"grade": [f"G{i}" for i in grade], "rate": 5 + 1.1 * grade, "y": rng.normal(grade, 2)})
    assert split_of(frame)[1].dependence.kind == "random"


def test_a_price_that_fixes_its_product_is_no_subject(rng):
    product = rng.integers(40, size=600)
    price, weight, length = rng.integers(100, 900, (3, 40))[:, product]
    frame = pl.DataFrame({"price": price, "weight": weight, "length": length, "y": rng.normal(price, 50)})
    assert split_of(frame)[1].dependence.kind == "random"


def test_a_count_that_is_mostly_zero_is_no_subject(rng):
    calls = np.where(rng.random(2000) < 0.8, 0, rng.integers(1, 30, 2000))
    last = pl.DataFrame(np.where(calls[:, None] > 0, rng.uniform(1, 400, (2000, 3)), -1))
    assert split_of(last.with_columns(calls=calls, y=rng.normal(size=2000)))[1].dependence.kind == "random"


def test_votes_along_party_lines_are_no_copies(rng):
    party = rng.random((800, 1)) < 0.5
    frame = pl.DataFrame(party ^ (rng.random((800, 16)) < 0.08)).with_columns(y=party[:, 0] ^ (rng.random(800) < 0.1))
    assert split_of(frame)[1].dependence.kind == "random"


@pytest.mark.parametrize("copies", [[2] * 200, [3] * 100, [1] * 170 + [4] * 30])
@pytest.mark.parametrize("levels", [10**6, 5])
def test_copies_stay_together(rng, copies, levels):
    original = rng.permutation(np.arange(len(copies)).repeat(copies))
    frame = pl.DataFrame(rng.integers(levels, size=(len(copies), 5)) / 7).with_columns(
        y=rng.integers(2, size=len(copies))
    )
    split = split_of(frame[original].with_row_index("id"))[1]
    assert split.dependence.kind == "copies"
    assert not any(set(original[train]) & set(original[test]) for train, test in split.folds)


@pytest.mark.parametrize("odd", ["source", "y"])
def test_rows_that_are_copies_but_for_one_column_stay_together(rng, odd):
    original = np.tile(np.arange(150), 3)
    frame = pl.DataFrame(rng.normal(size=(150, 4))).with_columns(y=rng.normal(size=150))[original]
    split = split_of(frame.with_columns(pl.Series(odd, rng.normal(size=450))))[1]
    assert f"but for '{odd}'" in split.description
    assert not any(set(original[train]) & set(original[test]) for train, test in split.folds)


def test_every_combination_of_some_settings_is_no_copy():
    X = np.indices((2, 3, 4, 4, 3)).reshape(5, -1).T
    assert split_of(pl.DataFrame(X).with_columns(y=X[:, 2] > X[:, 3]))[1].dependence.kind == "random"


@pytest.mark.parametrize("width", [3, 6, 10])
def test_rows_equal_by_chance_are_no_copies(rng, width):
    y = rng.integers(2, size=800)
    X = (rng.random((800, width)) < 0.2 + 0.6 * y[:, None]) * 1
    assert split_of(pl.DataFrame(X).with_columns(y=y))[1].dependence.kind == "random"


ORDERS = {
    "rising": lambda rng: np.arange(300),
    "falling": lambda rng: np.arange(300)[::-1],
    "several a day": lambda rng: np.arange(300) // 7,
    "for each shop": lambda rng: np.arange(300) % 100,
    "shuffled": lambda rng: rng.permutation(300),
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_series_is_tested_on_its_latest_rows(rng, order):
    time = ORDERS[order](rng)
    frame = pl.DataFrame({"when": days(time), "x": rng.normal(size=300), "y": rng.normal(size=300).cumsum()[time]})
    dataset, split = split_of(frame)
    assert len(split.folds) == 1 and len(split.folds[0][1]) == pytest.approx(60, abs=7)
    for train, test in [*split.folds, *search_folds(dataset, split.dependence, 0)]:
        assert time[train].max() < time[test].min()


@pytest.mark.parametrize(
    "times", [1990 + np.arange(120) // 4, [f"{2000 + i // 12}-{i % 12 + 1:02}" for i in range(120)]]
)
def test_years_and_months_are_times(rng, times):
    frame = pl.DataFrame({"year": times, "x": rng.normal(size=120), "y": rng.normal(size=120)})
    assert split_of(frame)[1].folds[0][1].tolist() == list(range(96, 120))


@pytest.mark.parametrize("form", ["%Y", "%Y%m", "%Y%m%d", "%s", "%s000", "%G-W%V", "%m/%Y", "%YM%m"])
def test_times_are_known_by_their_form(rng, form):
    frame = pl.DataFrame(
        {"v1": days(28 * np.arange(120)).cast(pl.Datetime).dt.strftime(form), "y": rng.normal(size=120)}
    )
    split = split_of(frame)[1]
    assert split.dependence.kind == "time" and split.folds[0][0].max() < split.folds[0][1].min()
    assert split_of(frame[rng.permutation(120)])[1].dependence.kind == "random"


def test_a_series_with_no_time_is_pointed_out(rng):
    frame = pl.DataFrame({"x": rng.normal(size=300), "y": rng.normal(size=300).cumsum()})
    for rows, is_series in (frame, True), (frame.sort("y"), False), (frame.sort("x"), False):
        assert ("--split time" in str(tables.train(rows, "y", C=1, refit=False).notes)) == is_series


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_series_with_no_time_is_known_by_its_wandering_columns(rng, has_classes):
    frame = pl.DataFrame(rng.normal(size=(400, 3)).cumsum(axis=0))
    y = rng.integers(3, size=40).repeat(10) if has_classes else rng.normal(size=400).cumsum()
    frame = frame.with_columns(y=y, seconds=np.arange(400) / 2)
    assert split_of(frame)[1].folds[0][1].tolist() == list(range(320, 400))
    for other in frame[rng.permutation(400)], frame.sort("y"), frame.sort("column_0"):
        assert split_of(other)[1].dependence.kind == "random"


def test_grids_and_sorted_tables_are_no_series(rng):
    a, b = np.mgrid[0:1:25j, 0:1:25j].reshape(2, -1)
    grid = pl.DataFrame({"a": a, "b": b, "y": np.sin(4 * a) + b})
    kind, length = np.arange(600) // 100, np.sort(rng.lognormal(size=(6, 100))).ravel()
    fish = pl.DataFrame({"kind": names(kind), "length": length, "girth": rng.normal(length, 0.05)})
    fish = fish.with_columns(y=rng.normal(length, 0.05))
    for frame in grid, fish, fish.drop("kind"):
        assert split_of(frame)[1].dependence.kind == "random"


def test_the_options_overrule_the_rows(rng):
    frame = pl.DataFrame({"a": rng.permutation(100), "b": np.arange(100) % 10, "y": rng.normal(size=100)})
    assert set(frame["a"][split_of(frame, time="a")[1].folds[0][1]]) == set(range(80, 100))
    assert split_of(frame, split="time")[1].folds[0][1].tolist() == list(range(80, 100))
    assert all(len(set(test % 10)) == 2 for _, test in split_of(frame, group="B")[1].folds)
    with pytest.raises(ValueError, match="Name one with --group"):
        split_of(frame, split="group")


def test_a_class_that_only_the_latest_rows_have_counts_as_errors_and_is_learnt(rng):
    y = np.append(np.arange(110) % 2, [2] * 10)
    frame = pl.DataFrame({"day": days(range(120)), "x": y + rng.normal(0, 0.05, 120), "y": names(2 - y)})
    run = tables.train(frame, "y", kernel="linear")
    assert run.evaluation.metrics["accuracy"] == 14 / 24 and run.model.predict(frame[-1]).tolist() == ["aaa"]
    assert tables.train(frame, "y", kernel="linear", refit=False).model.target.labels == ("aab", "aac")


def test_each_row_of_a_small_table_is_answered_by_a_model_that_never_saw_it(rng):
    frame = pl.DataFrame(X := rng.normal(size=(60, 2))).with_columns(y=X[:, 0] + rng.normal(size=60))
    run = tables.train(frame, "y", C=3)
    for train, test in run.split.folds:
        expected = tables.train(frame[train], "y", C=3, test=frame[test]).held_out.answers
        assert run.held_out.answers[np.isin(run.held_out.rows, test)] == pytest.approx(expected)
    whole = tables.train(frame, "y", C=3, test=frame[:9]).model
    assert np.array_equal(run.model.predict(frame), whole.predict(frame))
    assert run.evaluation.rows == sum(run.to_json()["rows"].values()) == 60


def test_intervals_count_groups(rng):
    y, answers, groups = rng.integers(2, size=40), rng.integers(2, size=40), np.arange(40).repeat(10)
    found = evaluate_classes(y[groups], answers[groups], None, "ab", 0, groups).metrics
    assert found["accuracy_interval"] == pytest.approx(wilson(np.sum(y == answers), 40))
    y, answers = y + rng.normal(size=40), y / 2
    grouped, single = evaluate_numbers(y[groups], answers[groups], 0, groups), evaluate_numbers(y, answers, 0)
    assert grouped.metrics["r2_interval"] == pytest.approx(single.metrics["r2_interval"])


def test_one_fold_does_not_stand_for_all_in_the_auc():
    y, folds = np.arange(6) % 2, np.array([0, 0, 1, 2, 3, 4])
    found = evaluate_classes(y, y, np.array([0, 1, 5, -1, 6, -2]), "ab", 0, folds=folds)
    assert found.metrics["auc"] == pytest.approx(1 / 9)


def test_a_balanced_model_is_judged_by_balanced_accuracy(rng):
    y = rng.random(1500) < 0.06
    frame = pl.DataFrame({"x": 1.5 * y + rng.normal(size=1500), "y": y})
    found = tables.train(frame, "y", C=1, balanced=True).evaluation
    assert found.metrics["accuracy"] < found.baseline["accuracy"]
    assert found.beats_baseline and "balanced accuracy" in found.verdict


@pytest.mark.parametrize("n", [100, 6000])
def test_evaluate_knows_the_training_rows(rng, tmp_path, n, recwarn):
    frame = pl.DataFrame({"x": (x := rng.normal(size=2 * n)), "y": x > 0})
    dualsvm.save(tables.train(frame[:n], "y", C=1).model, tmp_path / "model")
    model = dualsvm.load(tmp_path / "model")
    model.evaluate(frame[n:])
    assert not recwarn
    with pytest.warns(UserWarning, match="These are rows that the model was trained on"):
        model.evaluate(frame[: n // 2].reverse())

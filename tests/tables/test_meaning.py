"""Each cell is read as it was meant, and each row that is data is kept."""

import datetime as dt
import multiprocessing

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer

import dualsvm
from dualsvm import tables
from dualsvm.tables import read as reading
from dualsvm.tables.dataset import read_dataset

N = 120
X = np.random.default_rng(0).uniform(1, 30, N).round(2)
NOISE = np.random.default_rng(1).normal(size=N).round(3)
Y = np.where(X > 15, "high", "low")
LINES = [f"{x},{z},{y}" for x, z, y in zip(X, NOISE, Y)]


@pytest.fixture
def read(tmp_path):
    def read(data, target="y", **options):
        if isinstance(data, dict):
            data = pl.DataFrame(data).write_csv().splitlines()
        (tmp_path / "table.csv").write_text("\n".join(data) + "\n")
        return read_dataset(tmp_path / "table.csv", target, tables.Options(**options))

    return read


def every(step, value, others):
    return [value if i % step == 0 else other for i, other in enumerate(others)]


@pytest.mark.parametrize("code", [-9999, -999.9, -200, -99, -88.8, -999.25, 999, 9999.9, -32768, 1e30])
def test_codes_for_missing_values(read, code):
    coded = np.where(np.arange(N) % 10, X, code)
    assert np.array_equal(np.isnan(read({"x": coded, "y": Y}).values.columns["x"].x), coded == code)
    assert read({"x": NOISE, "y": coded}).y.tolist() == X[coded != code].tolist()
    assert read({"x": coded, "y": Y}, missing=[]).values.columns["x"].x.tolist() == coded.tolist()


@pytest.mark.parametrize("x", [NOISE * 300 // 100 * 100, np.minimum(X * 4, 99), X // 5 * 100 + 399, np.sign(NOISE)])
def test_values_that_only_look_like_codes(read, x):
    assert read({"x": x, "y": Y}).values.columns["x"].x.tolist() == x.tolist()


def test_a_run_of_nines_need_not_lie_as_far_out(read):
    assert np.isnan(read({"fahrenheit": every(9, -99.0, 4 * X - 20), "y": Y}).values.columns["fahrenheit"].x[0])


def test_a_model_remembers_its_codes(tmp_path):
    dualsvm.save(tables.train(pl.DataFrame({"x": every(9, -200.0, X), "y": Y}), "y", C=1).model, tmp_path / "model")
    model = dualsvm.load(tmp_path / "model")
    coded, blank, _ = model.features(pl.DataFrame({"x": [-200, None, 3]})).tolist()
    assert coded == blank and model.cleaning.features == ["x", "x = (missing)"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("<0.5", 0.5), ("> 40", 40), ("≥40", 40), ("40+", 40), ("<LOD", 0), ("1.1M", 1.1e6), ("$2k", 2e3), ("4-5", 4.5)],
)
def test_inexact_cells_keep_their_order(read, cell, value):
    found = read({"x": every(4, cell, map(str, X)), "y": Y})
    assert found.values.columns["x"].x.tolist() == pytest.approx(every(4, value, X)) and cell in str(found.notes[0])


def test_magnitudes_units_and_classes(read):
    sizes = [f"{x:g}M" if x < 28 else f"{1000 * x:g}K" for x in X]
    found = read({"size": sizes, "depth": [f"{x}m" for x in X], "y": np.where(X > 15, ">50K", "<=50K")})
    assert found.values.columns["size"].x == pytest.approx(1e6 * X) and found.values.columns[
        "depth"
    ].x.tolist() == list(X)
    assert found.target.labels == ("<=50K", ">50K")
    flats = read({"flat": [f"{i}{'ABCK'[i // 4 % 4] * (i % 4 == 0)}" for i in range(1, N + 1)], "y": Y}, numbers="flat")
    assert np.nanmax(flats.values.columns["flat"].x) < N


def test_units_in_the_singular_or_of_two_words(read):
    years = (X // 3 + 1).astype(int)
    table = {"job": [f"{n}{'+' * (n > 9)} year{'s' * (n > 1)}" for n in years.tolist()], "y": Y}
    table |= {"area": [f"{x} sq ft" for x in X], "sales": [f"{x} Mio. €" for x in X]}
    area, job, sales = (cells.x for cells in read(table).values.columns.values())
    assert (job.tolist(), area.tolist()) == (years.tolist(), X.tolist()) and sales == pytest.approx(1e6 * X)


def test_columns_that_are_constant_but_for_rounding():
    single = X.astype(np.float32)
    noise = {"sum": X / 7 * 7 / X, "rest": X / 7 * 7 - X, "single": (single / 7 * 7 / single).astype(float)}
    noise["shares"] = np.round(1 + NOISE.clip(-1, 1) / 1e4, 4)
    true = {"tiny": X * 1e-15, "stamp": 1.7e9 + X // 10, "latitude": 45 + X * 1e-6}
    assert all(np.ptp(x) for x in noise.values())
    values = read_dataset(pl.DataFrame(noise | true | {"y": Y}), "y", tables.Options()).values
    assert set(tables.fit_cleaning(values).features) == set(true)


@pytest.mark.parametrize("pair", [("2.1", "2.10"), ("011", "11"), ("a", "A"), ("Polish", "polish")])
def test_spellings_that_the_rows_tell_apart(read, pair):
    cells = np.where(X > 15, *pair)
    assert set(read({"x": X, "y": cells}).target.labels) == set(pair)
    model = tables.train(pl.DataFrame({"code": cells, "y": Y}), "y", C=1).model
    assert model.predict(pl.DataFrame({"code": pair})).tolist() == ["high", "low"]


@pytest.mark.parametrize("typed", [np.arange(N) % 3 == 0, np.arange(N) < N / 3])
def test_spellings_that_are_only_typed_differently(read, typed):
    sex = np.where(NOISE > 0, "male", "female")
    table = {"sex": np.where(typed, np.char.add(np.char.upper(sex), " "), sex), "x": np.sort(X), "y": Y}
    assert read(table).values.columns["sex"].levels == read(table, "sex").target.labels == ("female", "male")
    assert len(read(table, match_case=True).values.columns["sex"].levels) == 4


def test_a_spreadsheet_may_drop_a_codes_zeros_but_never_adds_them():
    model = tables.train(pl.DataFrame({"c": np.where(X > 15, "011", "2.1"), "y": Y}), "y", C=1, categories="c").model
    with pytest.warns(UserWarning, match=r"1 value in no category.*'2\.10'"):
        assert model.features(pl.DataFrame({"c": ["11", "2.10"]})).sum(axis=1).tolist() == [1, 0]


def test_na_is_a_class_only_if_its_rows_are_their_own(read, tmp_path):
    regions = np.array(["EU", "NA", "AS"])[(X // 10.01).astype(int)]
    assert read({"x": X, "y": regions}).target.labels == ("AS", "EU", "NA")
    model = tables.train(tmp_path / "table.csv", "y", C=10).model
    assert model.evaluate(pl.DataFrame({"x": [15.5], "y": ["NA"]})).metrics["accuracy"] == 1
    between = np.array(["Europe", "NA", "Asia"])[(X // 10.01).astype(int)]
    assert read({"x": X, "y": between}).target.labels == ("Asia", "Europe", "NA")
    unlabelled = {"x": X, "y": every(3, "NA", np.where(X > 15, "EU", "AS"))}
    assert "If that is a class, give --missing ''" in str(read(unlabelled).notes[0])
    assert len(read(unlabelled).rows) == 80 and len(read(unlabelled, missing="").rows) == N


@pytest.mark.parametrize("name", ["amount paid", "winning bid", "humid", "air quality index", "week number"])
def test_a_name_alone_makes_no_identifier(read, name):
    for x in (X * 3).round(), 1000 + np.random.default_rng(0).permutation(N) * 53:
        assert read({name: x, "y": Y}).values.columns[name].column.kind == "number"


def test_row_numbers_with_gaps_are_an_identifier(read):
    serial = np.random.default_rng(0).integers(1, 4, N).cumsum()
    table = {"lfd": serial, "grid": 5 * np.arange(N), "sorted": np.sort(X * 9 // 1), "y": Y}
    assert set(read(table).values.columns) == {"grid", "sorted"}


@pytest.mark.parametrize(("name", "task"), [("class size", "regression"), ("Class_ID", "classification")])
def test_a_name_makes_classes_only_if_it_ends_with_them(read, name, task):
    assert read({"x": X, name: X // 1}, name).task == task


def test_whole_numbers_are_a_quantity_if_neighbours_have_like_rows():
    def task(X, y):
        return read_dataset(pl.DataFrame(X).with_columns(y=y), "y", tables.Options()).task

    rng = np.random.default_rng(0)
    Z, k = rng.normal(size=(500, 8)), rng.integers(8, size=500)
    assert task(Z, rng.poisson(np.exp(1 + Z[:, 0] / 2)).clip(0, 15)) == "regression"
    assert task(Z, np.clip(3 + Z[:, 0] + rng.normal(size=500), 1, 5).round()) == "regression"
    assert task(Z, rng.poisson(8, 500)) == "regression"
    by_size = np.arange(7).repeat([250, 120, 60, 40, 15, 10, 5])
    assert task(Z + 2 * rng.normal(size=(7, 8))[by_size], by_size) == "classification"
    assert task(*load_digits(return_X_y=True)) == task(Z, k) == "classification"
    assert task(Z + 20 * k[:, None], k) == task(Z + 2 * rng.normal(size=(8, 8))[k], k) == "classification"


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Summe {}", "", "{} yhteensä"])
@pytest.mark.parametrize("place", [0, 99])
def test_subtotals_add_up(read, tmp_path, label, place):
    lines, units = [], (X * 3).astype(int)
    for name, rows in zip("abcdef", np.split(np.arange(N), 6)):
        part = [f"{name},{units[i]},{X[i]}" for i in rows]
        part.insert(place, f"{label.format(name)},{units[rows].sum()},{X[rows].sum():.2f}")
        lines += part
    assert read(["shop,units,y", *lines, f"Total,{units.sum()},{X.sum():.2f}"]).y.tolist() == X.tolist()
    assert len(tables.train(tmp_path / "table.csv", "y", C=1).model.predict(tmp_path / "table.csv")) == N
    assert len(read(["shop,units,y", *lines], spelling=tables.ReadOptions(all_rows=True)).rows) == N + 6


def test_rows_of_means_and_other_statistics(read):
    lines = []
    for name, rows in zip("abcd", np.split(np.arange(N), 4)):
        lines += [f"{name},{50 + NOISE[i]},{X[i]}" for i in rows]
        lines.append(f"{name} Average,{50 + NOISE[rows].mean():.2f},{X[rows].mean():.2f}")
    assert read(["shop,z,y", *lines, "SD,1,8.4", "Max,53,29.9"]).y.tolist() == X.tolist()
    assert len(read(["shop,z,y", *lines, "Max,53,29.9"]).rows) == N + 1


def test_new_rows_with_dashes_for_units_and_a_code_that_training_lacked(read, tmp_path):
    model = tables.train(pl.DataFrame({"x": X, "z": NOISE, "y": Y}), "y", C=1, refit=False).model
    (tmp_path / "new.csv").write_text("x,z,y\n-,-,\n,0.5,\n-9999,0.5,\n20,1,\n")
    blank, coded, _ = model.features(tmp_path / "new.csv")
    assert coded.tolist() == blank.tolist()


@pytest.mark.parametrize(("cell", "x"), [("1.5 Mio.", 1.5e6), ("2万", 2e4), ("ca. 40", 40), ("40*", 40)])
def test_estimates_and_magnitudes_are_the_number_named(read, cell, x):
    assert read({"x": every(9, cell, map(str, X)), "y": Y}).values.columns["x"].x[0] == x


@pytest.mark.parametrize("form", ["%Y%m%d", "%s", "%s000"])
def test_dates_written_as_numbers(read, form):
    moments = pl.Series([dt.datetime(2021, 1, 1) + dt.timedelta(int(30 * x)) for x in X])
    frame = pl.DataFrame({"created_at": moments, "revenue": 1e9 + 1e7 * X, "y": Y})
    numbered = frame.with_columns(created_at=moments.dt.strftime(form).cast(int))
    model = tables.train(numbered, "y", C=1, refit=False).model
    assert [column.kind for column in model.columns] == ["date", "number"]
    assert np.array_equal(model.features(numbered), model.features(frame))
    assert read(numbered.to_dict()).values.columns["created_at"].x.tolist() == (44197 + 30 * X // 1).tolist()


def test_nd_is_zero_only_beside_a_detection_limit(read):
    cells = every(9, "ND", map(str, X))
    assert np.isnan(read({"x": cells, "y": Y}).values.columns["x"].x[0])
    assert read({"x": [*cells[:-1], "<1"], "y": Y}).values.columns["x"].x[0] == 0


def test_labels_that_differ_only_in_case_and_overlap(read):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = np.array(["a", "A", "b"])[np.digitize(rng.normal(x), [-0.5, 0.5])]
    assert read({"x": x, "y": y}).target.labels == ("A", "a", "b")
    assert read({"x": x, "y": rng.choice(["a", "A"], 400)}).target.labels == ("A", "a")
    assert len(read({"x": x, "y": np.where(x > 0, rng.choice(["y", "Y"], 400), "n")}).target.labels) == 2


def test_vectors_of_several_lengths_are_no_text():
    with pytest.raises(ValueError, match="vectors of several lengths"):
        read_dataset(pl.DataFrame({"v": [[x] * (1 + int(x) % 2) for x in X], "y": Y}), "y", tables.Options())


def test_vectors_in_a_text_file_are_no_words(read):
    with pytest.raises(ValueError, match="vectors written as text"):
        read({"v": [f"[{x}, {z}, 1e-05]" for x, z in zip(X, NOISE)], "y": Y})


def test_tags_are_words(read):
    tags = [f"t{i % 17}|{y}|u{i % 13}" for i, y in enumerate(Y)]
    assert read({"tags": tags, "z": NOISE, "y": Y}).values.columns["tags"].column.kind == "text"


def test_numbered_classes_are_no_quantity(read):
    rng = np.random.default_rng(0)
    letter = np.arange(780) % 26
    shapes = rng.normal(letter, 3), rng.normal(letter % 13, 1)
    assert read({"a": shapes[0], "b": shapes[1], "y": letter}).task == "regression"
    assert read({"a": shapes[0], "b": shapes[1], "y": rng.permutation(26)[letter]}).task == "classification"
    mode = np.repeat([1, 2, 3, 4, 5], [600, 2, 3, 200, 80])
    assert read({"a": rng.normal(mode), "y": mode}).task == "classification"


def test_messages_may_hold_any_quotation_marks_spaces_and_commas(read, tmp_path):
    openings = ['"so', "so,", '"so" to']
    texts = [f"{openings[i % 3]} say {y} {i}" for i, y in enumerate(Y)]
    found = read([f"{y}\t{text}" for y, text in zip(Y, texts)], "1")
    assert [found.target.labels[i] for i in found.y] == Y.tolist()
    model = tables.train(pl.DataFrame({"text": texts, "y": Y}), "y", C=1, refit=False).model
    (tmp_path / "new.csv").write_text("text\nsay high\nso, low\nsay low\n")
    assert model.predict(tmp_path / "new.csv").tolist() == ["high", "low", "low"]


@pytest.mark.parametrize("tall", [[], ["E1:E2"]])
def test_a_name_that_is_merged_over_two_columns(tmp_path, tall):
    book = openpyxl.Workbook()
    for row in ["Before", None, "After", None, "y"], ["low", "high"] * 2, *zip(X, NOISE, 2 * X, -NOISE, Y):
        book.active.append(row)
    for cells in "A1:B1", "C1:D1", *tall:
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    columns = read_dataset(tmp_path / "book.xlsx", "y", tables.Options()).values.columns
    assert list(columns) == ["After high", "After low", "Before high", "Before low"]
    assert columns["After high"].x.tolist() == (-NOISE).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_small_numbers_that_add_up_by_chance_are_data(read, seed):
    rng = np.random.default_rng(seed)
    operation = rng.choice(["Subtotal gastrectomy", "Total", "Subtotal", None], N).tolist()
    assert len(read({"operation": operation, "a": rng.poisson(2, N), "b": rng.integers(-2, 3, N), "y": Y}).rows) == N


@pytest.mark.parametrize("above", [["m3,1/s,"], ["c,c,d", ",,class"], ["Q1,Q2,Q3", "How deep?,How far?,Which?"]])
@pytest.mark.parametrize("below", [[], ["Source: the survey, 2024"], ["Note 1,,", "Note 2,,", "END,,"]])
def test_extra_header_rows_and_footnotes(read, tmp_path, above, below):
    assert read(["x,z,y", *above, *LINES, *below]).values.columns["x"].x.tolist() == X.tolist()
    model = tables.train(tmp_path / "table.csv", "y", C=1, test_size=0.2).model
    (tmp_path / "new.csv").write_text("\n".join(["x,z,y", *above, *LINES[:6], *below]))
    assert model.predict(tmp_path / "new.csv").tolist() == Y[:6].tolist()


@pytest.mark.parametrize("lines", [LINES, [f"{'ab'[i % 2]},{'cd'[i % 3 > 0]},{i % 2}" for i in range(N)]])
def test_no_header(read, lines):
    assert len(read(lines, "3").rows) == N
    assert read(lines, lines[0].split(",")[2], spelling=tables.ReadOptions(header=True)).rows[0] == 2


def test_files_that_were_joined_end_to_end(read):
    assert len(read(["x,z,y", *LINES, '\ufeff"x","z","y"', *LINES]).rows) == 2 * N
    with pytest.raises(ValueError, match="row 122, is the header again, in another order"):
        read(["x,z,y", *LINES, "z,x,y", *LINES])


def test_row_names_escaped_quotes_and_a_repeated_name(read):
    assert list(read(["x,z,y", *(f'"car {i}",{line}' for i, line in enumerate(LINES))]).values.columns) == ["x", "z"]
    with pytest.raises(ValueError, match="more cells"):
        read(["x,y", *(f"{x:.2f},{y}".replace(".", ",") for x, y in zip(X, Y))])
    for cell, meant in (r'"5\" pipe, \"new\""', '5" pipe, "new"'), ('"C:\\dir\\"', "C:\\dir\\"):
        assert meant in read(["y,x", *(f"{cell if x > 15 else 'other'},{x}" for x in X)]).target.labels
    assert list(read(["x,z,y,z", *(f"{line},1" for line in LINES)], drop="z").values.columns) == ["x"]


def test_a_workbook_with_merged_cells_times_and_a_hidden_sheet(tmp_path):
    book = openpyxl.Workbook()
    for i in range(30):
        book.active.append([i, i % 2] if i else ["old", "y"])
    book.active.sheet_state, sheet = "hidden", book.create_sheet("Now & then")
    book.active = 1
    sheet.append([None, "soil", "at", "took", "y"])
    for i in range(12):
        sheet.append([None, ["clay", "loam"][i // 6], dt.time(i, 30), dt.timedelta(hours=6 * i), i % 2])
    for cells in "B2:B7", "B8:B13":
        sheet.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    columns = read_dataset(tmp_path / "book.xlsx", "y", tables.Options()).values.columns
    assert columns["soil"].x.tolist() == [0] * 6 + [1] * 6
    assert 24 * columns["at"].x == pytest.approx(np.arange(12) + 0.5)
    assert 24 * columns["took"].x == pytest.approx(6 * np.arange(12))
    model = tables.train(tmp_path / "book.xlsx", "y", C=1, refit=False).model
    assert next(model.predictions(tmp_path / "book.xlsx", keep=["took"]))["took"][5] == "30:00:00"


def test_a_column_of_vectors(tmp_path):
    vectors = np.column_stack([X, NOISE])
    pl.DataFrame({"v": vectors.tolist(), "y": Y}).write_parquet(tmp_path / "table.parquet")
    frames = pl.DataFrame({"v": vectors, "y": Y}), pd.DataFrame({"v": list(vectors), "y": Y})
    for data in tmp_path / "table.parquet", *frames:
        columns = read_dataset(data, "y", tables.Options()).values.columns
        assert {name: cells.x.tolist() for name, cells in columns.items()} == {"v[0]": list(X), "v[1]": list(NOISE)}


def test_free_text_is_tf_idf_if_it_tells_of_the_target(tmp_path):
    rng = np.random.default_rng(0)
    idle = [" ".join(f"w{i}" for i in rng.integers(60, size=6)) for _ in range(N)]
    telling = [f"{text} {y.upper()}" for text, y in zip(idle, Y)]
    frame = pl.DataFrame({"idle": idle, "telling": telling, "z": NOISE, "y": Y})
    run = tables.train(frame, "y", kernel="linear")
    peer = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(telling)
    np.testing.assert_allclose(run.fitted.X.toarray()[:, 1:], peer.toarray(), atol=1e-12)
    assert run.to_json()["columns"] == {"z": "number", "telling": "text"} and run.evaluation.metrics["accuracy"] > 0.95
    dualsvm.save(run.model, tmp_path / "model")
    new = pl.DataFrame({"telling": ["so very high", "Low!", None], "z": 0.0})
    assert dualsvm.load(tmp_path / "model").predict(new).tolist()[:2] == ["high", "low"]


@pytest.mark.parametrize("line", ["spam 1:0.5 2:1", "1 1:0,5 2:1", "1 2:1 1:0.5x"])
def test_a_faulty_libsvm_file_is_not_taken_for_a_table(read, line):
    with pytest.raises(ValueError, match=r"[Ll]ine 1"):
        read([line] * 9, None)


def _read_in_child(answers):
    reading.PATIENCE = 0.3
    try:
        answers.put(len(read_dataset(pl.DataFrame({"x": X, "y": Y}), "y", tables.Options()).rows))
    except RuntimeError as error:
        answers.put(str(error))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_hang(read):
    read({"x": X, "y": Y})
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_read_in_child, args=(answers := context.Queue(),), daemon=True)
    child.start()
    answer = answers.get(timeout=60)
    child.kill()
    assert answer == N or "forked" in answer

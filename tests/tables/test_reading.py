"""A table gives the same values however it was saved, or a message that names the cause."""

import csv
import datetime as dt
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualsvm.tables import Options, ReadOptions, limits
from dualsvm.tables.dataset import read_dataset
from dualsvm.tables.read import Table, text

N = 40
rng = np.random.default_rng(0)
HEADER = ["town", "price", "day", "units", "sold"]
TOWNS = rng.choice(["Zürich", "São Paulo", "Paris, TX"], N).tolist()
PRICES = rng.uniform(-500, 4000, N).round(2).tolist()
DAYS = [dt.date(2023, 1, 1) + dt.timedelta(int(n)) for n in rng.integers(0, 700, N)]
UNITS = rng.integers(1, 3000, N).tolist()
SOLD = rng.choice(["no", "yes"], N).tolist()


def rows(town=str, price=str, day=str, units=str):
    return [[town(t), price(p), day(d), units(u), s] for t, p, d, u, s in zip(TOWNS, PRICES, DAYS, UNITS, SOLD)]


def as_csv(table, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(table)
    return out.getvalue()


def european(x, form=",.2f"):
    return format(x, form).translate(str.maketrans(",.", ".,"))


CLEAN = as_csv([HEADER, *rows()])
TOTALS = [round(sum(PRICES), 2), "", sum(UNITS), ""]


@pytest.fixture
def read(tmp_path):
    def read(content, target="sold", name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(tmp_path / name, target, Options(**options))

    return read


def assert_right(found):
    columns = {name.lower(): cells for name, cells in found.values.columns.items()}
    assert list(columns) == ["day", "price", "town", "units"]
    assert columns["price"].x.tolist() == PRICES
    assert columns["units"].x.tolist() == UNITS
    assert columns["day"].x.tolist() == [(day - dt.date(1899, 12, 30)).days for day in DAYS]
    assert [columns["town"].levels[i].lower() for i in columns["town"].x] == [town.lower() for town in TOWNS]
    assert [found.target.labels[i].lower() for i in found.y] == SOLD


SAVED = {
    "clean": CLEAN,
    "semicolons": as_csv([HEADER, *rows(price=european, units=lambda u: european(u, ","))], delimiter=";"),
    "plain decimal commas": as_csv([HEADER, *rows(price=lambda p: european(p, ".2f"))], delimiter=";"),
    "quoted decimal commas": as_csv([HEADER, *rows(price=european)]),
    "thousands": as_csv([HEADER, *rows(price="{:,.2f}".format, units="{:,}".format)]),
    "money": as_csv([HEADER, *rows(price=lambda p: f"${p:,.2f}" if p > 0 else f"(${-p:,.2f})")]),
    "euros": as_csv([HEADER, *rows(price=lambda p: european(p).replace(".", "\xa0") + " €")], delimiter="\t"),
    "reais": as_csv([HEADER, *rows(price=lambda p: "R$ " + european(p))], delimiter=";"),
    "a code first": as_csv([HEADER, *rows(price="CAD {:,.2f}".format)]),
    "blank names": as_csv([["", "", *HEADER, ""], *([i, i % 3, *row, "x"] for i, row in enumerate(rows()))]),
    "a unit": as_csv([HEADER, *rows(units="{} kg".format)]),
    "pipes": as_csv([HEADER, *rows()], delimiter="|"),
    "spaces": as_csv([HEADER, *rows()], delimiter=" "),
    "aligned": "".join(" ".join(f"{c:>14}" for c in row) + " \n" for row in [HEADER, *rows(town='"{}"'.format)]),
    "row names of R": as_csv([HEADER, *([i, *row] for i, row in enumerate(rows()))], delimiter=" "),
    "index of pandas": as_csv([["", *HEADER], *([i, *row] for i, row in enumerate(rows()))]),
    "space after commas": "".join(", ".join(row) + "\n" for row in [HEADER, *rows(town='"{}"'.format)]),
    "all quoted": as_csv([HEADER, *rows()], quoting=csv.QUOTE_ALL),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "What was sold\n\nExported,2024-05-01\nTarget,sold\n,,,,\n" + CLEAN,
    "two headers": "where,,when,,\n" + CLEAN,
    "header of NumPy": "# " + as_csv([HEADER, *rows()], delimiter=" "),
    "comments": CLEAN.replace("no\n", "no\n# checked\n", 1),
    "units row": as_csv([HEADER, ["", "EUR", "", "pieces", ""], *rows()]),
    "empty rows": CLEAN.replace("yes\n", "yes\n\n  \n,,,,\n"),
    "repeated header": as_csv([HEADER, *rows()[:9], HEADER, *rows()[9:]]),
    "totals and a footnote": as_csv([HEADER, *rows(), ["Total", *TOTALS], [], ["Source: the shop"]]),
    "totals with no label": as_csv([HEADER, *rows(), ["", *TOTALS[:-1], "7"]]),
    "upper case": CLEAN.upper(),
    "other order": as_csv(row[::-1] for row in [HEADER, *rows()]),
    **{
        zone: as_csv([HEADER, *rows(day=f"{{:%Y/%m/%d}} 12:00:00 AM {zone}".format)])
        for zone in ("GMT+1", "EST", "UTC-05:00")
    },
    **{
        form: as_csv([HEADER, *rows(day=lambda day, form=form: day.strftime(form))])
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%A, %B %d, %Y", "%FT00:00:00Z")
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert_right(read(SAVED[form]))


def test_other_containers(read, tmp_path):
    frame = pd.DataFrame(dict(zip(HEADER, (TOWNS, PRICES, pd.to_datetime(DAYS), UNITS, SOLD))))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["This book lists what was sold."]}).to_excel(book, sheet_name="Cover", index=False)
        frame.to_excel(book, sheet_name="Sales", index=False, startrow=3, startcol=1)
    polars = pl.DataFrame(dict(zip(HEADER, (TOWNS, PRICES, DAYS, UNITS, SOLD))))
    polars.write_parquet(tmp_path / "[1]*.parquet")
    nullable = frame.convert_dtypes().astype({"town": "category"})
    for data in (frame, nullable, polars, polars.lazy(), tmp_path / "book.xlsx", tmp_path / "[1]*.parquet"):
        assert_right(read_dataset(data, "sold", Options()))
    assert_right(read(gzip.compress(CLEAN.encode()), name="table.csv.gz"))
    assert_right(read(gzip.compress(CLEAN.encode()), name="table.csv"))  # The content tells, not the name.
    assert_right(read(CLEAN, name="table.csv.gz"))
    assert read_dataset(tmp_path / "book.xlsx", "sold", Options()).rows[0] == 5


def test_a_workbook_keeps_small_numbers(tmp_path):
    x = [1.25e-12, 3.5e-11, 0.123456789012]
    pd.DataFrame({"x": x, "y": list("aab")}).to_excel(tmp_path / "book.xlsx", index=False)
    assert read_dataset(tmp_path / "book.xlsx", "y", Options()).values.columns["x"].x.tolist() == x


def test_a_workbook_with_numbers_and_typed_decimal_commas(tmp_path):
    frame = pd.DataFrame({"x": [1.234, "2,5", 3.125], "z": ["1.234", "0,5", "7,25"], "y": list("aab")})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    columns = read_dataset(tmp_path / "book.xlsx", "y", Options()).values.columns
    assert (columns["x"].x.tolist(), columns["z"].x.tolist()) == ([1.234, 2.5, 3.125], [1234, 0.5, 7.25])


@pytest.mark.parametrize("word", ["Café crème", "Tromsø", "España", "20 °C", "5 €", "it\u2019s"])
def test_one_accent_far_down_a_windows_file(read, word):
    found = read(("x,sold\n" + "1.5,plain\n2.5,other\n" * 4000 + f"3.5,{word}\n").encode("cp1252"))
    assert word in found.target.labels


@pytest.mark.parametrize("sniffed", range(8, 16))
def test_accents_at_or_past_the_bytes_that_judge_the_encoding(read, monkeypatch, sniffed):
    monkeypatch.setattr(text, "SNIFFED", sniffed)
    found = read("x,sold\n" + "1.5,€\n2.5,Zürich\n" * 3)
    assert set(found.target.labels) == {"€", "Zürich"} and not found.notes


def test_blocks_join_up(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 300)
    found = read(as_csv([["Title"], HEADER, *rows(town=lambda town: town + "\n"), ["Total", *TOTALS]]))
    assert_right(found)
    assert found.rows.tolist() == list(range(3, N + 3))


@pytest.mark.parametrize("stray", ["?", "n/a", "#DIV/0!", "", "inf", "page 5", "-"])
def test_one_stray_cell_leaves_a_column_numeric(read, stray):
    table = rows()
    table[0][1] = stray
    x = read(as_csv([HEADER, *table])).values.columns["price"].x
    assert np.isnan(x[0]) and x[1:].tolist() == PRICES[1:]


def test_rows_that_only_look_like_totals_are_data(read):
    assert len(read("rating,x,sold\n" + "good,1.5,1\npoor,2.5,0\n" * 5 + "average,3.5,1\n").rows) == 11


def test_one_column_with_decimal_commas(read):
    found = read("body mass\n0,5\n1,25\n2,5\n", None, task="outliers")
    assert found.values.columns["body mass"].x.tolist() == [0.5, 1.25, 2.5]


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_times_read_as_they_do_from_a_frame(read, form):
    times = [dt.time(*divmod(int(minutes), 60)) for minutes in np.random.default_rng(0).integers(0, 1440, N)]
    found = read(as_csv([["at", "sold"], *zip((time.strftime(form) for time in times), SOLD)]))
    typed = read_dataset(pl.DataFrame({"at": times, "sold": SOLD}), "sold", Options())
    for cells in found.values.columns["at"], typed.values.columns["at"]:
        np.testing.assert_allclose(cells.x * 1440, [60 * time.hour + time.minute for time in times])


def test_labels_that_are_merged_are_named(read):
    found = read("x,sold\n" + "1.5,A\n2.5,A\n3.5,a\n0.5,B \n" * 5)
    assert found.target.labels == ("A", "B") and list(map(str, found.notes)) == ["Read 'sold': 'a' as 'A'."]


def test_a_value_is_not_taken_for_the_header(read):
    with pytest.raises(ValueError, match="no column named 'yes'"):
        read(CLEAN, "yes")


def test_dates_that_fit_both_orders(read):
    content = "day,sold\n" + "03/04/2024,a\n05/06/2024,b\n" * 3
    with pytest.raises(ValueError, match=r"column 'day': dates such as '03/04/2024' fit both.*--dates"):
        read(content)
    assert read(content, spelling=ReadOptions(dates="day-first")).values.columns["day"].x[0] == 45385
    assert read(content, spelling=ReadOptions(dates="month-first")).values.columns["day"].x[0] == 45355


def test_numbers_that_fit_both_marks(read):
    content = "x;sold\n" + "1.250;a\n17;b\n" * 3
    with pytest.raises(ValueError, match=r"column 'x': the mark in '1.250'.*--decimal"):
        read(content)
    assert read(content, spelling=ReadOptions(decimal="point")).values.columns["x"].x[0] == 1.25
    assert read(content, spelling=ReadOptions(decimal="comma")).values.columns["x"].x[0] == 1250


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,sold\n", "no rows below its header"),
        (CLEAN.replace("sold", "solved"), "no column named 'sold'. Did you mean 'solved'"),
        (CLEAN + "Paris, TX,1,2023-01-01,1,no\n", "row 42, has more cells"),
        (SAVED["spaces"] + "Paris 2023-01-01 1 no\n", "row 42, has fewer cells"),
        (CLEAN + '"Paris,1,2023-01-01,1,no\nParis,1,2023-01-01,1,no\n', "row 42: a cell opens a quotation mark"),
        ("5.1,3.5,setosa\n" * 9, "first row is data: give a number, or add a row of names"),
        (CLEAN.replace("units", "price"), "2 columns named 'price'"),
        ("x,sold\n" + "".join(f"{i % 7},label {i}\n" for i in range(5000)), "5,000 different labels"),
        ("id,sold\n" + "".join(f"A{i},{i % 2}\n" for i in range(50)), "no column to learn from.*identifier"),
        (b"\x89PNG\r\n\x1a\n\0\0\0" + bytes(range(256)), "not a table"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"PAR1 and no more", "damaged"),
        (gzip.compress(CLEAN.encode())[:-20], "table.csv is damaged"),
        (b"BZh9 and no more", "table.csv is damaged"),
        ("x,sold\n" + "1.5,EU\n1.5,NA\n" * 9, "only the label 'EU'. Skipped 9 rows with no 'sold' .'NA'"),
    ],
    ids=range(16),
)
def test_a_bad_file_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("limit", ["COLUMNS", "TRAINING_ROWS", "TRAINING_CELLS", "TRAINING_BYTES"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(ValueError, match="more than"):
        read(CLEAN)


CELLS = st.sampled_from(["a", "1.5", '5"', '"a,b"', ' "a,b"', '"two\nlines"', '"say ""hi"""', '"b" ', '"big" one'])


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.lists(CELLS, min_size=6, max_size=6), min_size=1, max_size=3))
def test_cells_are_split_as_the_csv_module_splits_them(tmp_path_factory, table):
    body, path = "".join(",".join(row) + "\n" for row in table), tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text("u,v,w,x,y,z\n" + body)
    expected = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(body), skipinitialspace=True)]
    assert [
        [cell.strip() for cell in row[1:]] for row in Table(path, ["z"], ReadOptions(all_rows=True)).whole().rows()
    ] == expected


def test_what_columns_mean():
    n, rng = 200, np.random.default_rng(1)
    frame = pl.DataFrame(
        {
            "n": np.arange(n) + 1,
            "Sample Number": np.arange(n) % 80,
            "customer_id": rng.choice(10**6, n, replace=False),
            "email": [f"user{i}@example.org" for i in range(n)],
            "review": [f"it was about {i} times too long" for i in range(n)],
            "store_id": rng.integers(1, 5, n),
            "doors": rng.choice(["2", "3", "4", "5more"], n),
            "member": rng.random(n) < 0.5,
            "year": np.arange(n) + 1820,
            "amount paid": rng.integers(0, 10**5, n),
            "number of children": rng.integers(0, 12, n),
            "^x*$": rng.normal(size=n),
            "y": rng.choice(["a", "b"], n),
        }
    )
    found = read_dataset(frame, "y", Options())
    assert {note.column: note.reason for note in found.notes} == {
        **dict.fromkeys(["n", "Sample Number", "customer_id", "email"], "an identifier"),
        "review": "free text",
    }
    assert {name: cells.column.kind for name, cells in found.values.columns.items()} == {
        **dict.fromkeys(["store_id", "doors", "member"], "category"),
        **dict.fromkeys(["year", "amount paid", "number of children", "^x*$"], "number"),
    }
    forced = read_dataset(frame, "y", Options(numbers="n", categories="number of children", drop="YEAR")).values.columns
    assert (forced["n"].column.kind, forced["number of children"].column.kind) == ("number", "category")
    assert "year" not in forced

"""The report, as text and in a real browser."""

import base64
import re
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from browser import new_tab

from dualsvm import tables
from dualsvm.cli.main import run as command
from dualsvm.explanation import report
from dualsvm.explanation.fitted import fitted_of
from dualsvm.explanation.report import columns, scores

NAMES = ["<b>x</b>", "$a$", "花瓣长度"]
LABELS = ["<script>document.title='run'</script>", r"$\nonsense$ {{ 7 * 7 }}", "猫"]


def table(n=150):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    labels = np.array(LABELS)[np.digitize(X[:, 0] + X[:, 1] + X[:, 2], [-0.7, 0.7])]
    return pl.DataFrame(X, schema=NAMES).with_columns(pl.Series("<i>kind", labels))


def houses(n=400):
    rng = np.random.default_rng(0)
    area, age, floor, noise = rng.uniform(0, 100, (4, n))
    side = rng.choice(["north", "south"], n)
    price = 3e5 + 3000 * area - 1500 * age - 60 * (floor - 50) ** 2 + 8e4 * (side == "south") + rng.normal(0, 9e3, n)
    return pl.DataFrame({"area": area, "age": age, "floor": floor, "noise": noise, "side": side, "price": price})


def figure_texts(page):
    """The texts in each figure, by its title."""
    figures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    return {alt: {*map(str.strip, ElementTree.fromstring(base64.b64decode(svg)).itertext())} for svg, alt in figures}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    report.write_report(tables.train(table(), "<i>kind", kernel="rbf"), path)
    return path


def test_names_stay_text_in_the_page_and_its_figures(page):
    html = page.read_text(encoding="utf-8")
    assert not re.search("<script|<b>x|<i>kind|https?:", html) and "&lt;b&gt;x&lt;/b&gt;" in html
    figures = figure_texts(html)
    assert {*LABELS[1:]} <= figures["ROC curve"] and {*NAMES} <= figures["What moved this prediction"]


def test_in_a_browser(page):
    with new_tab() as tab:
        tab.goto(page.as_uri())
        assert [url for url in tab.requests if not url.startswith("data:")] == [page.as_uri()]
        assert tab.title().endswith("dualsvm report")
        assert tab.locator("h2").all_inner_texts()[:2] == ["Is it any good?", "Which columns matter?"]
        assert all(text in tab.inner_text("body") for text in [*NAMES, *LABELS])
        assert tab.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 10
        for width in (1280, 320):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        tab.click("nav >> text=The multipliers")
        assert abs(tab.locator("#multipliers").bounding_box()["y"]) < 50


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "C": 10}], ids=["automatic", "given"])
def test_the_columns_that_made_the_target_are_found_with_their_directions(options):
    run = tables.train(houses(), "price", refit=False, **options)
    found = {column.name: column for column in columns.ranking(run, fitted_of(run))}
    assert list(found)[::4] == ["area", "noise"]
    assert found["area"].direction == "high values → higher 'price'"
    assert found["age"].direction == "high values → lower 'price'"
    assert re.match(r"near [45]\d\S* → higher", found["floor"].direction)
    assert found["side"].direction.startswith("south → higher")
    _, areas, prices, _ = found["area"].effect
    assert np.polyfit(areas, prices[:, 0], 1)[0] == pytest.approx(3000, rel=0.1)


def test_a_line_of_the_thresholds_is_what_predict_then_does():
    frame = houses().with_columns(price=pl.col("price") > 3.8e5)
    run = tables.train(frame[:200], "price", test=frame[200:], kernel="rbf", C=0.3)
    truth = frame[200:]["price"].to_numpy()
    for threshold, _, _, missed, alarms, _ in scores.thresholds(run).rows:
        (answers,) = run.model.predictions(frame[200:], threshold=float(threshold.split()[0]))
        flagged = answers["prediction"].to_numpy() == run.model.target.labels[1]
        assert (missed, alarms) == (np.sum(truth & ~flagged), np.sum(flagged & ~truth))


def test_a_regression_is_in_the_users_units_and_shows_its_search():
    frame = houses(120)["area", "price"]
    run = tables.train(frame, "price", kernel="rbf", gamma=1.0, epsilon=0.1, tune=True, refit=False)
    html = report.render(run)
    row, price = re.search(r"role</th></tr></thead><tbody><tr>\D+(\d+)\D+([\d,]+)", html).groups()
    assert int(price.replace(",", "")) == round(frame["price"][int(row)]) and "Optimal: every KKT" in html
    assert {"The search", "The fit and its tube", "Truth against prediction"} <= figure_texts(html).keys()


def test_outliers_in_two_columns_are_drawn_as_they_are():
    html = report.render(tables.train(table()[NAMES[:2]], task="outliers"))
    assert "Optimal: every KKT" in html and "<b>x</b>" in figure_texts(html)["The frontier"]


def test_free_text_is_explained_by_its_words():
    rng = np.random.default_rng(0)
    is_spam = rng.random(200) < 0.4
    filler = [f"word{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh"]
    texts = [" ".join([*rng.choice(filler, 8), "prize" if spam else "meeting"]) for spam in is_spam]
    run = tables.train(
        pl.DataFrame({"text": texts, "kind": np.where(is_spam, "spam", "ham")}), "kind", C=1, refit=False
    )
    html = report.render(run).replace("&#39;", "'")
    assert re.search("'meeting'.* → likelier 'ham'; 'prize'.* → likelier 'spam'", html)


def test_a_linear_winner_has_no_multipliers_to_show():
    frame = houses(100).select("area", "age", price=2 * pl.col("area") - pl.col("age") + pl.col("noise") / 100)
    html = report.render(tables.train(frame, "price", refit=False))
    assert "LinearSVR" in html and "no multipliers" in html and "KKT" not in html


def test_a_large_model_is_checked_on_a_sample_and_long_lists_are_folded(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "WORK", 1e5)
    rows = np.random.default_rng(0).normal(size=(600, 15))
    lines = (f"{int(x[0] > x[1])} " + " ".join(f"{2 * j + 1}:{v}" for j, v in enumerate(x)) for x in rows)
    (tmp_path / "rows").write_text("\n".join(lines))
    html = report.render(tables.train(tmp_path / "rows", kernel="rbf", refit=False))
    assert "checks a sample" in html and "rows of a sample" in html and "primal - dual" not in html
    assert "<summary>The next 5</summary>" in html


def test_the_command_refuses_before_it_trains(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(tables, "train", lambda *_, **__: pytest.fail("It began to train."))
    table().write_csv(data := tmp_path / "data.csv")
    start = ["train", str(data), "--target", "$a$", "--model", str(tmp_path / "model"), "--report"]
    for name, cause in [("data.csv", "overwrite"), ("model", "same file"), ("no/page.html", "does not exist")]:
        assert command([*start, str(tmp_path / name)]) and cause in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert command([*start, str(tmp_path / "page.html")]) == 1
    assert (
        capsys.readouterr().err == 'dualsvm: error: Figures and reports need jinja2. Run: pip install "dualsvm[plot]"\n'
    )

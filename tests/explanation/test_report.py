"""The report, as text and in a real browser."""

import base64
import re
import shutil
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from dualsvm import SVRCV, tables
from dualsvm.cli.main import run as command
from dualsvm.explanation import report

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
NAMES = ["<b>x</b>", "$a$", "花瓣长度"]
LABELS = ["<script>document.title='run'</script>", r"$\nonsense$ {{ 7 * 7 }}", "猫"]


def table(n=150):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    labels = np.array(LABELS)[np.digitize(X[:, 0] + X[:, 1] + X[:, 2], [-0.7, 0.7])]
    return pl.DataFrame(X, schema=NAMES).with_columns(pl.Series("<i>kind", labels))


def figure_texts(page):
    figures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [[text.strip() for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()] for svg in figures]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    report.write_report(tables.train(table(), "<i>kind"), path)
    return path


def test_names_stay_text_in_the_page_and_its_figures(page):
    html = page.read_text(encoding="utf-8")
    assert not re.search("<script|<b>x|<i>kind|https?:", html) and "&lt;b&gt;x&lt;/b&gt;" in html
    figures = figure_texts(html)
    assert {*LABELS[1:]} <= set(figures[0]) and {*NAMES} <= set(figures[-1])


def test_in_a_browser(page):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    with playwright.sync_playwright() as tools:
        browser = tools.chromium.launch(executable_path=chromium, args=[*FLAGS.split(), "--disable-sync"])
        tab, requests, errors = browser.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto(page.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()] and not errors
        assert tab.title().endswith("dualsvm report") and tab.locator("h2").count() == 8
        assert all(text in tab.inner_text("body") for text in [*NAMES, *LABELS])
        assert tab.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 6
        for width in (1280, 320):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        tab.click("nav >> text=Is it optimal?")
        assert abs(tab.locator("#optimality").bounding_box()["y"]) < 50
        browser.close()


@pytest.mark.parametrize(
    ("columns", "options", "title"),
    [
        (NAMES[:2], {"target": "$a$"}, "The fit and its tube"),
        (NAMES[:2], {"task": "outliers"}, "The frontier"),
    ],
)
def test_few_columns_are_drawn_as_they_are(columns, options, title):
    html = report.render(tables.train(table()[columns], **options))
    assert "Optimal: every KKT" in html and {title, "<b>x</b>"} <= set(figure_texts(html)[1])


def test_a_search_gets_its_heat_map():
    run = tables.train(table()[NAMES[:2]], "$a$")
    search = SVRCV(Cs=[0.5, 20], gammas=[0.125, 2], cv=2).fit(run.train.X, run.train.y)
    html = report.render(replace(run, model=replace(run.model, estimator=search)))
    assert {"The search", "0.125", "20", f"chosen: {search.best_score_:.4g}"} <= set(figure_texts(html)[1])


def test_a_large_model_is_checked_on_a_sample_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "WORK", 1e5)
    rows = np.random.default_rng(0).normal(size=(600, 3))
    (tmp_path / "rows").write_text("".join(f"{int(a * b > 0)} 1:{a} 2:{b} 7:{c}\n" for a, b, c in rows))
    html = report.render(tables.train(tmp_path / "rows"))
    assert "checks a sample" in html and "rows of a sample" in html and "primal - dual" not in html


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

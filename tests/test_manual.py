"""The manual's code runs, its links lead somewhere, and every public name has an example."""

import re
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

import dualsvm

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
ELSEWHERE = {"tutorial.md", "explain.md"}  # test_tutorial.py runs these, and checks what they print.


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def readers_things(tmp_path, monkeypatch):
    """What a page may assume that its reader has: a fitted model, and some LIBSVM files."""
    monkeypatch.chdir(tmp_path)
    X, y = load_iris(return_X_y=True)
    model = dualsvm.SVC().fit(X, y)
    for name in ("train.txt.gz", "test.txt"):
        dualsvm.write_libsvm_data(name, X, y)
    dualsvm.write_libsvm_model(model, "my.model")
    return {"__name__": "__main__", "dualsvm": dualsvm, "model": model, "X": X, "y": y}


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.name not in ELSEWHERE], ids=lambda page: page.name
)
def test_code_runs(page, readers_things):
    for code in blocks(page):
        exec(code, readers_things)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    "module", [dualsvm, dualsvm.kernels, dualsvm.plot, dualsvm.tables], ids=lambda module: module.__name__
)
def test_public_names_have_examples(module):
    named = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, thing in named.items() if callable(thing) and ">>>" not in (thing.__doc__ or "")] == []

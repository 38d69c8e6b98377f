"""The manual's code runs, its links lead somewhere, and every public name has an example."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

import dualsvm
from dualsvm.cli.main import run
from dualsvm.libsvm import commands

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
ELSEWHERE = {"tutorial.md", "explain.md"}  # test_tutorial.py runs these, and checks what they print.
PROGRAMS = {
    "dualsvm": run,
    "dsvm-train": commands.train,
    "dsvm-predict": commands.predict,
    "dsvm-scale": commands.scale,
}


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def command_lines(page):
    """Those of our own programs that end by themselves, and soon."""
    lines = [shlex.split(line, comments=True) for line in "".join(blocks(page, "sh")).splitlines()]
    return [words for words in lines if words[0] in PROGRAMS and words[1] not in ("play", "warmup")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def readers_things(tmp_path, monkeypatch):
    """What a page may assume that its reader has: a fitted model, some tables, and some LIBSVM files."""
    monkeypatch.chdir(tmp_path)
    X, y = load_iris(return_X_y=True)
    model = dualsvm.SVC().fit(X, y)
    for name in ("train.txt.gz", "train.txt", "test.txt"):
        dualsvm.write_libsvm_data(name, X, y)
    dualsvm.write_libsvm_model(model, "my.model")
    table = load_iris(as_frame=True).data.assign(id=range(len(y)))
    for name in ("penguins.csv", "next-year.csv"):
        table.assign(species=y).to_csv(name, index=False)
    table.assign(churned=y == 1).to_csv("customers.csv", index=False)
    table.to_csv("new.csv", index=False)
    table.to_excel("new-customers.xlsx", index=False)
    return {"__name__": "__main__", "dualsvm": dualsvm, "model": model, "X": X, "y": y}


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if (blocks(page) or command_lines(page)) and page.name not in ELSEWHERE],
    ids=lambda page: page.name,
)
def test_code_runs(page, readers_things):
    for code in blocks(page):
        exec(code, readers_things)
    for program, *arguments in command_lines(page):
        output = "stdout.txt"
        if arguments[-2] == ">":
            *arguments, _, output = arguments
        with open(output, "w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
            assert PROGRAMS[program](arguments) == 0, arguments


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


@pytest.mark.parametrize(
    "module", [dualsvm, dualsvm.kernels, dualsvm.plot, dualsvm.tables], ids=lambda module: module.__name__
)
def test_public_names_have_examples(module):
    named = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, thing in named.items() if callable(thing) and ">>>" not in (thing.__doc__ or "")] == []

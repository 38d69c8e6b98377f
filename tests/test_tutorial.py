"""Every block in the tutorial and in explain.md runs, and prints what the page says."""

import ast
import inspect
import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from dualsvm import textbook
from dualsvm.cli.main import run

ROOT = Path(__file__).parents[1]
TUTORIAL, MANUAL = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("tutorial.md", "explain.md"))


def blocks(page):
    """Each block of Python, with the output that is shown after it, if any."""
    return re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page, re.DOTALL)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with plt.rc_context({"figure.dpi": 20}):
        yield
    plt.close("all")


def test_the_tutorial_prints_what_it_shows(capsys):
    names = {}
    for code, output in blocks(TUTORIAL):
        exec(code.replace("frames=20", "frames=2"), names)
        assert capsys.readouterr().out == output, code


def test_the_manual_runs(capsys):
    names = {}
    for code, _ in blocks(MANUAL):
        exec(code, names)
    commands = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines()
    assert [run(shlex.split(command)[1:]) for command in commands] == [0, 0, 0]
    assert capsys.readouterr().out.count("Optimal: every KKT condition holds") == 2


def test_the_table_worked_by_hand_is_what_the_code_prints():
    rows = re.findall(r"^\| \$(?:b_i|\\alpha_i)\$ (?:at|after) [^|]*\|(.*)\|$", TUTORIAL, re.MULTILINE)
    assert len(rows) == 4 and all(f"= {np.array(row.split('|'), float).tolist()}" in TUTORIAL for row in rows)


def test_the_tutorial_writes_the_functions_of_the_textbook_solver():
    statements = [node for code, _ in blocks(TUTORIAL) for node in ast.parse(code).body]
    shared = [node for node in statements if hasattr(textbook, getattr(node, "name", ""))]
    assert len(shared) == 5
    for node in shared:
        _docstring, *body = ast.parse(inspect.getsource(getattr(textbook, node.name))).body[0].body
        assert list(map(ast.dump, node.body)) == list(map(ast.dump, body))


def test_links_and_files_exist():
    links = [ROOT / "docs" / link for link in re.findall(r"\]\(([^)#]+)", TUTORIAL + MANUAL)]
    files = [ROOT / "src/dualsvm" / name for name in re.findall(r"`([\w/]+(?:\.py|/))` \|$", TUTORIAL, re.MULTILINE)]
    assert len(files) > 5 and [path for path in links + files if not path.exists()] == []


def test_the_script_redraws_every_figure(tmp_path):
    runpy.run_path(str(ROOT / "examples/figures.py"))["main"](tmp_path / "new", dpi=20, frames=2)
    assert {path.name for path in (tmp_path / "new").iterdir()} == {p.name for p in (ROOT / "docs/figures").iterdir()}

"""The manual's code runs, its links lead somewhere, and every public name has an example."""

import re
from pathlib import Path

import pytest

import dualsvm

ROOT = Path(__file__).parents[1]


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/architecture.md", "docs/linear.md", "docs/optimality.md"]
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for code in blocks:
        exec(code, {"__name__": __name__})


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    "module", [dualsvm, dualsvm.kernels, dualsvm.plot, dualsvm.tables], ids=lambda module: module.__name__
)
def test_public_names_have_examples(module):
    named = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, thing in named.items() if callable(thing) and ">>>" not in (thing.__doc__ or "")] == []

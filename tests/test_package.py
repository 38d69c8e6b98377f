"""The package root, the base install, and the cache of compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dualsvm
from dualsvm.runtime.jit import _Files


def python(script, **options):
    return subprocess.run(
        [sys.executable, "-c", script], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def test_every_public_name_loads_without_the_extras():
    script = """
import sys
sys.modules.update(dict.fromkeys(["cupy", "dask", "distributed", "jinja2", "markupsafe", "matplotlib"]))
from dualsvm import *
print(SVC.__name__, kernels.RBF.__name__, plot.boundary.__name__)
"""
    assert python(script).split() == ["SVC", "RBF", "boundary"]
    with pytest.raises(AttributeError, match="SVM"):
        _ = dualsvm.SVM


def test_a_leaf_is_compiled_again_only_after_an_edit_to_what_it_imports(tmp_path):
    package = shutil.copytree(Path(dualsvm.__file__).parent, tmp_path / "dualsvm", ignore=lambda *_: ["__pycache__"])
    (package / "middle.py").write_text("\nfrom dualsvm.bottom import STEP\n")
    (package / "top.py").write_text(
        "\nfrom dualsvm.middle import STEP\nfrom dualsvm.runtime.jit import leaf\n@leaf\ndef up(x): return x + STEP\n"
    )

    def value_and_hits(**edits):
        for name, source in edits.items():
            (package / f"{name}.py").write_text(source)
        script = "from dualsvm.top import up; print(up(1), len(up.stats.cache_hits))"
        return python(script, env=os.environ | {"PYTHONPATH": str(tmp_path)}).split()

    assert value_and_hits(bottom="STEP = 1") == ["2", "0"]
    assert value_and_hits(unrelated="STEP = 5") == ["2", "1"]
    assert value_and_hits(bottom="STEP = 10") == ["11", "0"]


def test_processes_that_compile_at_once_share_no_file(tmp_path):
    folders = [tmp_path / name for name in ("float32", "float64")]
    for folder in folders:  # Neither sees what the other writes, until it is all in one place.
        folder.mkdir()
        _Files(folder, "leaf", b"stamp").save(folder.name, f"code for {folder.name}")
        shutil.copytree(folder, tmp_path / "cache", dirs_exist_ok=True)
    files = _Files(tmp_path / "cache", "leaf", b"stamp")
    assert [files.load(folder.name) for folder in folders] == ["code for float32", "code for float64"]


def test_a_cache_that_is_damaged_or_cannot_be_written_is_a_miss(tmp_path):
    files = _Files(tmp_path, "leaf", b"stamp")
    files.save("key", "code")
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:9])
    assert files.load("key") is None
    files = _Files(tmp_path / "gone", "leaf", b"stamp")
    files.save("key", "code")
    assert files.load("key") is None

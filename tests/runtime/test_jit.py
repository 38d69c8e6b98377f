"""The cache of compiled code, on a few modules that are added to the package."""

import importlib
import io
import shutil
import sys

import numba.core.compiler
import pytest

import dualsvm
from dualsvm.runtime import jit


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Edit some modules, and call a leaf as a new process would. Return its value, and whether it came from disk."""
    package = tmp_path / "dualsvm"
    shutil.copytree(jit.PACKAGE / "runtime", package / "runtime", ignore=lambda *_: ["__pycache__"])
    (package / "__init__.py").touch()
    monkeypatch.setattr(jit, "PACKAGE", package)
    monkeypatch.setattr(dualsvm, "__path__", [*dualsvm.__path__, str(package)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def forget():
        for memo in jit.cache_folders, jit._announce, jit._stamp, jit._read, jit._path:
            memo.cache_clear()
        for name in "top", "middle", "bottom":
            sys.modules.pop(f"dualsvm.{name}", None)
            vars(dualsvm).pop(name, None)

    def call(x=1, **edits):
        for name, source in edits.items():
            (package / f"{name}.py").write_text(source)
        forget()
        importlib.invalidate_caches()
        up = importlib.import_module("dualsvm.top").up
        return up(x), bool(up.stats.cache_hits)

    top = "\nfrom dualsvm.middle import STEP\nfrom dualsvm.runtime.jit import leaf\n@leaf\ndef up(x): return x + STEP\n"
    assert call(top=top, middle="\nfrom dualsvm import bottom\nSTEP = bottom.STEP\n", bottom="STEP = 1") == (2, False)
    yield call
    forget()


def test_a_leaf_is_compiled_again_only_after_an_edit_to_what_it_imports(run):
    assert run(unrelated="STEP = 5") == (2, True)
    assert run(bottom="STEP = 10") == (11, False)


def test_each_signature_has_a_file_of_its_own(run, tmp_path):
    assert run(0.5) == (1.5, False) and len(list(tmp_path.glob("cache/dualsvm/*"))) == 2
    assert run(0.5) == (1.5, True) and run() == (2, True)


@pytest.mark.parametrize("damage", [lambda b: b[:9], lambda b: b[:500] + bytes(500) + b[1000:]], ids=["cut", "zeros"])
def test_a_damaged_file_is_compiled_again_and_replaced(damage, run, tmp_path):
    (file,) = tmp_path.glob("cache/dualsvm/*")
    file.write_bytes(damage(file.read_bytes()))
    assert run() == (2, False)
    assert run() == (2, True)


def test_a_read_only_cache_is_used_and_new_code_goes_elsewhere(run, tmp_path, monkeypatch):
    monkeypatch.setattr(jit.os, "access", lambda *_: False)  # No mode of a folder would stop root.
    assert run() == (2, True)
    assert run(0.5) == (1.5, False) and run(0.5) == (1.5, True)
    assert len(list(tmp_path.glob("cache/dualsvm/*"))) == len(list(tmp_path.glob("home/dualsvm/*"))) == 1


def test_with_nowhere_to_write_each_process_compiles(run, monkeypatch):
    for name in "NUMBA_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, __file__)
    assert run() == run() == (2, False)


def test_a_change_in_numbas_internals_is_a_miss(run, monkeypatch):
    for name in "_rebuild", "_reduce":
        monkeypatch.delattr(numba.core.compiler.CompileResult, name)
    assert run() == (2, False)


def test_only_a_terminal_is_told_of_compiling(run, monkeypatch):
    for x, is_terminal, told in (0.5, False, False), (1, True, False), (1j, True, True):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        run(x)
        assert ("compiling" in stream.getvalue()) == told

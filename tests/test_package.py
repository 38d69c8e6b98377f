"""The package root and the base install."""

import subprocess
import sys

import pytest

import dualsvm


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

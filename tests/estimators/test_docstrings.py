"""`help` describes every parameter and every fitted attribute."""

import inspect
import re

import pytest
from reference import data

import dualsvm

X, y, _ = data(40)


def described(kind, section):
    text = inspect.getdoc(kind).split(f"\n{section}\n---")[1].split("\n\n")[0]
    return [name for names in re.findall(r"^(\w[\w, ]*?)(?: : |$)", text, re.MULTILINE) for name in names.split(", ")]


@pytest.mark.parametrize(
    "name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LSSVC", "LSSVR", "LinearSVC", "LinearSVR"]
)
def test_all_are_described_and_no_others(name):
    kind = getattr(dualsvm, name)
    parameters = kind().get_params()
    assert sorted(described(kind, "Parameters")) == sorted(parameters)
    fitted = {"feature_names_in_"}
    for options in {"kernel": "linear", "probability": True}, {"leave_one_out": True}:
        model = kind(**{key: value for key, value in options.items() if key in parameters}).fit(X, y)
        fitted |= {key for key in dir(model) if re.fullmatch(r"[a-z]\w*_", key) and hasattr(model, key)}
    assert set(described(kind, "Attributes")) == fitted

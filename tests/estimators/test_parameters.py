"""`help` describes every parameter and every fitted attribute."""

import inspect
import re

import pytest
from reference import data

import dualsvm

X, y, _ = data(40)


def described(kind, section):
    text = inspect.getdoc(kind).split(f"\n{section}\n---")[1].split("\n\n")[0]
    return re.findall(r"^(\w+) : .+\n    \S", text, re.MULTILINE)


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


@pytest.mark.parametrize("name", ["SVCCV", "SVRCV", "AutoSVC", "AutoSVR"])
def test_a_search_describes_what_it_adds_to_its_best_estimator(name):
    kind = getattr(dualsvm, name)
    assert sorted(described(kind, "Parameters")) == sorted(kind().get_params())
    model = kind(cv=2).fit(X, y)
    fitted = {key for key in dir(model) if re.fullmatch(r"[a-zA-Z]\w*_", key)}
    assert set(described(kind, "Attributes")) == fitted | {"n_features_in_", "feature_names_in_"}

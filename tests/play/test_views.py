"""What the playground says of a scene, against scikit-learn and `explain`."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn import svm

from dualsvm import explain
from dualsvm.play.scenes import Scene, examples
from dualsvm.play.views import NoModel, history, solved, view

EXAMPLES = examples()
ONE_OF_EACH = ["Far apart", "Two moons", "A wave", "Two clusters"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_optimal_and_in_its_window(name):
    scene = EXAMPLES[name]
    shown = view(scene)
    assert not shown["note"] and not any(shown["broken"])
    assert shown["primal"] == pytest.approx(shown["dual"], rel=1e-4)
    assert (np.abs(np.array(scene.points)[:, :2] - scene.centre) < (4.5, 3)).all()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_steps_close_in_on_the_estimators_optimum(name):
    scene = EXAMPLES[name]
    fit = solved(scene)
    found = explain(fit.estimator, fit.X, fit.y)
    best = view(scene)
    assert [best["primal"], best["dual"]] == pytest.approx([found.primal, found.dual])
    curves = history(scene)
    assert np.diff(curves["dual"]).min() > 0 and min(curves["primal"]) > found.dual - 1e-6
    last = view(scene, curves["steps"][-1])
    assert last["measure"] == pytest.approx(best["measure"], abs=0.01) and not any(last["broken"])
    before, after = view(scene, 1), view(scene, 2)
    assert any(before["broken"])
    assert set(np.flatnonzero(np.subtract(after["a"], before["a"]))) == set(after["move"]["points"])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_python_makes_the_same_model(name, capsys):
    plt.switch_backend("agg")
    shown = view(EXAMPLES[name])
    exec(shown["python"].removesuffix("plt.show()"), names := {})
    plt.close("all")
    assert "Optimal" in capsys.readouterr().out
    assert names["model"].dual_coef_[0] == pytest.approx(np.array(shown["a"])[names["model"].support_], abs=1e-4)


def test_the_lines_are_where_scikit_learn_has_them():
    scene = EXAMPLES["Two moons"]
    points = np.array(scene.points)
    peer = svm.SVC(C=scene.C, gamma=scene.gamma).fit(points[:, :2], points[:, 2])
    for line, level in (("boundary", 0), ("margins", 1)):
        nodes = np.array(re.findall(r"-?[\d.]+", view(scene)["paths"][line]), float).reshape(-1, 2)
        assert np.abs(peer.decision_function(nodes)) == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize(
    ("scene", "sentence"),
    [
        (Scene(), "no points"),
        (Scene(points=[(0, 0, 1), (1, 1, 1)]), "of one class"),
        (Scene(points=[(2, 2, 1), (0, 0, 1), (0, 0, -1)], hard=True), "Points 1 and 2 coincide.*no hard margin"),
        (EXAMPLES["Overlapping"].model_copy(update={"hard": True}), "overlap.*no hard margin"),
    ],
)
def test_a_scene_with_no_model_gets_a_sentence(scene, sentence):
    with pytest.raises(NoModel, match=sentence):
        view(scene)


@pytest.mark.parametrize("task", ["classes", "regression", "outliers"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_points_that_coincide_are_still_drawn(task, kernel):
    scene = Scene(task=task, kernel=kernel, points=[(0, 0, 1), (0, 0, -1)])
    shown = view(scene, history(scene)["steps"][-1])
    assert ("coincide" in shown["note"]) == (task == "classes")
    assert shown["primal"] == pytest.approx(shown["dual"])

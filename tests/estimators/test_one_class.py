"""The warning on a frontier that is too tight."""

import numpy as np
import pytest
from reference import data

from dualsvm import OneClassSVM

X, NEW = data(600)[0], data(2000, seed=1)[0]


@pytest.mark.parametrize("gamma", [1.5, 3])
def test_a_tight_frontier_warns_of_the_new_rows_that_it_will_flag(gamma):
    with pytest.warns(UserWarning, match="hugs the training rows") as caught:
        model = OneClassSVM(nu=0.02, gamma=gamma).fit(X)
    assert caught[0].message.diagnostic.values["share"] == pytest.approx(np.mean(model.predict(NEW) < 0), abs=0.06)


@pytest.mark.filterwarnings("error")
def test_a_fair_frontier_is_silent():
    OneClassSVM(nu=0.02).fit(X)
    OneClassSVM(nu=0.5).fit(X, sample_weight=np.full(len(X), 1 / len(X)))
    OneClassSVM(nu=0.02, gamma=3).fit(X[:60], sample_weight=np.full(60, 100))  # New rows will repeat these.

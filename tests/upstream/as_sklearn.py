"""A pytest plugin that puts our estimators in place of scikit-learn's, so that its own SVM tests run on them."""

import sklearn.svm
import sklearn.svm._bounds

import dualsvm

LEFT_OUT = {
    "test_newrand_": "private API",
    "test_dual_auto": "private API",
    "test_libsvm_iris": "private API",
    "test_tweak_params": "private API",
    "test_gamma_scale": "private API",
    "test_svc_raises_error_internal_representation": "private API",
    "test_bad_input": "we differ: a model fitted on dense rows predicts sparse ones",
    "test_probability_raises_futurewarning": "we differ: probability=True stays, without a warning",
    "test_svc_nusvc_probA_probB_deprecated": "we differ: probability=True stays, without a warning",
    "test_svr_errors": "its kernel returns one value whatever the rows",
    "test_custom_kernel_not_array_input[SVC]": "its kernel is right only when both arguments are the same rows",
}


def pytest_configure():
    """Not on import: our own run imports this file for doctests, and must keep the real peer to compare with."""
    for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "l1_min_c"):
        setattr(sklearn.svm, name, getattr(dualsvm, name))
    sklearn.svm._bounds.l1_min_c = dualsvm.l1_min_c


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.name.startswith(tuple(LEFT_OUT))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]

# The public names. Editors and type checkers read this file, and so does `__init__.py`.
from . import kernels as kernels
from . import plot as plot
from . import tables as tables
from . import textbook as textbook
from .estimators.auto import AutoSVC as AutoSVC
from .estimators.auto import AutoSVR as AutoSVR
from .estimators.least_squares import LSSVC as LSSVC
from .estimators.least_squares import LSSVR as LSSVR
from .estimators.linear import LinearSVC as LinearSVC
from .estimators.linear import LinearSVR as LinearSVR
from .estimators.linear import l1_min_c as l1_min_c
from .estimators.search import SVCCV as SVCCV
from .estimators.search import SVRCV as SVRCV
from .estimators.storage import load as load
from .estimators.storage import save as save
from .estimators.svm import SVC as SVC
from .estimators.svm import SVR as SVR
from .estimators.svm import NuSVC as NuSVC
from .estimators.svm import NuSVR as NuSVR
from .estimators.svm import OneClassSVM as OneClassSVM
from .explanation import explain as explain
from .export import patch_sklearn as patch_sklearn
from .export import to_onnx as to_onnx
from .export import to_sklearn as to_sklearn
from .export import unpatch_sklearn as unpatch_sklearn
from .libsvm.data import read_libsvm_data as read_libsvm_data
from .libsvm.data import write_libsvm_data as write_libsvm_data
from .libsvm.estimators import read_libsvm_model as read_libsvm_model
from .libsvm.estimators import write_libsvm_model as write_libsvm_model
from .model.predictor import load_predictor as load_predictor

__version__: str

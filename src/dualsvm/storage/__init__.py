"""Models and data on disk: our own file, and those of LIBSVM."""

from dualsvm.formats.libsvm_data import read as read_libsvm_data
from dualsvm.formats.libsvm_data import write as write_libsvm_data
from dualsvm.storage.libsvm import read_libsvm_model, write_libsvm_model
from dualsvm.storage.native import load, save

__all__ = ["load", "read_libsvm_data", "read_libsvm_model", "save", "write_libsvm_data", "write_libsvm_model"]

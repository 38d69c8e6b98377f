"""LIBSVM's data, model and range files, and stand-ins for svm-train, svm-predict and svm-scale."""

"""Files: our model file, and those of LIBSVM."""

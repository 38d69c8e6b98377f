"""A fitted model in the forms that other programs take: an ONNX graph, or a scikit-learn estimator."""

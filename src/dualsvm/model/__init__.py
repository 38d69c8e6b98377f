"""Fitted models: decision values, votes and probabilities, with no need of scikit-learn."""

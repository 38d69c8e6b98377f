"""The scikit-learn surface: validate, delegate, expose attributes."""

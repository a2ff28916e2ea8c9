"""The scikit-learn faces of the models. Nothing else in the package imports scikit-learn's estimators."""

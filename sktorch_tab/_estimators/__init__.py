"""The scikit-learn faces of the networks."""

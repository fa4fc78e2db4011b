"""The estimators for sequences."""

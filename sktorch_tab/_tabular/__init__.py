"""The estimators for tables."""

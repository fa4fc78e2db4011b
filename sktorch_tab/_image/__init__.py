"""The estimators for images."""

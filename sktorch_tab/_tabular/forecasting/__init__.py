"""Predictions for rows after the last training time."""

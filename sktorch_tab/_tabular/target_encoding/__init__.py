"""Counts and cross-fitted target encodings of groups of rows."""

"""The networks for sequences."""

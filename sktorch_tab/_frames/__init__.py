"""Containers, distinct values and numbers: what the transformers and the inputs share."""

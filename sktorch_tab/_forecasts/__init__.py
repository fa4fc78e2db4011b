"""Rows after the last training time: their level, their trend and their errors."""

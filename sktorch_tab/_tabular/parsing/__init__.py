"""Text to numbers, units, dates, durations and tokens."""

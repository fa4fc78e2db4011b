"""Records under stable names, and their form as JSON and arrays."""

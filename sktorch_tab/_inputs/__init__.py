"""User data to arrays. Nothing here imports torch."""

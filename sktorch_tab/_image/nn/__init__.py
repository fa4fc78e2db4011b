"""The network for images."""

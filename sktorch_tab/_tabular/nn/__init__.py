"""The embedding MLP and its parts."""

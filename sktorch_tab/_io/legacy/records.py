"""Records that no fit makes any more, and that serve only the models in older files."""

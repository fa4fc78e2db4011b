"""The torch pieces that tables, sequences and images share."""

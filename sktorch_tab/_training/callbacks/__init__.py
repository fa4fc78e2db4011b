"""What happens around each batch and each epoch."""

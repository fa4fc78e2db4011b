"""What happens around each batch and each epoch."""

from skorch.callbacks import Callback

__all__ = ["Callback"]

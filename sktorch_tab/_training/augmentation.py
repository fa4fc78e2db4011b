"""When in a training the images are distorted."""

from typing import Any

from skorch.callbacks import Callback

# The share of the epochs that distort.
AUGMENTED_SHARE = 0.7


class EndUndistorted(Callback):
    """Show the last epochs the images as they are, to win back what distortion hides."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.n_epochs_, self.augments_ = 0, net.module_.augment

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        net.module_.augment = self.augments_ and self.n_epochs_ < AUGMENTED_SHARE * net.max_epochs
        self.n_epochs_ += 1

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        net.module_.augment = self.augments_

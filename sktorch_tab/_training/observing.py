"""Lets an observer outside skorch follow the epochs, and end the training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skorch.callbacks import Callback

from sktorch_tab._training.net import MemberNet, StopTraining


@dataclass(eq=False)
class Observer(Callback):
    """`begin` gets the most epochs that may run. `end_epoch` gets the net, and says if to stop."""

    begin: Callable[[int], None]
    begin_epoch: Callable[[], None]
    end_epoch: Callable[[MemberNet], bool]

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.begin(net.max_epochs)

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.begin_epoch()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.end_epoch(net):
            raise StopTraining

    def solved(self, net: MemberNet) -> None:
        """Report a net that was solved in closed form as one epoch."""
        self.begin(1)
        self.begin_epoch()
        self.end_epoch(net)

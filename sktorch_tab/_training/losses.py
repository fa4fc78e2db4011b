"""A head's loss as skorch's criterion."""

from torch import Tensor, nn

from sktorch_tab._heads.head import Head


class MemberLoss(nn.Module):
    """Maps outputs of shape (members, outputs, rows) and targets to losses: (members, rows)."""

    def __init__(self, head: Head, smoothing: float = 0.0) -> None:
        super().__init__()
        self.head, self.smoothing = head, smoothing

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.head.losses(outputs, targets, self.smoothing if self.training else 0.0)

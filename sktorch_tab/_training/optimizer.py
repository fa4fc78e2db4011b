"""The default optimizer: Muon for hidden matrices, and AdamW for the other weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Each rule's learning rate, as a multiple of AdamW's.
RATES = {"adam": 1.0, "muon": 10.0, "gate": 5.0}
MOMENTUM = 0.95
REFRESH = 1
BETAS = (0.9, 0.95)
# The pull of each input gate towards zero, as a share of its learning rate.
GATE_PULL = 0.05
# The coefficients of each Newton-Schulz step.
NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)] * 3


class AutoOptimizer(torch.optim.Optimizer):
    """Steps each group of weights by its `rule`.

    "muon" takes a stack of matrices, one for each member, which `torch.optim.Muon` cannot.
    "gate" is Adam followed by a soft threshold. Weight decay acts on "muon" alone.
    """

    def __init__(
        self, params: Any, lr: float, weight_decay: float, dtype: torch.dtype = torch.float32
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "rule": "adam", "pull": GATE_PULL, "dtype": dtype}
        super().__init__(params, defaults)

    # The inherited forms of these two import torch's compiler, which takes longer than a small fit.
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append({**self.defaults, **param_group})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Compute the gradients with `closure`, and step every weight that has one."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                (self._muon if group["rule"] == "muon" else self._adam)(weights, group)
        return loss

    def _muon(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            state = self.state[weight]
            if not state:
                state.update(momentum=torch.zeros_like(weight), age=0)
            momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            update = weight.grad.lerp_(momentum, MOMENTUM)
            stack = update if weight.ndim == 3 else update.reshape(1, len(update), -1)
            norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
            stack = stack.div_(norms.clamp_(min=1e-12)).to(group["dtype"])
            is_tall = stack.shape[1] > stack.shape[2]
            if state["age"] < REFRESH or not state["age"] % REFRESH:
                state["whitener"] = whitener(stack.mT if is_tall else stack)
            state["age"] += 1
            white = state["whitener"].to(stack.dtype)
            update = stack.bmm(white.mT) if is_tall else white.bmm(stack)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.view(weight.shape), alpha=group["lr"])

    def _adam(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight] = {
                    "mean": torch.zeros_like(weight),
                    "square": torch.zeros_like(weight),
                    "step": torch.zeros((), dtype=torch.float32, device=weight.device),
                }
        means, squares, steps = (
            [self.state[weight][name] for weight in weights] for name in ("mean", "square", "step")
        )
        adamw(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        if group["rule"] == "gate":
            pull = group["pull"] * group["lr"]
            for weight in weights:
                weight.sub_(weight.clamp(-pull, pull))


def whitener(stack: Tensor) -> Tensor:
    """Return, for each wide matrix of norm one, the factor that brings its singular values near one."""
    product, eye = None, torch.eye(stack.shape[1], dtype=stack.dtype, device=stack.device)
    factor = None
    for first, second, third in NEWTON_SCHULZ:
        if factor is not None:
            stack = factor.bmm(stack)
        gram = stack.bmm(stack.mT)
        factor = gram.baddbmm(gram, gram, beta=second, alpha=third).add_(eye, alpha=first)
        product = factor if product is None else factor.bmm(product)
    return product

"""The default optimizer: Muon for hidden matrices, and AdamW for the other weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Each rule's multiple of its group's rate. Kept out of the groups, which a scheduler overwrites.
RATES = {"adam": 1.0, "adamw": 1.0, "muon": 20.0, "gate": 10.0}
MOMENTUM = 0.95
BETAS = (0.9, 0.95)
# The pull of each input gate towards zero, as a share of its learning rate.
GATE_PULL = 0.015
NEWTON_SCHULZ_STEPS = 3
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class AutoOptimizer(torch.optim.Optimizer):
    """Steps each group of weights by its `rule`.

    "muon" takes a stack of matrices, one for each member, which `torch.optim.Muon` cannot.
    "gate" is Adam followed by a soft threshold. Weight decay acts on "muon" and "adamw".
    """

    def __init__(
        self, params: Any, lr: float, weight_decay: float, dtype: torch.dtype = torch.float32
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "betas": BETAS,
            "rule": "adam",
            "pull": GATE_PULL,
            "dtype": dtype,
        }
        super().__init__(params, defaults)

    # The inherited form imports torch's compiler, which takes longer than a small fit.
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append({**self.defaults, **param_group})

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
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            update = weight.grad.lerp_(momentum, MOMENTUM)
            stack = update if weight.ndim == 3 else update.reshape(1, len(update), -1)
            norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
            stack = orthogonalize(stack.div_(norms.clamp_(min=1e-12)).to(group["dtype"]))
            weight.mul_(1 - _rate(group) * group["weight_decay"])
            weight.sub_(stack.reshape(weight.shape), alpha=_rate(group))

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
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=_rate(group),
            weight_decay=group["weight_decay"] if group["rule"] == "adamw" else 0.0,
            eps=1e-8,
            maximize=False,
        )
        if group["rule"] == "gate":
            pull = group["pull"] * _rate(group)
            for weight in weights:
                weight.sub_(weight.clamp(-pull, pull))


def _rate(group: dict[str, Any]) -> float:
    return float(group["lr"]) * RATES[group["rule"]]


def orthogonalize(stack: Tensor) -> Tensor:
    """Bring the singular values of each matrix in `stack`, which are at most one, nearer one.

    The Newton-Schulz steps work on the small Gram matrices, so `stack` is multiplied only twice.
    """
    if stack.shape[1] > stack.shape[2]:
        return orthogonalize(stack.mT).mT
    gram = stack.bmm(stack.mT)
    product = factor = _newton_schulz_factor(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor.bmm(gram).bmm(factor)
        factor = _newton_schulz_factor(gram)
        product = factor.bmm(product)
    return product.bmm(stack)


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    first, second, third = NEWTON_SCHULZ
    factor = gram.baddbmm(gram, gram, beta=second, alpha=third)
    factor.diagonal(dim1=1, dim2=2).add_(first)
    return factor

"""The default optimizer: Muon for hidden matrices, and AdamW for the other weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Each rule's multiple of the learning rate. It is not part of a group's "lr", because a scheduler
# would overwrite it there. "read-out" and "intercept" are for the weights and the bias of the
# linear layer on top of the sequence kernels.
RATES = {
    "adam": 1.0,
    "adamw": 1.0,
    "muon": 20.0,
    "gate": 10.0,
    "monotone": 5.0,
    "read-out": 25.0,
    "intercept": 150.0,
}
# Each step shrinks an input gate towards zero by this multiple of its learning rate.
GATE_L1 = 0.015
# The coefficients of Muon's polynomial: a * s + b * s**3 + c * s**5.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class AutoOptimizer(torch.optim.Optimizer):
    """Updates each group of weights by its `rule`.

    "muon" is Muon (Jordan et al., 2024): Nesterov momentum, whose matrix is orthogonalised before
    the step. It takes a stack of matrices, one for each member, which `torch.optim.Muon` cannot.
    All other rules are Adam. "adamw" and "read-out" add decoupled weight decay, as "muon" does.
    "gate" adds soft thresholding, the proximal step of an L1 penalty, which lets a gate reach zero.
    """

    def __init__(
        self,
        params: Any,
        lr: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
        betas: tuple[float, float] = (0.9, 0.95),
        nesterov: float = 0.95,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "betas": betas,
            "nesterov": nesterov,  # Not "momentum", which cyclic schedulers would take for Adam's.
            "rule": "adam",
            "dtype": dtype,
            # `load_state_dict` moves the step counts to the weights' device only in a fused group.
            "fused": True,
        }
        super().__init__(params, defaults)

    # The inherited method imports torch's compiler, which takes longer than a small fit.
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append({**self.defaults, **param_group})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Compute the gradients with `closure`, and step every weight that has one."""
        loss = closure() if closure else None
        with torch.no_grad():
            stacks = []
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                if group["rule"] == "muon":
                    stacks += [(weight, group, self._momentum(weight, group)) for weight in weights]
                elif weights:
                    self._adam(weights, group)
            updates = orthogonalize([stack for *_, stack in stacks])
            for (weight, group, _), update in zip(stacks, updates, strict=True):
                weight.mul_(1 - _rate(group) * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=_rate(group))
        return loss

    def _momentum(self, weight: Any, group: dict[str, Any]) -> Tensor:
        """Return Nesterov's direction, as a stack of matrices with a norm of one each."""
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        beta = self.defaults["nesterov"]
        update = weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - beta), beta)
        stack = update if weight.ndim == 3 else update.reshape(1, len(update), -1)
        norms = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True)
        return stack.div_(norms.clamp_(min=1e-12)).to(group["dtype"])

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
            weight_decay=group["weight_decay"] if group["rule"] in ("adamw", "read-out") else 0.0,
            eps=1e-8,
            maximize=False,
        )
        if group["rule"] == "gate":
            threshold = group.get("l1", GATE_L1) * _rate(group)
            for weight in weights:
                weight.sub_(weight.clamp(-threshold, threshold))


def _rate(group: dict[str, Any]) -> float:
    return float(group["lr"]) * RATES[group["rule"]]


def orthogonalize(stacks: list[Tensor], n_steps: int = 3) -> list[Tensor]:
    """Bring the singular values of each matrix in `stacks`, which are at most one, nearer one.

    A Newton-Schulz step replaces X with F @ X, where F = a + b * G + c * G @ G and G = X @ X.T.
    The next G is F @ G @ F, so all steps can work on these small square matrices, and X is
    multiplied only at the end. All G of the same size are processed as one batch.
    """
    wide = [stack.mT if stack.shape[1] > stack.shape[2] else stack for stack in stacks]
    results = {}
    for size in {stack.shape[1] for stack in wide}:
        indices = [index for index, stack in enumerate(wide) if stack.shape[1] == size]
        gram = torch.cat([wide[index].bmm(wide[index].mT) for index in indices])
        product = factor = _newton_schulz_factor(gram)
        for _ in range(n_steps - 1):
            gram = factor.bmm(gram).bmm(factor)
            factor = _newton_schulz_factor(gram)
            product = factor.bmm(product)
        for index, own in zip(indices, product.split([len(wide[i]) for i in indices]), strict=True):
            result = own.bmm(wide[index])
            results[index] = result if wide[index] is stacks[index] else result.mT
    return [results[index] for index in range(len(stacks))]


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    first, second, third = NEWTON_SCHULZ
    factor = gram.baddbmm(gram, gram, beta=second, alpha=third)
    factor.diagonal(dim1=1, dim2=2).add_(first)
    return factor

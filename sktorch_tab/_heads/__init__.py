"""Heads: from a target to a loss, and from a network's outputs to answers."""

from sktorch_tab._heads.means import Gamma, Poisson, SquaredError, Tweedie
from sktorch_tab._heads.numbers import register_losses
from sktorch_tab._heads.quantiles import AbsoluteError, Quantile

register_losses(SquaredError, AbsoluteError, Poisson, Gamma, Tweedie, Quantile)

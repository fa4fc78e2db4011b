"""Heads: from a target to a loss, and from a network's outputs to answers."""

from sktorch_tab._heads.means import Gamma, Poisson, SquaredError, Tweedie
from sktorch_tab._heads.quantiles import AbsoluteError, Quantile
from sktorch_tab._heads.regression import register_losses

register_losses(SquaredError, AbsoluteError, Poisson, Gamma, Tweedie, Quantile)

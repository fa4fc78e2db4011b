"""How `ablations.py` switches each mechanism off. A patch fails if its name is out of date."""

import pkgutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from sktorch_tab._tabular.sub_models import EFFORTS


def setting(target, value):
    """Return a switch that gives a name in the package another value."""
    return partial(patch, f"sktorch_tab.{target}", value)


def returning(target, value):
    """Return a switch that makes a function of the package return `value`."""
    return setting(target, lambda *arguments, **keywords: value)


def normal_effort(**changes):
    """Return a switch that changes what `effort="normal"` stands for."""
    return partial(patch.dict, EFFORTS, normal=replace(EFFORTS["normal"], **changes))


# Functions that look for something, and what each returns if it finds nothing. Switching one off
# matters only where the default fit shows that it finds something.
SEARCHES = {
    "linear sub-model": ("_tabular.sub_models._can_be_solved", False),
    "fine intervals": ("_tabular.columns.quantity.fine_groupings", []),
    "combinations": ("_tabular.schema.best_combinations", []),
    "entity guess": ("_tabular.schema.find_entities", None),
    "calibration curve": ("_heads.calibration.CalibrationCurve.learn", None),
}
# A switch is a function that returns a patch, or a dict of the estimator's parameters.
SWITCHES = {
    "stretching schedule": [normal_effort(stretch=1)],
    "adaptive dropout": [{"dropout": 0.1}],
    "adaptive decay and gate pull": [
        setting("_training.callbacks.schedule.DECAY_PER_NOISE", 0),
        setting("_training.callbacks.schedule.GROWTH", 0),
    ],
    "dropping sub-models": [normal_effort(min_weight=0)],
    "patience and best epoch": [
        {"patience": 10**6},
        returning("_training.callbacks.schedule.KeepBest.on_train_end", None),
    ],
    "trial temperatures": [
        setting("_heads.classification.ProbabilityHead.trial_temperatures", (1.0,))
    ],
    "input gate": [returning("_tabular.columns.column.Layout.gate_groups", None)],
    "weight average": [{"average_weights": False}],
    "second sub-model": [normal_effort(sub_models=EFFORTS["normal"].sub_models[:1])],
    "whitening": [setting("_tabular.sub_models.MAX_WHITENED", 0)],
    "disagreement": [returning("_training.inference._disagreement", np.ones(1))],
    "calibration slope": [returning("_heads.means.MeanHead._best_slopes", np.ones(1))],
    "ceiling": [setting("_heads.means.LogLinkHead.capped", lambda head, targets: head)],
    "filter gains": [setting("_image.backend.FILTER_GAINS", {})],
    "grid gains": [setting("_image.backend.GRID_GAINS", {})],
    **{name: [returning(*search)] for name, search in SEARCHES.items()},
}


@contextmanager
def switched_off(mechanism):
    """Patch the package, and yield the parameters that the estimator needs besides."""
    parameters = {}
    with ExitStack() as stack:
        for switch in SWITCHES[mechanism]:
            if isinstance(switch, dict):
                parameters |= switch
            else:
                stack.enter_context(switch())
        yield parameters


@contextmanager
def watching_searches():
    """Yield a set, which gets the name of each search that finds something."""
    successes = set()

    def watched(name, search):
        def call(*arguments, **keywords):
            found = search(*arguments, **keywords)
            if found:
                successes.add(name)
            return found

        return call

    with ExitStack() as stack:
        for name, (target, _) in SEARCHES.items():
            search = pkgutil.resolve_name(f"sktorch_tab.{target}")
            stack.enter_context(setting(target, watched(name, search))())
        yield successes

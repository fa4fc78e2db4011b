"""The ablation benchmark patches private names, which a refactoring may change."""

import runpy
from pathlib import Path

import pytest

from sktorch_tab import TabularClassifier

switches = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "switches.py"))


@pytest.mark.parametrize("mechanism", switches["SWITCHES"])
def test_each_switch_applies(mechanism):
    with switches["switched_off"](mechanism) as parameters:
        TabularClassifier().set_params(**parameters)

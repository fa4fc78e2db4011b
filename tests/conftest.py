import gc
import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=20,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Spare the garbage collector its walks over all that the imports made."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SKTORCH_TAB_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SKTORCH_TAB_DATA")
    return Path(folder)

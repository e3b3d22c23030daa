import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def skip_or_fail(reason):
    """What is optional on a developer's machine is required in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        skip_or_fail("the public data sets are absent; point TRACKER_TEST_DATA at them")
    return folder


@pytest.fixture(scope="session")
def scenarios():
    return ROOT / "scenarios"

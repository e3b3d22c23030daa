import shutil

import pytest

from tests.conftest import skip_or_fail


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        skip_or_fail("chromium is not installed")
    return path

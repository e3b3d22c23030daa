import pytest

from tests.deploy.stack import install_image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return install_image(tmp_path_factory.mktemp("image"))

import pytest

from tests.estimators.localisation.rig import SITE
from tracker.estimators import build_estimator


@pytest.fixture
def build(tmp_path):
    def build(site=SITE, inputs=None, **robot):
        path = tmp_path / "landmarks.csv"
        rows = site if isinstance(site, str) else "".join(f"{i},{x},{y}\n" for i, (x, y) in site.items())
        path.write_text("id,x,y\n" + rows)
        return build_estimator(
            {
                "family": "particle",
                "robot": {"landmarks": path if site else None, **robot},
                "inputs": inputs or {},
            }
        )

    return build

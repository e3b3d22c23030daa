import pytest

from tracker.estimators import build_estimator


@pytest.fixture
def python_model(tmp_path):
    """Builds a particle model from code, in which `np` is NumPy."""

    def build(code, inputs, particles=2000, **custom):
        (tmp_path / "model.py").write_text(f"import numpy as np\n{code}")
        custom["file"] = str(tmp_path / "model.py")
        return build_estimator(
            {"family": "particle", "particles": particles, "custom": custom, "inputs": inputs}
        )

    return build

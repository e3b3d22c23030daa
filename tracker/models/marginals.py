"""Puts given beliefs about some sums of a normal's elements in place of its own."""

import numpy as np

from tracker.numerics.types import Floats


def with_marginals(root: Floats, named: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """The sums `named` (k, n) become independent, with these `sds`. All else keeps its belief given them.

    Returns how far the mean moves with each of theirs (n, k), and the new triangular root.
    """
    gain = root @ np.linalg.pinv(named @ root)
    gain += np.linalg.pinv(named) @ (np.eye(len(named)) - named @ gain)
    root = np.linalg.qr(np.hstack([root - gain @ named @ root, gain * sds]).T).R.T
    return gain, root * np.where(root.diagonal() < 0, -1.0, 1.0)

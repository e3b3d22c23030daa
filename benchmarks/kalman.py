"""Times one predict-and-update step of a trend model, beside FilterPy's, on the same readings."""

import time

import numpy as np
from filterpy.kalman import KalmanFilter as Peer

from tracker.estimators import Step
from tracker.estimators.kalman import KalmanConfig, KalmanFilter

TREND = {"type": "trend", "sd": 10, "slope_sd": 1, "slope_wander": 0.1, "per": 1}


def main() -> None:
    settings = {"family": "kalman", "components": {"x": TREND}, "inputs": {"x": {"sd": 1}}}
    model = KalmanFilter(KalmanConfig.model_validate(settings))
    model.warm_up()
    values = np.random.default_rng(0).normal(size=20_000).tolist()
    steps = [Step(1.0, [("x", value)]) for value in values]
    peer = Peer(dim_x=2, dim_z=1)
    peer.F, peer.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    peer.Q = 0.01 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])

    ours = theirs = float("inf")
    for _ in range(3):
        state, start = model.start(), time.process_time()
        for step in steps:
            state, _ = model.step(state, step)
        middle = time.process_time()
        for value in values:
            peer.predict()
            peer.update(value)
        ours, theirs = min(ours, middle - start), min(theirs, time.process_time() - middle)
    np.testing.assert_allclose(model.moments(state)[0], peer.x.ravel())
    each = 1e6 / len(values)
    print(f"tracker {ours * each:.2f} µs, FilterPy {theirs * each:.2f} µs a step: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()

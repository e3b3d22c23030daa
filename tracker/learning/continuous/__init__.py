"""The one fitter of continuous models. A family takes part through its `Tuning`.

`runs` turns a table into steps. `objective` scores numbers on them, in the coordinates of `space`, and
`search` finds the best. `certainty` and `residuals` judge the result, `procedure` puts those in order, and
`command` adds held-out scores.
"""

from tracker.estimators.fitting import Fitted, Request
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.learning.continuous.command import fit_continuous
from tracker.learning.first_guess import first_guess
from tracker.tables import DataTable


def fit_kalman_model(table: DataTable, request: Request) -> Fitted:
    """With no design, each numeric column is a level that wanders, plus noise."""
    return fit_continuous(table, request, KalmanTuning, lambda: first_guess(table, request, "kalman"))


def fit_particle_model(table: DataTable, request: Request) -> Fitted:
    """With no design, each numeric column is a vital."""
    from tracker.estimators.particle.tuning import particle_tuning

    return fit_continuous(table, request, particle_tuning, lambda: first_guess(table, request, "particle"))

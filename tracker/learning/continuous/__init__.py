"""The one fitter of continuous models. A family takes part through its `Tuning`.

`runs` turns a table into steps. `objective` scores numbers on them, in the coordinates of `space`, and
`search` finds the best. `certainty` and `residuals` judge the result, `procedure` puts those in order, and
`command` adds held-out scores. Where the user gives no design, `discovery` makes one, with
`scales` and `rhythms`.
"""

from tracker.estimators.fitting import Fitted, Request
from tracker.estimators.kalman.blocks import kalman_tuning
from tracker.learning.continuous.command import fit_continuous
from tracker.learning.continuous.discovery import design_kalman, design_vitals
from tracker.learning.first_guess import read_series
from tracker.tables import DataTable


def fit_kalman_model(table: DataTable, request: Request) -> Fitted:
    """With no design, each numeric column is a level on its own scale, plus rhythms and noise."""
    return fit_continuous(
        table, request, kalman_tuning, lambda: design_kalman(read_series(table, request), request.progress)
    )


def fit_particle_model(table: DataTable, request: Request) -> Fitted:
    """With no design, each numeric column is a vital."""
    from tracker.estimators.particle.tuning import particle_tuning

    if request.start and request.start.get("robot") is not None:
        from tracker.learning.continuous.robots import fit_robot

        return fit_robot(table, request, request.start)
    return fit_continuous(table, request, particle_tuning, lambda: design_vitals(read_series(table, request)))


def fit_state_space_model(table: DataTable, request: Request) -> Fitted:
    """It needs a design, since only the user knows the equations."""
    from tracker.estimators.state_space.tuning import StateSpaceTuning

    return fit_continuous(table, request, StateSpaceTuning)

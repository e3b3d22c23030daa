"""The public Python names, as directives that mkdocstrings fills in from their docstrings."""

from collections.abc import Iterator

PUBLIC = {
    "The engine": {
        "tracker.engine": "Engine Message Event Config load_config",
        "tracker.engine.replay": "replay",
        "tracker.errors": "TrackerError",
        "tracker.schemas": "json_schema",
    },
    "Estimators": {
        "tracker.estimators": "build_estimator Estimator Step Input Scale Variable Conflict Invalid "
        "ModelConfig InputConfig PositiveDuration Gauge Sample Positions Fitter Fitted Unsupported "
        "normal_belief",
        "tracker.estimators.checks": "check_estimator NonConforming",
        "tracker.values": "Number Choice",
    },
    "Whole sequences": {
        "tracker.estimators.hmm": "Trellis",
        "tracker.estimators.kalman": "filter_sequence smooth log_likelihood Track",
    },
    "Bayesian networks": {
        "tracker": "load_network",
        "tracker.networks": "Network Marginals ImpossibleEvidence Table NoisyMax Regression Gaussian",
        "tracker.networks.formats": "write_network",
        "tracker.networks.graph": "d_separated active_path markov_blanket free_parameters",
        "tracker.networks.sampling": "draw",
    },
    "Explanations and decisions": {
        "tracker.decisions.explanation": "explain_network",
        "tracker.decisions.information": "rank_network",
    },
    "Tables and learning": {
        "tracker.tables": "read_table read_tables DataTable",
        "tracker.learning": "fit Request",
        "tracker.estimators": "Fitted",
        "tracker.learning.kalman": "fit_kalman",
        "tracker.learning.networks": "Cases learn_structure learn_parameters log_likelihoods predict",
    },
    "Scoring and simulation": {
        "tracker.calibration": "score_categorical score_continuous",
        "tracker.simulation": "simulate simulate_table",
    },
}
MEMBERS = {
    "Engine": "read label command handle tick next_due calibration_events warm_up",
    **dict.fromkeys(("Config", "ModelConfig", "InputConfig"), ""),
}
"""For classes of which only some members are for users. The config reference has the settings' keys."""


def python_api() -> Iterator[str]:
    """A section for each subject. Names are shown at the paths that users import them from."""
    for subject, modules in PUBLIC.items():
        yield f"## {subject}"
        for module, names in modules.items():
            for name in names.split():
                options = f"\n    options: {{members: {MEMBERS[name].split()}}}" if name in MEMBERS else ""
                yield f"::: {module}.{name}{options}"

"""A small package of families, written as another author would: against `tracker.estimators` alone."""

import math

import numpy as np

from tracker.estimators import (
    Estimator,
    Fitted,
    Fitter,
    Gauge,
    Input,
    InputConfig,
    ModelConfig,
    Sample,
    Variable,
    normal_belief,
)
from tracker.values import Choice, Number

SIDES, KINDS = ("heads", "tails"), ("fair", "bent")


class Config(ModelConfig):
    """It shares its name with the config file's own class."""

    heads: float
    """A bent coin's chance of heads."""


def fit_coin(table, request):
    bent = table.column(request.need_label("coin")) == "bent"
    return Fitted({"heads": (table.column("toss").filter(bent) == "heads").mean()}, name="coins")


class Coin(Estimator):
    """A state is the chance that a coin is bent."""

    Config = Config
    temporal = False
    fitter = Fitter("coins:fit_coin", ["label"])

    def __init__(self, config):
        super().__init__(config)
        self.inputs = {"toss": Input(InputConfig(), Choice(SIDES))}
        self.variables = {"coin": Variable(KINDS)}
        self.table = np.array([[0.5, config.heads], [0.5, 1 - config.heads]])

    def start(self, key=0, beliefs=None):
        return beliefs["coin"]["probs"]["bent"] if beliefs else 0.5

    def step(self, state, step):
        total = 0.0
        for _, side in step.fresh:
            fair, bent = (self.table[SIDES.index(side)] * [1 - state, state]).tolist()
            state, total = bent / (fair + bent), total + math.log(fair + bent)
        return state, total

    def summarise(self, state):
        return {"beliefs": {"coin": {"probs": {"fair": 1 - state, "bent": state}}}}

    def predict_readings(self, state, inputs, variables):
        return {"toss": {"coin": self.table * [1 - state, state]}}

    def sample(self, steps, random):
        kind = random.integers(2)
        for _ in steps:
            yield Sample({"coin": KINDS[kind]}, {"toss": SIDES[random.choice(2, p=self.table[:, kind])]})


def fit_scale(table, request):
    noise = np.sqrt(table.frame.group_by(table.entity_column).map_groups(_variance)["grams"].mean())
    return Fitted({"noise": noise})


def _variance(rows):
    return rows.select("grams").var()


class Scale(Estimator):
    """A state is the mean and variance of a coin's mass."""

    class Config(ModelConfig):
        noise: float
        """The standard deviation of one weighing."""

    temporal = False
    fitter = Fitter(fit_scale, ["label"])

    def __init__(self, config):
        super().__init__(config)
        self.inputs, self.variables = {"grams": Input(InputConfig(), Number())}, {"mass": Variable()}

    def start(self, key=0, beliefs=None):
        return [beliefs["mass"]["mean"], beliefs["mass"]["sd"] ** 2] if beliefs else [10.0, 4.0]

    def step(self, state, step):
        (mean, variance), log_likelihood = state, 0.0
        for _, grams in step.fresh:
            total = variance + self.config.noise**2
            log_likelihood -= ((grams - mean) ** 2 / total + math.log(math.tau * total)) / 2
            mean, variance = mean + variance / total * (grams - mean), variance * (1 - variance / total)
        return [mean, variance], log_likelihood

    def summarise(self, state):
        return {"beliefs": {"mass": normal_belief(state[0], math.sqrt(state[1]))}}

    def gauges(self):
        return {"grams": Gauge("mass", self.config.noise)}

    def predict_readings(self, state, inputs, variables):
        return self.gauges()

    def sample(self, steps, random):
        mass = random.normal(10, 2)
        return (Sample({"mass": mass}, {"grams": random.normal(mass, self.config.noise)}) for _ in steps)

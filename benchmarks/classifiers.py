"""Cross-validated error of `tracker fit --family naive_bayes`, beside scikit-learn's naive Bayes.

Every setting is chosen within each training fold, and the written model is run through the engine.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tracker.engine import Engine, load_config
from tracker.learning import fit
from tracker.tables import read_table


def ours(table, label, folds):
    beliefs = {}
    for _, test in folds:
        training = table.filter(~np.isin(np.arange(table.frame.height), test))
        with tempfile.TemporaryDirectory() as folder:
            fit(training, "naive_bayes", label=label).write(Path(folder) / "tracker.yaml", "model")
            engine = Engine(load_config(folder))
        for row, reading in zip(test, table.frame.drop(label)[test].to_dicts(), strict=True):
            events = engine.read("model", str(row), {"ts": 0, **reading})
            if posteriors := [event.payload for event in events if event.topic.endswith("posterior")]:
                beliefs[row] = posteriors[0]["beliefs"][label]["probs"]
            else:  # A grade that the training rows lack is rejected; the prior stands in.
                beliefs[row] = engine.config.models["model"].prior
    probs = np.array([list(beliefs[row].values()) for row in range(table.frame.height)])
    return probs / probs.sum(axis=1, keepdims=True)


def compare(name, table, label, features, peers, seeds):
    truth = np.unique(table.column(label).to_numpy(), return_inverse=True)[1]
    results = {}
    for seed in range(seeds):
        folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(truth, truth))
        beliefs = {"tracker": ours(table, label, folds)}
        for peer, model in peers.items():
            beliefs[peer] = cross_val_predict(model, features, truth, cv=folds, method="predict_proba")
        for who, probs in beliefs.items():
            results.setdefault(who, []).append(
                ((probs.argmax(axis=1) != truth).mean(), log_loss(truth, probs))
            )
    for who, scores in results.items():
        error, loss = np.mean(scores, axis=0)
        print(f"{name:12} {who:14} error {error:6.2%}  log loss {loss:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--shuffles", type=int, default=3)
    options = parser.parse_args()

    spam = read_table(options.data / "spam" / "sms.csv")
    peers = {kind.__name__: make_pipeline(CountVectorizer(), kind()) for kind in (MultinomialNB, BernoulliNB)}
    compare("spam", spam, "class", spam.column("text").fill_null("").to_list(), peers, options.shuffles)

    skin = read_table(options.data / "diagnosis" / "dermatology.data")
    decades = FunctionTransformer(lambda x: np.column_stack((x[:, :-1], x[:, -1] // 10)))
    peers = {
        kind.__name__: make_pipeline(SimpleImputer(), kind())
        for kind in (GaussianNB, MultinomialNB, BernoulliNB)
    }
    peers["CategoricalNB"] = make_pipeline(
        SimpleImputer(), decades, CategoricalNB(min_categories=[4] * 33 + [8])
    )
    compare(
        "dermatology", skin, "column_35", skin.frame.drop("column_35").to_numpy(), peers, options.shuffles
    )


if __name__ == "__main__":
    main()

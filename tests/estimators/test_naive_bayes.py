import csv

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

from tests.engine.rig import cause, chance, make, odds, send
from tracker.engine.config import check_config
from tracker.errors import TrackerError
from tracker.models.words import MAX_TEXT, Vocabulary, tokenise

STATES = ["no", "yes"]
CLASSES = np.arange(60) % 3 // 2


def by_state(values):
    return dict(zip(STATES, values, strict=True))


def assert_agrees(oracle, rows, inputs, readings=None):
    """One entity is sent every row in turn, so each must be classified by itself."""
    prior = by_state(oracle.class_count_ / oracle.class_count_.sum())
    engine = make(family="naive_bayes", prior=prior, inputs=inputs)
    readings = readings or [dict(zip(inputs, row, strict=True)) for row in rows.tolist()]
    found = [chance(send(engine, reading)) for reading in readings]
    assert found == pytest.approx(oracle.predict_proba(rows)[:, 1], rel=1e-7, abs=1e-300)


def test_two_thousand_bernoulli_features_match_scikit_learn():
    rows = np.random.default_rng(0).random((64, 2000)) < 0.4
    oracle = BernoulliNB().fit(rows[:60], CLASSES)
    inputs = {f"f{i}": {"bernoulli": by_state(p)} for i, p in enumerate(np.exp(oracle.feature_log_prob_.T))}
    assert_agrees(oracle, rows[60:], inputs)


def test_categorical_features_match_scikit_learn():
    rows = np.random.default_rng(1).integers(3, size=(80, 5))
    oracle = CategoricalNB().fit(rows[:60], CLASSES)
    inputs = {
        f"f{i}": {"categorical": by_state([dict(zip("012", row, strict=True)) for row in np.exp(logs)])}
        for i, logs in enumerate(oracle.feature_log_prob_)
    }
    assert_agrees(oracle, rows[60:], inputs)


def test_gaussian_features_match_scikit_learn():
    rows = np.random.default_rng(2).normal(size=(80, 5))
    oracle = GaussianNB().fit(rows[:60], CLASSES)
    inputs = {
        f"f{i}": {"gaussian": by_state([{"mean": m, "sd": v**0.5} for m, v in zip(*pair, strict=True)])}
        for i, pair in enumerate(zip(oracle.theta_.T, oracle.var_.T, strict=True))
    }
    assert_agrees(oracle, rows[60:], inputs)


@pytest.mark.parametrize("ngrams", [1, 3])
@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB])
def test_real_texts_match_scikit_learn(public_data, tmp_path, kind, ngrams):
    with (public_data / "spam" / "sms.csv").open(encoding="utf-8", newline="") as file:
        classes, texts = zip(*list(csv.reader(file))[1:701], strict=True)
    counter = CountVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, ngrams))
    oracle = kind(alpha=0.3).fit(counter.fit_transform(texts[:600]), classes[:600])
    documents = oracle.class_count_[::-1] if kind is BernoulliNB else None
    path = tmp_path / "terms.json"
    Vocabulary(STATES[::-1], counter.vocabulary_, oracle.feature_count_[::-1].T, documents).write(path)
    held_out = [text for text in texts[600:] if text.isascii()] + ["", "none", "free " * 5000]
    inputs = {"text": {"words": {"vocabulary": path, "smoothing": 0.3}}}
    assert_agrees(oracle, counter.transform(held_out), inputs, [{"text": text} for text in held_out])


def test_terms_ignore_letter_case_and_unicode_spelling():
    assert tokenise("WIN £5\tCafe\u0301!") == ["win", "£", "5", "café", "!"]
    assert tokenise("a b c", 3) == ["a", "b", "c", "a b", "b c", "a b c"]


def test_features_stand_and_samples_add_up(tmp_path):
    path = tmp_path / "terms.json"
    path.write_text('\ufeff{"states": ["no", "yes"],\r\n"counts": {"hi": [2, 0], "win": [0, 2]}}', "utf-8")
    words = {"words": {"vocabulary": path}}
    inputs = {"text": words, "chat": words | {"kind": "sample"}, "new": {"bernoulli": by_state([0.1, 0.5])}}
    engine = make(family="naive_bayes", inputs=inputs)
    readings = [{"text": "win"}, {"new": True}, {"text": "hi"}, {"chat": "win"}, {"chat": "win"}]
    assert [odds(send(engine, reading)) for reading in readings] == pytest.approx([3, 15, 5 / 3, 5, 15])
    assert cause(send(engine, {"text": "a" * (MAX_TEXT + 1)})) == "bad_value"
    assert cause(send(engine, {"text": ["win"]})) == "bad_value"


def check(folder, vocabulary):
    (folder / "terms.json").write_text(vocabulary)
    (folder / "tracker.yaml").write_text(
        "models:\n  m:\n    family: naive_bayes\n    variable: c\n    states: [a, b]\n"
        "    inputs: {text: {words: {vocabulary: terms.json}}}\n"
    )
    return check_config(folder)


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        ("term,a,b", "JSON"),
        ('{"states": ["a", "c"], "counts": {"x": [1, 2]}}', "unknown state 'c'"),
        ('{"states": ["a", "b"], "counts": {"x": [1]}}', "'x' needs one entry"),
        ('{"states": ["a", "b"], "counts": {"x": [1, -1]}}', ">= 0"),
        ('{"states": ["a", "b"], "counts": {}}', "no terms"),
        ('{"states": ["a", "b"], "documents": [1, 1], "counts": {"x": [1, 2]}}', "more documents"),
    ],
)
def test_a_bad_vocabulary_is_refused_by_name(tmp_path, vocabulary, message):
    with pytest.raises(TrackerError, match=rf"tracker.yaml:6: .*terms.json: .*{message}"):
        check(tmp_path, vocabulary)


def test_the_version_follows_the_vocabulary_and_idle_terms_get_a_warning(tmp_path):
    config, warnings = check(tmp_path, '{"states": ["a", "b"], "counts": {"free": [1, 2]}}')
    version = config.models["m"].version
    config, (warning,) = check(tmp_path, '{"states": ["a", "b"], "counts": {"Free": [1, 2]}}')
    assert not warnings and "'Free'" in warning and config.models["m"].version != version

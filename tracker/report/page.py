"""Lays out a report as HTML that needs no network."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from tracker.engine.messages import encode_json
from tracker.report import charts
from tracker.report.alarms import alarm_cells
from tracker.report.charts import Figure, Series
from tracker.report.run import ReplayResult, Subject
from tracker.report.scores import score_rows, side_by_side

SCRIPTS = (*(f"web/static/{name}.js" for name in ("words", "dom", "axes", "plot")), "report/report.js")
"""Each comes after those that it imports. They are joined into one module, so no two may define one name."""
STYLES = ("web/static/page.css", "web/static/charts.css", "report/report.css")


def render(runs: Sequence[ReplayResult], source: str, lead: float | None = None) -> str:
    """One page for one run, or for two side by side, over the file named `source`."""
    subjects = dict.fromkeys(subject for run in runs for subject in run.subjects())
    body = [
        _card(table(runs, _overview(runs))),
        *_alarm_sections(runs, lead),
        *(_section(runs, subject) for subject in subjects),
    ]
    script, style = re.sub(r"(?m)^import [^;]*;$", "", _read(*SCRIPTS)), _read(*STYLES)
    return Template(_read("report/page.html")).substitute(
        source=escape(source),
        body="\n".join(body),
        script=script,
        style=style,
        script_hash=_hash_source(script),
        style_hash=_hash_source(style),
    )


def _read(*names: str) -> str:
    return "\n".join(files("tracker").joinpath(name).read_text(encoding="utf-8") for name in names)


def _hash_source(text: str) -> str:
    """What lets a content security policy allow this inline text and no other."""
    return f"'sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def table(runs: Sequence[ReplayResult], rows: Iterable[Sequence[str]]) -> str:
    """Each row is a heading and a cell for each run."""
    head = "".join(f"<th>{escape(run.name)}</th>" for run in runs)
    lines = (
        f"<tr><th>{escape(title)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for title, *cells in rows
    )
    return f"<table><thead><tr><td></td>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"


def _overview(runs: Sequence[ReplayResult]) -> list[list[str]]:
    def total(run: ReplayResult, key: str) -> str:
        return f"{sum(runtime.counts[key] for runtime in run.engine.runtimes.values()):,}"

    rows = [
        ["Models", *(", ".join(f"{n} ({m.version})" for n, m in run.config.models.items()) for run in runs)],
        ["Entities", *(f"{len(set().union(*run.timelines.values())):,}" for run in runs)],
        *([key.capitalize(), *(total(run, key) for run in runs)] for key in ("readings", "labels")),
        ["Rejected", *(f"{run.engine.rejections.total():,}" for run in runs)],
    ]
    if any(run.warnings for run in runs):
        rows.append(["Warnings", *(" ".join(run.warnings).replace("warning: ", "") for run in runs)])
    return rows


def _alarm_sections(runs: Sequence[ReplayResult], lead: float | None) -> Iterator[str]:
    rules = [
        [(model, rule) for model in run.timelines for rule in run.config.models[model].config.alarms]
        for run in runs
    ]
    for model, rule in dict.fromkeys(pair for own in rules for pair in own):
        columns = [
            alarm_cells(run, model, rule, lead) if (model, rule) in own else {}
            for run, own in zip(runs, rules, strict=True)
        ]
        heading = f"<h2>Alarm {escape(rule)} <small>in {escape(model)}</small></h2>"
        yield _card(heading, table(runs, side_by_side(columns)))


def _section(runs: Sequence[ReplayResult], subject: Subject) -> str:
    present = [
        Series(run, subject, f"series-{at}") for at, run in enumerate(runs) if subject in run.subjects()
    ]
    # A variable of one name but other states in the second config is scored, but cannot share the axes.
    drawn = [series for series in present if set(series.variable.states) == set(present[0].variable.states)]
    parts = [f"<h2>{escape(present[0].in_unit(subject[1]))} <small>in {escape(subject[0])}</small></h2>"]
    if rows := score_rows([series.run.calibration[subject[0]] for series in present], subject[1]):
        parts.append(table([series.run for series in present], rows))
    if scored := [series for series in drawn if len(series.times)]:
        figures = [charts.reliability(scored), *charts.over_time(scored)]
        parts.append(f'<div class="charts">{"".join(_chart({"": figure}) for figure in figures)}</div>')
    else:
        parts.append("<p>No label was scored for this variable.</p>")
    order = ", worst scored first" if scored else ""
    parts.append(f"<h3>Entities{order}</h3>{_chart(charts.timelines(drawn))}")
    return _card(*parts)


def _card(*parts: str) -> str:
    return f'<section class="card">{"".join(parts)}</section>'


def _chart(figures: dict[str, Figure]) -> str:
    """A chart with a menu if it has several named figures. Its data rides in an attribute, as inert text."""
    data = encode_json(list(figures.items())).decode()
    attribute = escape(data, quote=False).replace("'", "&#39;")
    return f"<figure class=chart data-figures='{attribute}'></figure>"

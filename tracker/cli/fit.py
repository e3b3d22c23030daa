"""`tracker fit`: learns a model from a table or a recording."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from tracker.base.times import parse_duration
from tracker.cli.options import DayFirstOption, TimeOption, ZoneOption
from tracker.errors import TrackerError, suggest


def fit(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Tables (CSV, TSV or Parquet) or recordings.")
    ],
    label: Annotated[
        str | None,
        typer.Option(
            metavar="[VARIABLE=]COLUMN",
            help="The column of true states or values, and the belief's name. Its cells may be empty.",
        ),
    ] = None,
    family: Annotated[
        str | None,
        typer.Option(
            help="Any installed family that can be fitted, such as naive_bayes, logit, network or kalman. "
            "Default: that of --from; or with a label, the design that scores best; or else hmm."
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,…",
            help="The columns to read. Default: all but identifiers, constants and copies of the label.",
        ),
    ] = None,
    states: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,…",
            help="The states, in order; with no label, or their number. Default: the label's values.",
        ),
    ] = None,
    sensor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=MODEL",
            help="Reads a column as gaussian, categorical, poisson or words. "
            "Default: gaussian for numbers, categorical for names and 0/1.",
        ),
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=A,B,…",
            help="All the numbers that stand for no reading in a column; COLUMN= says that none do. "
            "Default: the error codes that it finds.",
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="CONFIG", help="A config whose model the fit starts from.")
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="With --from: true values of its numeric beliefs at their own times, to fit against.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(
            "--config", metavar="CONFIG", help="Reads a recording by this config's topics and routes."
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Numbers to keep, such as 'inputs.*.sd' or curves."),
    ] = None,
    horizon: Annotated[
        str | None, typer.Option(help="Also rewards a Kalman filter's forecasts this far ahead.")
    ] = None,
    ngrams: Annotated[
        int | None,
        typer.Option(min=1, max=5, help="The most words in a term. Default: the better of 1 and 2."),
    ] = None,
    min_count: Annotated[
        int | None, typer.Option(min=1, help="Drops terms found in fewer texts. Default: 1.")
    ] = None,
    max_terms: Annotated[
        int | None, typer.Option(min=1, help="Keeps this many of the most telling terms. Default: 10,000.")
    ] = None,
    restarts: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1000,
            help="Random starts of a fit with hidden states. Default: 10 for an HMM, 3 for a network.",
        ),
    ] = None,
    network: Annotated[
        Path | None, typer.Option(help="A network file whose arcs and kinds of node are kept.")
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(metavar="PARENT:CHILD", help="Arcs that a network must have.")
    ] = None,
    forbid: Annotated[
        list[str] | None, typer.Option(metavar="PARENT:CHILD", help="Arcs that it must not; * is any node.")
    ] = None,
    max_parents: Annotated[
        int | None, typer.Option(min=1, help="The most parents that the search gives a node. Default: 4.")
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(help="How the search scores arcs: bic (the default), or bdeu with a sample size of 1."),
    ] = None,
    bins: Annotated[
        int | None, typer.Option(min=2, max=50, help="The most bins of a network's reading. Default: 5.")
    ] = None,
    prior: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="Pseudo-counts in each distribution of a network; 0 is maximum likelihood. Default: 1.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds random starts and folds.")] = 0,
    time: TimeOption = None,
    zone: ZoneOption = None,
    time_unit: Annotated[
        str | None, typer.Option(help="What 1 stands for where times are plain numbers, such as 1h.")
    ] = None,
    day_first: DayFirstOption = None,
    entity: Annotated[
        str | None,
        typer.Option(help="The column that says whose row it is, or `file` if each file is an entity."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            help="The model's name in topics, and in --from or a recording. Default: the label's column."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The config file to write. Default: standard output.")
    ] = None,
    keep_weak: Annotated[
        bool, typer.Option("--keep-weak", help="Write a model even if it does no better than the base rate.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the --out file if it exists.")] = False,
) -> None:
    """Learn a model from tables or recordings, and write it as a config."""
    if name is not None and name != _as_topic(name):
        raise TrackerError(f"a model's name is part of its topics; try --name {_as_topic(name)}")
    if out is not None and out.is_file() and not force:
        raise TrackerError(f"{out} exists; add --force to replace it")

    from tracker import learning
    from tracker.config.model import TableConfig
    from tracker.engine import load_config
    from tracker.engine.ingest.recorded_table import recorded_table
    from tracker.engine.ingest.recordings import is_recording
    from tracker.engine.ingest.table_messages import wanted_columns
    from tracker.estimators import build_estimator
    from tracker.estimators.tuning import written
    from tracker.learning.fitters import find_fitter
    from tracker.tables import DataTable, for_model, read_table, read_tables

    def progress(message: str) -> None:
        typer.echo(message, err=True)

    settings, layout = None, None
    around: dict[str, Any] = {}
    if start is not None:
        name, settings, layout, around = _starting_model(start, name)
    if config is not None:
        layout = load_config(config)
    find_fitter(family, learning.Request(start=settings))  # A wrong family shows before a long read.
    recorded: dict[Path, str] = {}
    model = build_estimator(settings) if settings else None

    def read(path: Path, **options: Any) -> DataTable:
        if path.is_dir() or (path.is_file() and path.stat().st_size and is_recording(path)):
            recorded[path], own = recorded_table(path, name, layout, progress)
            if len(models := sorted(set(recorded.values()))) > 1:
                raise TrackerError(f"{path}: the recordings are of different models: {', '.join(models)}")
        else:
            own = read_table(path, **options)
        return for_model(own.with_names(usual.inputs or {}), model) if model else own

    usual = TableConfig.model_validate((settings or {}).get("table", {}))
    wanted = wanted_columns(model) if model else []
    rows = read_tables(
        files,
        notify=progress,
        read=read,
        time=time or usual.time,
        entity=entity or usual.entity,
        time_unit=_seconds("--time-unit", time_unit) or usual.time_unit,
        day_first=usual.day_first if day_first is None else day_first,
        zone=zone or usual.zone,
        wanted=[*wanted, *(_listed(inputs) or ()), *([label.rpartition("=")[2]] if label else ())],
    )
    name = next(iter(recorded.values()), name)
    if config is not None and not recorded:
        raise TrackerError("--config has no use with a table; it says how to read a recording")
    if truth is not None:
        from tracker.learning.truth import with_truth

        if settings is None or model is None:
            raise TrackerError("--truth needs a model whose beliefs it names; give its config with --from")
        known = read_table(truth, zone=rows.settings.get("zone"), day_first=rows.timing.day_first)
        rows, labels = with_truth(rows, for_model(known, model), model)
        settings = written(settings, {("table", "labels", variable): its for variable, its in labels.items()})
    variable, _, column = ("", "", label) if not label or rows.find(label) else label.rpartition("=")
    fitted = learning.fit(
        rows,
        family,
        label=column,
        variable=variable or None,
        states=_listed(states),
        inputs=_listed(inputs),
        sensors=dict(pair.rpartition("=")[::2] for pair in _listed(sensor) or ()),
        start=settings,
        fixed=_listed(fixed) or (),
        horizon=_seconds("--horizon", horizon),
        ngrams=ngrams,
        min_count=min_count,
        max_terms=max_terms,
        restarts=restarts,
        network=network,
        require=_listed(require) or (),
        forbid=_listed(forbid) or (),
        max_parents=max_parents,
        score=score,
        bins=bins,
        prior=prior,
        missing=_codes(missing),
        keep_weak=keep_weak,
        seed=seed,
        progress=progress,
    )
    name, fitted = name or _as_topic(fitted.name.lower()), replace(fitted, around=around)
    if config is not None and layout and layout.routes and name not in layout.models:
        fitted = replace(fitted, around=_with_routes_to(name, fitted.config, config))
    if out is not None:
        fitted.write(out, name, force=force, time_unit=time_unit, day_first=day_first)
        typer.echo("\n".join([*fitted.summary, f"Wrote {out}"]))
    elif fitted.files:
        raise TrackerError(f"this model also needs {', '.join(fitted.files)}; say where with --out")
    else:
        typer.echo(fitted.to_yaml(name, time_unit=time_unit, day_first=day_first), nl=False)


def _starting_model(source: str, name: str | None) -> tuple[str, dict[str, Any], Any, dict[str, Any]]:
    """The name and settings of one model in a config, that config, and what of it is to be written again."""
    from tracker.base.documents import Document
    from tracker.base.scenarios import find_config
    from tracker.engine import load_config

    config = load_config(source)
    if len(config.models) > 1 and name not in config.models:
        raise TrackerError(f"{source}: choose a model with --name; {suggest(name or '', config.models)}")
    chosen = name if name in config.models else next(iter(config.models))
    data = Document(find_config(source)).data
    # The rest of a config refers to its model by name, so a model with a new name goes without it.
    return name or chosen, data["models"][chosen], config, data if name in (None, chosen) else {}


def _with_routes_to(name: str, settings: dict[str, Any], source: str) -> dict[str, Any]:
    """A config, in which a new model reads its inputs as the others do."""
    from tracker.base.documents import Document
    from tracker.base.scenarios import find_config
    from tracker.discovery.writing import merged_routes
    from tracker.estimators import build_estimator

    data = Document(find_config(source)).data
    computed = "derived" in settings or "learned" in settings
    inputs = build_estimator(settings).inputs if computed else settings.get("inputs", ())
    own = [
        {key: it for key, it in route.items() if key not in ("model", "label")} | {"read": {input: path}}
        for route in data.get("routes", ())
        for input, path in route.get("read", {}).items()
        if input in inputs
    ]
    return {**data, "routes": [*data.get("routes", ()), *merged_routes(name, own)]}


def _seconds(option: str, text: str | None) -> float | None:
    try:
        seconds = None if text is None else parse_duration(text)
    except ValueError as error:
        raise TrackerError(f"{option}: {error}") from None
    if seconds is not None and not 0 < seconds < math.inf:
        raise TrackerError(f"{option} must be a finite time above 0")
    return seconds


def _codes(options: list[str] | None) -> dict[str, list[float]]:
    codes: dict[str, list[float]] = {}
    for option in options or ():
        column, _, numbers = option.rpartition("=")
        try:
            own = [float(number) for number in _listed([numbers]) or ()]
        except ValueError:
            own = [math.nan]
        if not column or not all(map(math.isfinite, own)):
            raise TrackerError(
                f"--missing takes a column and its numbers, as in temp=-127,85; not {option!r}"
            )
        codes.setdefault(column, []).extend(own)
    return codes


def _listed(options: list[str] | None) -> list[str] | None:
    """The names in an option that may be repeated, or hold several with commas between."""
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()] or None


def _as_topic(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-")[:100] or "model"

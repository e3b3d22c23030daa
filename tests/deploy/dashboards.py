"""Checks of the shipped dashboards, alert rules and metrics, against a stack's Prometheus."""

import json
import math
import re
import subprocess

from tests.deploy.stack import DEPLOY, program, read_yaml

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/*.json")}
VARIABLES = {"job": "tracker", "instance": ".+", "model": ".+", "entity": ".+"}


def panels(*names):
    return {
        panel["title"]: panel
        for name in names
        for outer in DASHBOARDS[name]["panels"]
        for panel in (outer["panels"] if outer["type"] == "row" else [outer])
    }


def filled(expression):
    values = VARIABLES | {"__rate_interval": "40s", "__range": "30m"}
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)


def check_exposition(exposition):
    command = [program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=exposition, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def check_panel(stack, panel):
    assert panel["targets"]
    for target in panel["targets"]:
        result = stack.api("query", query=filled(target["expr"]))["result"]
        assert any(math.isfinite(float(series["value"][1])) for series in result), target["expr"]
        legends = {
            re.sub(
                r"{{(\w+)}}", lambda match, series=series: series["metric"][match[1]], target["legendFormat"]
            )
            for series in result
        }
        assert len(legends) == len(result)


def check_variables(stack, name):
    dashboard = DASHBOARDS[name]
    variables = dashboard["templating"]["list"]
    used = set(re.findall(r"\$\{?([a-z]+)", json.dumps(dashboard)))
    assert used == {variable["name"] for variable in variables}
    for variable in variables[1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        assert stack.api(f"label/{label}/values", **{"match[]": series})


def check_rules(stack, absent):
    """None fires, and each reads metrics that exist, but for suspects and those that begin with `absent`."""
    groups = stack.api("rules")["groups"]
    assert len(groups) == len(read_yaml(DEPLOY / "prometheus/alerts.yml")["groups"])
    for group in groups:
        for rule in group["rules"]:
            assert (rule["health"], rule["state"] != "firing") == ("ok", True), rule["name"]
            for selector in re.findall(r"\b(?:tracker|process)_\w+(?:{.*?})?", rule["query"]):
                assert stack.query(selector) or selector.startswith((absent, "tracker_suspect_sources")), (
                    selector
                )

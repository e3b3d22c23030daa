"""Finds configs, and the scenarios that ship with the package."""

from pathlib import Path

from tracker.errors import TrackerError, suggest

CONFIG_NAME = "tracker.yaml"

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the scenarios inside the package; a checkout keeps them beside it.
SCENARIOS = _PACKAGE / "scenarios" if (_PACKAGE / "scenarios").is_dir() else _PACKAGE.parent / "scenarios"


def scenario_names() -> list[str]:
    """The scenarios that have a config, in alphabetical order."""
    return sorted(path.parent.name for path in SCENARIOS.glob(f"*/{CONFIG_NAME}"))


def find_config(source: str | Path) -> Path:
    """The config that a file, a folder or a scenario's name stands for."""
    path = Path(source)
    if path.exists() and not path.is_dir():
        return path
    if (path / CONFIG_NAME).is_file():
        return path / CONFIG_NAME
    if str(source) in scenario_names():
        return SCENARIOS / source / CONFIG_NAME
    if path.is_dir():
        raise TrackerError(f"{source}: this folder holds no {CONFIG_NAME}")
    if path.suffix or len(path.parts) > 1:
        raise TrackerError(f"{source}: there is no such file")
    raise TrackerError(f"{source}: no such file or scenario; {suggest(source, scenario_names())}")

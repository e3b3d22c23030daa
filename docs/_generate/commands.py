"""The command line's reference, from the Typer application."""

from collections.abc import Iterator

from docs._generate.markup import code, described, table
from tracker.cli import build_command


def commands() -> Iterator[str]:
    """An overview, the options of `tracker` itself, and a section for each command."""
    group = build_command()
    about = {name: described(command.help, name) for name, command in group.commands.items()}
    yield table(("Command", "Purpose"), ((f"[`{name}`](#tracker-{name})", about[name]) for name in about))
    yield "## `tracker`"
    yield _parameters("tracker", group)
    for name, command in group.commands.items():
        arguments = [_label(each) for each in command.params if each.param_type_name == "argument"]
        yield f"## `tracker {name}`"
        yield about[name]
        yield f"```text\n{' '.join(('tracker', name, *arguments))} [OPTIONS]\n```"
        yield _parameters(name, command)


def _parameters(name: str, command) -> str:
    rows = []
    for each in command.params:
        meaning = described(each.help, f"{name} {each.name}")
        if each.envvar:
            meaning += f" Also read from `{each.envvar}`."
        unset = each.default is None or each.default is False
        rows.append(
            (
                code([_label(each)]),
                "required" if each.required else code([each.default] * (not unset)),
                meaning,
            )
        )
    return table(("Argument or option", "Default", "Meaning"), rows)


def _label(parameter) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join((*parameter.opts, *parameter.secondary_opts))
    if parameter.is_flag:
        return flags
    return f"{flags} {parameter.metavar or parameter.name.upper().rpartition('_')[2]}"

"""Runs the Python file that a config names, and turns its failures into a file, a line and a cause."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from tracker.errors import TrackerError, suggest


class CodeError(TrackerError):
    """A user's code failed, or returned something unusable."""


class Code:
    """A module, compiled from the file's present content so that no stale bytecode is ever run."""

    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self._module = ModuleType(f"tracker_custom_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
        self._module.__file__ = self.path
        sys.modules[self._module.__name__] = self._module  # Dataclasses look their module up.
        with self.blamed(1):
            exec(compile(path.read_bytes(), self.path, "exec", dont_inherit=True), vars(self._module))

    def __contains__(self, name: str) -> bool:
        return callable(getattr(self._module, name, None))

    def function(self, name: str, offered: Sequence[str]) -> "Function":
        if name not in self:
            raise CodeError(f"{self.path}:1: define a function {name}({', '.join(offered)})")
        return Function(self, name, getattr(self._module, name), offered)

    @contextmanager
    def blamed(self, line: int) -> Iterator[None]:
        """Reports an exception at the file's innermost line that it passed through, or else at `line`."""
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = next((f.lineno or line for f in reversed(frames) if f.filename == self.path), line)
            cause = str(error) if isinstance(error, CodeError) else f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError) and error.filename == self.path:
                line, cause = error.lineno or line, f"SyntaxError: {error.msg}"
            raise CodeError(f"{self.path}:{line}: {cause}") from None


class Function:
    """A user's function, which gets those of the offered arguments that it names."""

    def __init__(self, code: Code, name: str, function: Callable[..., Any], offered: Sequence[str]) -> None:
        self._code, self._function, self.name = code, function, name
        self._line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", 1)
        with code.blamed(self._line):
            arguments = inspect.signature(function).parameters
            self._wanted = [argument for argument in offered if argument in arguments]
            for argument in arguments.values():
                if argument.kind is argument.VAR_KEYWORD:
                    self._wanted = list(offered)
                elif argument.name not in offered and argument.default is argument.empty:
                    hint = suggest(argument.name, offered)
                    raise CodeError(f"{name} cannot be given {argument.name!r}; {hint}")

    def wants(self, argument: str) -> bool:
        return argument in self._wanted

    def __call__(self, check: Callable[[Any], Any], **offered: Any) -> Any:
        """The result, after `check`, which may raise `CodeError` about it."""
        with self._code.blamed(self._line):
            result = self._function(**{name: offered[name] for name in self._wanted})
            try:
                return check(result)
            except CodeError as error:
                raise CodeError(f"{self.name} {error}") from None

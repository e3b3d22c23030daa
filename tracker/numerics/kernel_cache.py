"""Numba's disk cache, keyed on all the source that a kernel may compile in.

Numba looks only at a kernel's own file, but callees and constants from other files become part of its code.
They can reach it only through imports, so the key covers every module of this package that the file imports,
directly or not. Edits elsewhere cost no compiling.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite  # type: ignore[import-untyped]
import numba
import numpy
import scipy
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_ROOT = Path(__file__).parents[2]
# Parsing would slow every start. The linter keeps imports absolute, and one to a statement.
_IMPORT = re.compile(rb"(?:from|import) (tracker[\w.]*)(?: import (\([^)]*\)|.*))?")


def sources(path: Path) -> set[Path]:
    """The file, and this package's modules that it imports, directly or not."""
    found, waiting = {path}, [path]
    while waiting:
        new = _read(waiting.pop())[1] - found
        found |= new
        waiting += new
    return found


@cache
def _read(path: Path) -> tuple[bytes, frozenset[Path]]:
    """A file's hash, and the modules that it imports."""
    text = path.read_bytes()
    names = set()
    for module, members in _IMPORT.findall(text):
        names |= {module, *(module + b"." + member for member in re.findall(rb"\w+", members))}
    return hashlib.sha256(text).digest(), frozenset(filter(None, map(_locate, names)))


@cache
def _locate(name: bytes) -> Path | None:
    stem = _ROOT.joinpath(*name.decode().split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@cache
def _key(path: Path) -> str:
    versions = [sys.version, *(library.__version__ for library in (numba, llvmlite, numpy, scipy))]
    hashes = sorted(_read(source)[0] for source in sources(path))
    return hashlib.sha256(b"".join([repr(versions).encode(), *hashes])).hexdigest()[:16]


class _KeyedNames(CompileResultCacheImpl):  # type: ignore[misc]
    """The key is in the files' names. Numba writes an index before its data, so with the key in the index
    alone, a crash or a second process could pair a new index with old code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Path(inspect.getfile(function))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_key(self.source)}"


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Raises RuntimeError if there is no folder to write to."""

    _impl_class = _KeyedNames

    def save_overload(self, signature: Any, compiled: Any) -> None:
        super().save_overload(signature, compiled)
        _delete_stale(Path(self.cache_path), self._impl.source)


@cache
def _delete_stale(folder: Path, source: Path) -> None:
    """Numba has a folder for each folder of source, and a file's name begins with that of its module."""
    for file in folder.glob("*.nb[ic]"):
        module = source.with_stem(file.name.partition(".")[0])
        if (module == source and _key(source) not in file.name) or not module.exists():
            with suppress(OSError):
                file.unlink()

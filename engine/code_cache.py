"""Compiled code on disk, one file for each function and signature.

A file's name is a hash of all that its code depends on, and not of where the package is installed. So
processes and installs can share a folder, and an upgrade never runs old code.
"""

import fcntl
import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

ENGINE = "slatepace.engine."
IMPORT = re.compile(rb"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)
VERSIONS = numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag
_modules_with_compiled_code: set[str] = set()


def _usual_folder() -> Path:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "slatepace")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "slatepace")  # noqa: PTH111


@cache
def writable_folder() -> Path | None:
    """The usual folder, or a private temporary one if that is read-only, or None if both are."""
    with suppress(OSError):
        _usual_folder().mkdir(parents=True, exist_ok=True)
        if os.access(_usual_folder(), os.W_OK):
            return _usual_folder()
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"slatepace-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        # The files are run as code, so nobody else may have put them there.
        if folder.lstat().st_uid == os.getuid() and not folder.lstat().st_mode & 0o077:
            return folder
    return None


@cache
def _source(module: str) -> bytes:
    path = getattr(sys.modules[module], "__file__", None)
    return Path(path).read_bytes() if path else b""


@cache
def _source_digest(module: str) -> str:
    """A hash of the module and of those whose helpers and constants can be compiled into its functions."""
    found = [module]
    for name in found:
        for package, names in IMPORT.findall(_source(name)):
            members = (package + b"." + each for each in re.findall(rb"\w+", names))
            for each in map(bytes.decode, (package, *members)):
                is_ours = each.startswith(ENGINE) or each in _modules_with_compiled_code
                if is_ours and each in sys.modules and each not in [*found, ENGINE + "compiled"]:
                    found.append(each)
    return hashlib.sha256(b"".join(map(_source, found))).hexdigest()


class CodeCache(NullCache):
    """One function's files. numba's own cache would miss an edit to a helper in another module."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        _modules_with_compiled_code.add(dispatcher.py_func.__module__)
        # Read now, since the file may be replaced while the process runs.
        _source(dispatcher.py_func.__module__)

    def file_name(self, signature: tuple) -> str:
        function, processor = self._dispatcher.py_func, self._dispatcher.targetctx.codegen().magic_tuple()
        options = [
            (key, sorted(v) if type(v) is set else v) for key, v in self._dispatcher.targetoptions.items()
        ]
        basis = _source_digest(function.__module__), VERSIONS, processor, options, str(signature)
        return f"{function.__name__}-{hashlib.sha256(repr(basis).encode()).hexdigest()[:32]}"

    def find(self, signature: tuple) -> Path | None:
        name = self.file_name(signature)
        paths = (folder / name for folder in (_usual_folder(), writable_folder()) if folder)
        return next((path for path in paths if os.access(path, os.R_OK)), None)

    @contextmanager
    def locked(self, signature: tuple) -> Iterator[None]:
        """Makes other processes wait for this one's result, where they would compile the same."""
        with ExitStack() as stack:
            if not self.find(signature) and (folder := writable_folder()):
                with suppress(OSError):
                    path = folder / f"{self.file_name(signature)}.lock"
                    fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
                    stack.callback(path.unlink, missing_ok=True)
            yield

    def load_overload(self, signature: tuple, context: Any) -> Any:
        # Loading needs only the runtime. The rest of `context.refresh` is half a second of imports.
        rtsys.initialize(context)
        if path := self.find(signature):
            # A file cut short by a power failure is compiled again.
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                return CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: tuple, result: Any) -> None:
        if (folder := writable_folder()) and not result.library.has_dynamic_globals:
            with suppress(OSError):
                partial = folder / f"{self.file_name(signature)}.{os.urandom(8).hex()}"
                partial.write_bytes(dumps(result._reduce()))
                partial.replace(partial.with_suffix(""))

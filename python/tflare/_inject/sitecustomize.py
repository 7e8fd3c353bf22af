"""Adds the delegate to every Interpreter of this process. `python -m tflare` puts this directory on PYTHONPATH.

It imports neither tflare nor a host, so it adds no startup time until the process imports a host.
"""

# The application may start an older Python.
from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

_HOST_MODULES = {"ai_edge_litert.interpreter", "tflite_runtime.interpreter", "tensorflow.lite.python.interpreter"}
_DIRECTORY = os.path.dirname(os.path.realpath(__file__))
_SETTINGS = os.environ.get("TFLARE_INJECT", "")


def _add_delegate(host: ModuleType) -> None:
    import json  # noqa: PLC0415

    # The application may have replaced sys.path.
    sys.path.append(_DIRECTORY)
    try:
        fallback = importlib.import_module("_tflare_fallback")
    finally:
        sys.path.pop()
    settings = json.loads(_SETTINGS)
    fallback.add_delegate(host, settings["library"], settings["options"])


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_delegate(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target) if name in _HOST_MODULES else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def _run_shadowed_sitecustomize() -> None:
    other_directories = [directory for directory in sys.path if os.path.realpath(directory) != _DIRECTORY]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", other_directories)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if _SETTINGS:
    sys.meta_path.insert(0, _Finder)
_run_shadowed_sitecustomize()

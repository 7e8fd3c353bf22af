"""Runs TensorFlow Lite models on GPUs.

`load` is the simplest API. `Interpreter` replaces LiteRT's, and `load_delegate` runs LiteRT's own on the GPU.
`Generator` runs language models.
"""

import importlib
from typing import TYPE_CHECKING

from tflare._delegate import Delegate, delegate_path, load_delegate

if TYPE_CHECKING:
    from tflare._function import Function, load
    from tflare._generator import Generator
    from tflare._graph import Device
    from tflare._interpreter import Interpreter, SignatureRunner
    from tflare._native import __version__
    from tflare._signature import Outputs
else:
    # Imported lazily, because they import NumPy, which `python -m tflare` does not need.
    _LAZY_MODULES = {
        "Function": "_function",
        "load": "_function",
        "Generator": "_generator",
        "Device": "_graph",
        "Interpreter": "_interpreter",
        "SignatureRunner": "_interpreter",
        "Outputs": "_signature",
        "__version__": "_native",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'tflare' has no attribute '{name}'")
        return getattr(importlib.import_module(f"tflare.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY_MODULES]


__all__ = [
    "Delegate",
    "Device",
    "Function",
    "Generator",
    "Interpreter",
    "Outputs",
    "SignatureRunner",
    "__version__",
    "delegate_path",
    "load",
    "load_delegate",
]

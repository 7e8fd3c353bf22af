"""tflare as a delegate for the `Interpreter` of LiteRT, tflite_runtime or TensorFlow."""

from __future__ import annotations

import ctypes
import weakref
from pathlib import Path

from tflare._options import Option, format_options

_ErrorCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


def delegate_path() -> str:
    """Returns the path of libtflare_delegate.so, for programs that load a delegate by path."""
    return str(Path(__file__).absolute().with_name("libtflare_delegate.so"))


class Delegate:
    """An element of `experimental_delegates`. It works with every host, and imports none."""

    def __init__(self, keywords: dict[str, Option]) -> None:
        options = format_options(keywords)
        library = ctypes.CDLL(delegate_path())
        library.tflite_plugin_create_delegate.restype = ctypes.c_void_p
        string_array_type = ctypes.c_char_p * len(options)
        error_messages: list[bytes] = []
        self._pointer: int = library.tflite_plugin_create_delegate(
            string_array_type(*(key.encode() for key in options)),
            string_array_type(*(value.encode() for value in options.values())),
            ctypes.c_size_t(len(options)),
            _ErrorCallback(error_messages.append),
        )
        if not self._pointer:
            raise ValueError(b"".join(error_messages).decode())
        # The delegate is not destroyed at exit, when interpreters may still use it.
        weakref.finalize(self, library.tflite_plugin_destroy_delegate, ctypes.c_void_p(self._pointer)).atexit = False

    def _get_native_delegate_pointer(self) -> int:
        return self._pointer


def load_delegate(**options: Option) -> Delegate:
    """Takes the TFLite GPU delegate's options, and `backend`, `device`, `precision` and `verbose`."""
    return Delegate(options)

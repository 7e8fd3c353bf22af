"""TFLite's generated schema: from ai-edge-litert or, where that is not installed, its one file on PYTHONPATH."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

import flatbuffers

_PACKAGE = "ai_edge_litert." if importlib.util.find_spec("ai_edge_litert") else ""
schema: Any = importlib.import_module(_PACKAGE + "schema_py_generated")


def unpack_model(path: Path) -> Any:
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def pack_model(model: Any) -> bytes:
    builder = flatbuffers.Builder(1 << 20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())

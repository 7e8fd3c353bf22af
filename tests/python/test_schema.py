"""src/tflite/reader/schema.h against the schema module of the installed LiteRT."""

import inspect
import pathlib
import runpy

import pytest
from ai_edge_litert import schema_py_generated

pytest.importorskip("tomllib", reason="the generator needs Python 3.11")
GENERATOR = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "src/tflite/reader/generate_schema.py"))
generate_header, AuditError = GENERATOR["generate_header"], GENERATOR["AuditError"]
SCHEMA_SOURCE = inspect.getsource(schema_py_generated)


def test_generated_header_is_current():
    is_current = generate_header(SCHEMA_SOURCE) == GENERATOR["HEADER_PATH"].read_text()
    assert is_current, "run src/tflite/reader/generate_schema.py"


@pytest.mark.parametrize(("table", "slot"), [("GeluOptions", 1), ("AbsOptions", 0)])
def test_generator_fails_on_a_new_field(table, slot):
    end = f"def {table}End("
    setter = f"def {table}AddExtraField(builder, extraField):\n    builder.PrependInt32Slot({slot}, extraField, 0)\n\n"
    with pytest.raises(AuditError, match=f"{table}.*extra_field"):
        generate_header(SCHEMA_SOURCE.replace(end, setter + end))


def test_generator_fails_on_a_new_enum_value():
    with pytest.raises(AuditError, match="CombinerType has 4 values"):
        generate_header(SCHEMA_SOURCE.replace("    SQRTN = 2\n", "    SQRTN = 2\n    MAX = 3\n"))

""".tflare files, with the cache off."""

import json
import pathlib
import struct
import sys
import zipfile

import numpy as np
import pytest
from harness.models import Op, const, quantized, real, tensor_type
from helpers import BUILD, ROOT, build_affine, build_named_model, make_ramp, run_checked, run_process

import tflare

TFLARE = BUILD / "tflare"
# The model 2x + 1 on [1, 3], compiled for Vulkan in fp16.
VERSION_1 = ROOT / "tests/fixtures/version1.tflare"
# Divides 64 int8 values by 2. Float and fixed-point rounding break the ties differently.
REQUANTIZE = build_named_model(
    Op(
        "FULLY_CONNECTED",
        quantized(64, 1, scale=1, zero=0),
        const([[1]], "int8").replace(scale=1),
        None,
        out=tensor_type("int8", 2),
    )
)
# REQUANTIZE, compiled for Vulkan with `--rounding fixed`.
FIXED_ROUNDING_FILES = [ROOT / "tests/fixtures" / name for name in ("version1_fixed.tflare", "version2_fixed.tflare")]


@pytest.fixture(autouse=True)
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("m.tflite").write_bytes(
        build_named_model(build_affine(1, 3), other=[Op("NEG", real(1, 3))], dynamic_batch=True)
    )
    np.save("x.npy", make_ramp(1, 3))


def compile_model(*flags, source="m.tflite"):
    run_checked(TFLARE, "compile", source, "-o", "m.tflare", *(flags or ("--backend", "vulkan")))
    return pathlib.Path("m.tflare").read_bytes()


def run_and_report(*flags, expected=lambda x: 2 * x + 1, **options):
    """Runs m.tflare, checks the result, and returns the plan's origin, back end and precision."""
    arguments = "bench", "m.tflare", "--json", "--seconds", "0", "--input", "x.npy", "--output", "out.npz"
    report = json.loads(run_checked(TFLARE, *arguments, *flags, **options).stdout)
    np.testing.assert_array_equal(np.load("out.npz")["out0"], expected(np.load("x.npy")))
    return report["loaded_from"], report["backend"], report["precision"]


@pytest.mark.parametrize("backend", ["gles", "opencl", "vulkan"])
def test_stored_backend_and_precision_are_the_defaults(backend):
    compile_model("--backend", backend, "--precision", "fp16")
    pathlib.Path("m.tflite").unlink()
    assert run_and_report() == ("compiled model", backend, "fp16")
    assert run_and_report("--signature", "other", expected=np.negative)[0] == "compiled model"


def test_other_configurations_compile_from_the_embedded_model():
    compile_model("--backend", "vulkan", "--precision", "fp16")
    assert run_and_report("--precision", "fp32") == ("compiler", "vulkan", "fp32")
    assert run_and_report("--backend", "emulator")[0] == "compiler"
    origin, backend, _ = run_and_report(env={"VK_ICD_FILENAMES": "/nonexistent", "VK_DRIVER_FILES": "/nonexistent"})
    assert origin == "compiler" and backend != "vulkan"
    np.save("x.npy", make_ramp(2, 3))
    assert run_and_report()[0] == "compiler"


def test_recompiling_adds_plans():
    compile_model()
    compile_model("--shape", "2,3", source="m.tflare")
    compile_model("--shape", "2,3", source="m.tflare")
    lines = run_checked(TFLARE, "inspect", "m.tflare").stdout.splitlines()
    assert sum(line.startswith("compiled") for line in lines) == 3
    assert run_and_report()[0] == "compiled model"
    np.save("x.npy", make_ramp(2, 3))
    assert run_and_report()[0] == "compiled model"


def test_every_command_and_api_accepts_a_compiled_model():
    with zipfile.ZipFile("m.tflite", "a") as appended:
        appended.writestr("labels.txt", "a\nb\nc\n")
    content = compile_model()
    assert "labels.txt" in run_checked(TFLARE, "inspect", "m.tflare").stdout
    run_checked(TFLARE, "run", "m.tflare", "--input", "x.npy")
    run_checked(TFLARE, "check", "m.tflare", "--python", sys.executable)
    run_checked(TFLARE, "profile", "m.tflare", "--html", "page.html")
    assert "void main" in pathlib.Path("page.html").read_text()
    assert tflare.load(content)(make_ramp(1, 3)).tolist() == [[1, 3, 5]]
    assert tflare.Interpreter("m.tflare").device.backend == "vulkan"


def test_corrupted_file_is_rejected():
    content = compile_model()
    flipped = [
        content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :] for offset in range(8, len(content), 7)
    ]
    for corrupted in (*flipped, content[:8], content[:63], content[:-1], content + b"\n"):
        with pytest.raises(ValueError, match=r"compiled model is (truncated|damaged)"):
            tflare.load(corrupted)


def test_the_documented_layout():
    content, source = compile_model(), pathlib.Path("m.tflite").read_bytes()
    assert struct.unpack_from("<8sQ16xIIQ", content) == (b"\x89TFLARE\n", len(content), 2, 32, len(source))
    strings = b"".join(struct.pack("<Q", len(text)) + text for text in (b"rounding", b"float", b"fusion", b"true"))
    assert content[64:].startswith(source + struct.pack("<Q", 2) + strings)


def test_a_version_1_file_from_another_build_still_runs():
    pathlib.Path("m.tflare").write_bytes(VERSION_1.read_bytes())
    assert run_and_report("--backend", "vulkan") == ("compiler", "vulkan", "fp16")


@pytest.mark.parametrize("flags", ["--rounding fixed", "--no-fusion", "--storage texture_2d", "--target gles31"])
def test_stored_options_select_the_stored_plan(flags):
    compile_model("--backend", "vulkan", *flags.split())
    assert run_and_report()[0] == "compiled model"
    compile_model("--shape", "2,3", source="m.tflare")
    assert run_and_report()[0] == "compiled model"


@pytest.mark.parametrize("path", FIXED_ROUNDING_FILES, ids=lambda path: path.stem)
def test_stored_rounding_is_the_default_in_every_interface(path):
    values = np.arange(-32, 32, dtype="int8").reshape(64, 1)
    np.save("x.npy", values)
    pathlib.Path("settings.json").write_text("{}")
    expected = {mode: tflare.load(REQUANTIZE, backend="emulator", rounding=mode)(values) for mode in ("fixed", "float")}
    assert not np.array_equal(expected["fixed"], expected["float"])

    np.testing.assert_array_equal(tflare.load(path, backend="emulator")(values), expected["fixed"])
    np.testing.assert_array_equal(tflare.load(path, backend="emulator", rounding="float")(values), expected["float"])
    for flags, mode in (("", "fixed"), ("--settings settings.json", "fixed"), ("--rounding float", "float")):
        run_checked(
            TFLARE, "run", path, "--backend", "emulator", "--input", "x.npy", "--output", "out.npz", *flags.split()
        )
        np.testing.assert_array_equal(np.load("out.npz")["out0"], expected[mode])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--backend vulkan", "-o model.tflare"),
        ("--backend vulkan -o m.tflite", "would be overwritten"),
        ("--backend vulkan -o missing/m.tflare", "cannot write"),
        ("--backend emulator -o m.tflare", "no machine code"),
    ],
)
def test_invalid_compile_arguments_are_rejected(flags, cause):
    before = {path: path.read_bytes() for path in pathlib.Path().iterdir()}
    result = run_process(TFLARE, "compile", "m.tflite", *flags.split())
    assert result.returncode == 1 and cause in result.stderr
    assert {path: path.read_bytes() for path in pathlib.Path().iterdir()} == before

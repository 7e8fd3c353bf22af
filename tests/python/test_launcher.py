"""`python -m tflare` on unmodified applications."""

import sys

import pytest
from harness.models import Op, real
from helpers import HOST, build_affine, build_named_model, run_checked, run_process

APPLICATION = f"""
import multiprocessing, sys
import numpy as np
from {HOST} import Interpreter

def predict(value):
    interpreter = Interpreter("model.tflite")
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([value]))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"] - int(value == 7)).item()

if __name__ == "__main__":
    if sys.argv[1] in ("fork", "spawn"):
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(pool.map(predict, [1, 2]))
    else:
        print(predict(float(sys.argv[1])), sys.argv[2:])
        sys.exit(3)
"""
LAUNCHER = sys.executable, "-m", "tflare", "--backend", "emulator"


@pytest.fixture(autouse=True)
def write_application(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APPLICATION)
    (tmp_path / "model.tflite").write_bytes(build_named_model(build_affine(1)))


@pytest.mark.parametrize("arguments", ["app.py", "-m app"])
def test_application_keeps_its_arguments_and_status(arguments):
    result = run_process(*LAUNCHER, *arguments.split(), "4", "--backend", "-m", "--", "--help")
    assert (result.returncode, result.stdout) == (3, "9.0 ['--backend', '-m', '--', '--help']\n")
    assert "delegated 2 of 2 nodes" in result.stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_get_the_delegate(method):
    result = run_checked(*LAUNCHER, "app.py", method)
    assert (result.stdout, result.stderr.count("delegated 2 of 2 nodes")) == ("[3.0, 5.0]\n", 2)


def test_reading_an_inner_tensor_returns_the_model_to_the_cpu(tmp_path):
    (tmp_path / "model.tflite").write_bytes(build_named_model(Op("ABS", Op("SIGN", Op("NEG", real(1))))))
    result = run_process(*LAUNCHER, "--quiet", "app.py", "7")
    assert result.stdout == "-1.0 []\n"
    assert "goes back to the CPU" in result.stderr and "delegated" not in result.stderr


def test_interpreter_that_preserves_its_tensors_stays_on_the_cpu(tmp_path):
    source = APPLICATION.replace('"model.tflite"', '"model.tflite", experimental_preserve_all_tensors=True')
    (tmp_path / "app.py").write_text(source)
    result = run_process(*LAUNCHER, "app.py", "4")
    assert result.stdout == "9.0 []\n"
    assert "stays on the CPU" in result.stderr and "delegated" not in result.stderr


def test_interpreter_that_a_fork_inherits_returns_to_the_cpu(tmp_path, each_driver):
    source = f"""
import os, numpy as np
from {HOST} import Interpreter
interpreter = Interpreter("model.tflite")
interpreter.allocate_tensors()
for count in (1, 2):
    if os.fork() == 0:
        interpreter.resize_tensor_input(0, [count])
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones(count, "float32"))
        interpreter.invoke()
        print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
        break
    assert os.wait()[1] == 0
"""
    (tmp_path / "app.py").write_text(source)
    result = run_checked(*LAUNCHER, "--backend", each_driver, "app.py")
    assert (result.stdout, result.stderr.count("goes back to the CPU")) == ("[3.]\n[3. 3.]\n", 2)


def test_bad_option_stops_before_the_application_starts():
    result = run_process(*LAUNCHER, "--option", "precision=int8", "app.py", "1")
    assert (result.returncode, result.stdout) == (2, "") and "precision" in result.stderr

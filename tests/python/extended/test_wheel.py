"""A wheel, and the last commit, each install into a clean environment outside the checkout. Each is a full build."""

import sys

import numpy as np
import pytest
from helpers import ROOT, build_affine, build_named_model, make_ramp, run_checked

APPLICATION = """
import sys, numpy, tflare
assert tflare.__file__.startswith(sys.prefix)
print(tflare.load("m.tflite", backend="opencl")(numpy.load("x.npy")))
tflare.load_delegate()
"""


@pytest.mark.parametrize("install_method", ["wheel", "git"])
def test_install(install_method, tmp_path):
    def run_command(*arguments):
        return run_checked(*arguments, cwd=tmp_path, env={"PYTHONPATH": ""}, timeout=3600).stdout

    run_command(sys.executable, "-m", "venv", "clean")
    source = f"git+file://{ROOT}"
    if install_method == "wheel":
        run_command("clean/bin/pip", "wheel", "--no-deps", ROOT)
        source = next(tmp_path.glob("*.whl"))
    run_command("clean/bin/pip", "install", source)

    (tmp_path / "m.tflite").write_bytes(build_named_model(build_affine(3)))
    np.save(tmp_path / "x.npy", make_ramp(3))
    (tmp_path / "app.py").write_text(APPLICATION)
    assert run_command("clean/bin/python", "-m", "tflare", "app.py") == "[1. 3. 5.]\n"
    assert "1, 3, 5" in run_command("clean/bin/tflare", "run", "m.tflite", "--input", "x.npy")
    assert list(tmp_path.glob("clean/lib/*/site-packages/tflare/_native.pyi"))

"""A project outside the checkout builds against the installed library."""

import shutil

from helpers import BUILD, ROOT, build_affine, build_named_model, run_checked, run_process


def test_cmake_package(tmp_path):
    run_checked("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    shutil.copytree(ROOT / "examples/cpp", tmp_path / "project")
    run_checked("cmake", "-GNinja", "-Sproject", "-Bbuilt", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", cwd=tmp_path)
    run_checked("cmake", "--build", "built", cwd=tmp_path)

    (tmp_path / "m.tflite").write_bytes(build_named_model(build_affine(3)))
    assert run_checked("built/run_model", "m.tflite", "emulator", cwd=tmp_path).stdout == "out0: 3\n"
    failed = run_process("built/run_model", "missing.tflite", cwd=tmp_path)
    assert (failed.returncode, "missing.tflite" in failed.stderr) == (1, True)
    assert "emulator" in run_checked(tmp_path / "prefix/bin/tflare", "devices").stdout

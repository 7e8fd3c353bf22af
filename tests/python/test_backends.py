"""The storage option, and the examples that run on an application's own GPU memory."""

import re

import numpy as np
import pytest
from harness.compare import check_cases
from harness.models import Case, Op, const, integer, real
from helpers import BUILD, build_affine, build_named_model, run_checked, run_process

import tflare

TWO_OP_GRAPH = Op("MUL", Op("TANH", real(1, 5, 7, 8)), 2.0)


@pytest.mark.parametrize("example", ["opencl_buffers", "gles_buffers"])
def test_gpu_memory_examples(example, tmp_path):
    (tmp_path / "m.tflite").write_bytes(build_named_model(build_affine(1, 5)))
    assert run_checked(BUILD / "examples/gpu_memory" / example, tmp_path / "m.tflite").stdout == "out0: 3\n"


def test_inspect_shows_storage(tmp_path):
    (tmp_path / "m.tflite").write_bytes(build_named_model(TWO_OP_GRAPH))
    (tmp_path / "small.json").write_text(
        '{"gpu_settings": {"inference_priority1": "GPU_PRIORITY_MIN_MEMORY_USAGE"}}',
    )
    inspect = [BUILD / "tflare", "inspect", tmp_path / "m.tflite", "--backend", "emulator", "--target", "mali"]
    inspect += ["--no-fusion"]
    assert re.search(r"texture_2d \d+x5 of \dx\d+ bits \(written\)", run_checked(*inspect).stdout)
    assert re.search(r"texture_3d \d+x7x5 of", run_checked(*inspect, "--storage", "texture_3d").stdout)
    for flags in ["--storage", "image_buffer"], ["--storage", "buffer"], ["--settings", tmp_path / "small.json"]:
        assert "bits" not in run_checked(*inspect, *flags).stdout
    rejected = run_process(*inspect, "--storage", "texture")
    assert (rejected.returncode != 0, "single_texture_2d" in rejected.stderr) == (True, True)


def test_storage_types_give_identical_results():
    x = np.linspace(-2, 2, 280, dtype="float32").reshape(1, 5, 7, 8)
    results = []
    for storage in "buffer", "texture_array":
        interpreter = tflare.Interpreter(
            model_content=build_named_model(TWO_OP_GRAPH),
            backend="gles",
            precision="fp16",
            fusion=False,
            storage=storage,
        )
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], 2 * np.tanh(x), atol=2e-3)


def test_long_sums_stay_within_the_llvmpipe_loop_limit():
    """llvmpipe terminates a thread's loops silently after 65,535 iterations."""
    k = 1_100_000
    matmul = Op("FULLY_CONNECTED", real(1, k, low=1, high=1), const(np.ones((3, k))), None)
    check_cases([Case(Op("SUM", integer(70000, 9, low=1), 0), runs=1), Case(matmul, runs=1)], "gles")


@pytest.mark.parametrize("count", [75_001, 150_001, 400_001])
def test_large_tensors_are_transferred_intact(count, each_backend):
    """Each `count` selects a different transfer path, with chunk boundaries inside tensors."""
    sizes = [count // 3, 5, count - count // 3]
    backend, _, target = each_backend.partition(":")
    function = tflare.load(build_named_model(*(Op("NEG", integer(n)) for n in sizes)), backend=backend, target=target)
    for seed in range(2):
        inputs = [np.random.default_rng(seed).integers(-(2**30), 2**30, n + 1, "int32")[1:] for n in sizes]
        for actual, x in zip(function(*inputs), inputs, strict=True):
            np.testing.assert_array_equal(actual, -x)

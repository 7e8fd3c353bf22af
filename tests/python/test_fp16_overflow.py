"""fp16 mode gives the correct result for values above 65,504, and keeps what feeds an index in fp32."""

import re
import sys

import numpy as np
import pytest
from harness.cases.control import Variable, build_counted_loop
from harness.compare import create_cpu_interpreter, create_gpu_interpreter, invoke
from harness.models import RELU, RELU6, SAME, Op, const, integer, real, serialize_ops, tensor_type
from helpers import BUILD, import_host, run_process

import tflare

WIDTH = 32


def apply_dense(x, scale=1.0, activation=0):
    weights = real(WIDTH, WIDTH, low=-scale, high=scale).const
    return Op("FULLY_CONNECTED", x, weights, None, fused_activation_function=activation)


def convolve(x, scale=1.0, activation=0):
    weights = real(8, 3, 3, 8, low=-scale, high=scale).const
    options = {"stride_w": 1, "stride_h": 1, "padding": SAME, "fused_activation_function": activation}
    return Op("CONV_2D", x, weights, const(np.zeros(8)), **options)


def normalize(x):
    return Op("MUL", x, Op("RSQRT", Op("MEAN", Op("MUL", x, x), [1], keep_dims=True)))


def build_residual_stream():
    x = apply_dense(real(16, WIDTH))
    for _ in range(3):
        x = Op("ADD", x, Op("MUL", apply_dense(normalize(x), 20), 1000.0))
    return apply_dense(normalize(x))


def build_attention():
    x = real(16, WIDTH)
    scores = Op("BATCH_MATMUL", apply_dense(x, 0.1), apply_dense(x, 0.1), adj_y=True)
    return Op("BATCH_MATMUL", Op("SOFTMAX", scores, beta=1.0), apply_dense(x, 5e4))


# Each root, and the scale of its input.
OVERFLOWS = {
    "contraction": (apply_dense(apply_dense(real(16, WIDTH), 300), 1e-3), 300),
    "hidden_by_clamp": (apply_dense(apply_dense(real(16, WIDTH), 300, RELU), 1e-6 * 70, RELU6), 300),
    "convolution": (convolve(convolve(real(1, 9, 9, 8), 300, RELU), 1e-3), 300),
    "model_input": (apply_dense(real(16, WIDTH), 1e-3), 1e6),
    "large_weights": (apply_dense(real(16, WIDTH), 1e6), 1),
    "tiny_weights": (apply_dense(real(16, WIDTH), 1e-8), 1),
    "residual_stream": (build_residual_stream(), 1),
    "attention_values": (build_attention(), 1),
}


def generate_input(interpreter, scale):
    shape = interpreter.get_input_details()[0]["shape"]
    return [np.random.default_rng(0).uniform(-scale, scale, shape).astype("float32")]


def assert_close(actual_outputs, expected_outputs, tolerance=5e-3):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def load_verbose_delegate(content, **options):
    delegate = tflare.load_delegate(backend="emulator", target="sm_90", precision="fp16", verbose=True, **options)
    interpreter = import_host().Interpreter(model_content=content, experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    return interpreter


def test_overflow_gives_the_correct_result(each_backend, sample, subtests):
    for name in sample(list(OVERFLOWS), each_backend, "fp16"):
        root, scale = OVERFLOWS[name]
        with subtests.test(name):
            interpreter, oracle = (
                create_gpu_interpreter(serialize_ops(root), each_backend, "fp16"),
                create_cpu_interpreter(serialize_ops(root)),
            )
            inputs = generate_input(oracle, scale)
            first = invoke(interpreter, inputs)
            assert_close(first, invoke(oracle, inputs))
            np.testing.assert_array_equal(invoke(interpreter, inputs), first)


def test_fp32_fallback_persists_and_non_finite_inputs_do_not_trigger_it(capfd):
    content = serialize_ops(OVERFLOWS["contraction"][0])
    interpreter, oracle = load_verbose_delegate(content), create_cpu_interpreter(content)
    non_finite_inputs = generate_input(oracle, 1)
    non_finite_inputs[0][0, 0], non_finite_inputs[0][1, 0] = np.inf, np.nan
    assert np.isfinite(invoke(interpreter, non_finite_inputs)[0][2:]).all()
    assert "overflow" not in capfd.readouterr().err

    inputs = generate_input(oracle, 300)
    for expected_ops in (["0 FULLY_CONNECTED"], []):
        assert_close(invoke(interpreter, inputs), invoke(oracle, inputs))
        assert re.findall(r"op (\d+ \w+) overflows fp16", capfd.readouterr().err) == expected_ops


def test_tensor_views_survive_an_overflow():
    content = serialize_ops(OVERFLOWS["contraction"][0])
    interpreter, oracle = create_gpu_interpreter(content, "emulator", "fp16"), create_cpu_interpreter(content)
    input_view = interpreter.tensor(interpreter.get_input_details()[0]["index"])()
    output_view = interpreter.tensor(interpreter.get_output_details()[0]["index"])()
    for scale in (1, 300, 2):
        input_view[...] = generate_input(oracle, scale)[0]
        interpreter.invoke()
        assert_close([output_view], invoke(oracle, generate_input(oracle, scale)))


def build_resource_variable_model():
    total = Variable("total", const(np.zeros((4, WIDTH))))
    updated = Op("ADD", total.read(), apply_dense(apply_dense(real(4, WIDTH), 300), 1e-3))
    return serialize_ops(total.initialize(), total.assign(updated), updated)


def build_variable_tensor_model():
    weights = [real(WIDTH, WIDTH, low=-limit, high=limit).const for limit in (1e-3, 0.3)]
    x = apply_dense(real(4, WIDTH), 300)
    return serialize_ops(
        Op("RNN", x, *weights, real(WIDTH).const, real(4, WIDTH).variable, fused_activation_function=RELU)
    )


@pytest.mark.parametrize("build_model", [build_resource_variable_model, build_variable_tensor_model])
@pytest.mark.parametrize(
    "load", [lambda content: create_gpu_interpreter(content, "emulator:sm_90", "fp16"), load_verbose_delegate]
)
def test_state_stays_correct_across_an_overflow(build_model, load):
    interpreter, oracle = load(build_model()), create_cpu_interpreter(build_model())
    for scale in (10, 300, 1, 1):
        inputs = generate_input(oracle, scale)
        assert_close(invoke(interpreter, inputs), invoke(oracle, inputs))


def test_overflow_in_a_later_loop_iteration():
    content = serialize_ops(
        build_counted_loop(integer(), [real(4, WIDTH)], lambda _, x: [apply_dense(apply_dense(x, 3), 3)])[2]
    )
    inputs = [np.int32(5), np.random.default_rng(0).random((4, WIDTH), "float32")]
    assert_close(
        invoke(create_gpu_interpreter(content, "emulator", "fp16"), inputs),
        invoke(create_cpu_interpreter(content), inputs),
    )


@pytest.mark.parametrize(("index_type", "is_output"), [("int32", False), ("int16", False), ("int64", True)])
def test_index_is_computed_in_fp32(index_type, is_output):
    identity = const(np.eye(WIDTH))
    positions = Op("FULLY_CONNECTED", Op("FULLY_CONNECTED", real(8, WIDTH), identity, None), identity, None)
    indices = Op("CAST", Op("ADD", positions, 0.5), out=tensor_type(index_type))
    content = serialize_ops(indices if is_output else Op("GATHER", const(np.arange(9216.0)), indices))
    values = np.random.default_rng(0).integers(0, 9216, (8, WIDTH))
    np.testing.assert_array_equal(
        invoke(create_gpu_interpreter(content, "emulator", "fp16"), [values.astype("float32")]), [values]
    )


def build_cancellation():
    """Op 2 adds 1,000, which fp16 stores in steps of 0.5, and op 3 subtracts it again."""
    shifted = Op("ADD", apply_dense(apply_dense(real(16, WIDTH), 0.2), 0.2), 1000.0)
    return apply_dense(Op("FULLY_CONNECTED", shifted, const(np.eye(WIDTH)), const(np.full(WIDTH, -1000.0))))


@pytest.mark.parametrize("selection", [[2], "1-3", ["ADD"], "0, 2", "*"])
def test_option_keeps_ops_in_fp32(selection):
    content = serialize_ops(build_cancellation())
    oracle = create_cpu_interpreter(content)
    inputs = generate_input(oracle, 1)
    expected = invoke(oracle, inputs)
    with pytest.raises(AssertionError):
        assert_close(invoke(create_gpu_interpreter(content, "emulator", "fp16"), inputs), expected, 0.1)
    assert_close(invoke(create_gpu_interpreter(content, "emulator", "fp16", fp32_ops=selection), inputs), expected)
    assert_close(invoke(load_verbose_delegate(content, fp32_ops=selection), inputs), expected)


@pytest.mark.parametrize("selector", ["9", "CONV_2D", "3-1", "add"])
def test_selector_that_matches_no_op_is_rejected(selector):
    with pytest.raises(ValueError, match=f"fp32_ops has '{selector}'"):
        create_gpu_interpreter(serialize_ops(build_cancellation()), "emulator", "fp16", fp32_ops=selector)


def run_check(directory, root, scale, *flags):
    (directory / "m.tflite").write_bytes(serialize_ops(root))
    np.save(directory / "x.npy", generate_input(create_cpu_interpreter(serialize_ops(root)), scale)[0])
    arguments = [directory / "m.tflite", "--input", directory / "x.npy", "--python", sys.executable]
    return run_process(BUILD / "tflare", "check", *arguments, "--backend", "emulator", *flags)


def test_check_names_the_op_that_overflows(tmp_path):
    result = run_check(tmp_path, *OVERFLOWS["contraction"], "--precision", "fp16")
    assert result.returncode == 0
    assert re.search(r"op 0 FULLY_CONNECTED overflows fp16 \(largest magnitude \d\.\d+e\+05\)", result.stdout)


def test_check_names_the_op_that_loses_precision(tmp_path):
    result = run_check(tmp_path, build_cancellation(), 1, "--precision", "fp16")
    assert result.returncode == 1
    # Ops 1 and 2 are fused, so both name the tensor at fault.
    suggested = re.search(r"op ([12]) \w+ loses precision in fp16; --fp32-ops \1 keeps it in fp32", result.stdout)[1]
    assert run_check(tmp_path, build_cancellation(), 1, "--precision", "fp16", "--fp32-ops", suggested).returncode == 0


def test_check_reports_an_invalid_cpu_result(tmp_path):
    result = run_check(tmp_path, Op("SQRT", real(4, WIDTH)), 1)
    assert "the CPU's own result is broken: it holds" in result.stdout


def test_compiled_model_stores_its_fp32_ops(tmp_path):
    content = serialize_ops(build_cancellation())
    (tmp_path / "m.tflite").write_bytes(content)
    flags = ["--backend", "gles", "--precision", "fp16", "--fp32-ops", "2", "-o", tmp_path / "m.tflare"]
    assert run_process(BUILD / "tflare", "compile", tmp_path / "m.tflite", *flags).returncode == 0
    inputs = generate_input(create_cpu_interpreter(content), 1)
    assert_close(
        [tflare.load(tmp_path / "m.tflare", backend="emulator")(*inputs)],
        invoke(create_cpu_interpreter(content), inputs),
    )

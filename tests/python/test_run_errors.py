"""Run-time inputs that LiteRT's CPU kernels reject: tflare reports them after the run, and the next run works."""

import numpy as np
import pytest
from harness.cases.control import Variable, build_counted_loop, build_if
from harness.compare import create_cpu_interpreter, create_gpu_interpreter, invoke
from harness.models import PLAIN, Op, boolean, const, integer, real, serialize_ops, tensor_type
from helpers import BUILD, import_host, run_process

import tflare

TABLE = const(np.arange(6.0).reshape(3, 2))
INT32 = tensor_type("int32")

# The op, a valid input, an invalid one, and the end of the expected message.
CASES = {
    "gather": (Op("GATHER", TABLE, integer(2)), [2, 0], [0, 3], r"indices must be in \[0, 3\), but one is 3"),
    "gather_negative": (Op("GATHER", TABLE, integer(2), axis=1), [1, 0], [-1, 0], r"\[0, 2\), but one is -1"),
    "gather_scalar": (Op("GATHER", TABLE, integer()), 1, 7, "but one is 7"),
    "gather_int64": (Op("GATHER", TABLE, integer(1, dtype="int64")), [1], [1 << 32], "but one is 2147483647"),
    "gather_nd_int64": (Op("GATHER_ND", TABLE, integer(1, 1, dtype="int64")), [[1]], [[1 - (1 << 32)]], "but one is -"),
    "gather_many": (Op("GATHER", TABLE, integer(20000)), [1] * 20000, [1] * 19999 + [5], "but one is 5"),
    "gather_nd": (Op("GATHER_ND", TABLE, integer(1, 2)), [[2, 1]], [[0, 2]], r"shape \[3, 2\], but one is 2"),
    "embedding": (Op("EMBEDDING_LOOKUP", integer(1), TABLE, like=1), [2], [3], r"ids must be in \[0, 3\)"),
    "scatter_nd": (Op("SCATTER_ND", integer(1, 2), [7.0], [2, 2], like=1), [[1, 1]], [[2, 0]], "but one is 2"),
    "sparse_to_dense": (Op("SPARSE_TO_DENSE", integer(1), [3], [7.0], 0.0, like=2), [2], [3], "but one is 3"),
    "segments": (Op("UNSORTED_SEGMENT_SUM", [1.0, 2.0], integer(2), [2]), [-1, 1], [2, 0], "less than 2"),
    "slice": (Op("SLICE", [1.0, 2.0, 3.0], integer(1), [2]), [1], [2], "begin must be .* but one is 2"),
    "reverse": (Op("REVERSE_SEQUENCE", TABLE, integer(3), seq_dim=1), [0, 1, 2], [3, 1, 2], "at most 2, but one is 3"),
    "div": (Op("DIV", [7, 8], integer(2)), [2, -3], [2, 0], "divisors must not be 0"),
    "floor_div": (Op("FLOOR_DIV", [7, 8], integer(2)), [2, -3], [0, 1], "divisors must not be 0"),
    "floor_div_float": (Op("FLOOR_DIV", [7.0, 8.0], real(2)), [2, -3], [1, -0.0], "divisors must not be 0"),
    "floor_mod": (Op("FLOOR_MOD", [7, 8], integer(2)), [2, -3], [0, 1], "divisors must not be 0"),
    "pow": (Op("POW", [2, 3], integer(2)), [3, 0], [1, -2], "exponents must not be negative, but one is -2"),
}


def make_inputs(interpreter, values):
    return [np.asarray(values, interpreter.get_input_details()[0]["dtype"])]


def test_invalid_input_raises_and_the_next_run_works(each_backend, sample, subtests):
    for name in sample(list(CASES), each_backend, "fp32"):
        with subtests.test(name):
            check_case(each_backend, *CASES[name])


def check_case(backend, op, valid, invalid, message):
    interpreter, oracle = (
        create_gpu_interpreter(serialize_ops(op), backend),
        create_cpu_interpreter(serialize_ops(op), PLAIN),
    )
    expected = invoke(oracle, make_inputs(oracle, valid))
    with pytest.raises(RuntimeError):
        invoke(oracle, make_inputs(oracle, invalid))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"op 0 \({op.name}\): .*{message}"):
            invoke(interpreter, make_inputs(oracle, invalid))
        np.testing.assert_array_equal(invoke(interpreter, make_inputs(oracle, valid)), expected)


def test_strided_slice_index_is_checked():
    op = Op("STRIDED_SLICE", [1.0, 2.0, 3.0], integer(1), [0], [1], shrink_axis_mask=1)
    model = tflare.load(serialize_ops(op), backend="emulator")
    assert model([-3]) == 1
    with pytest.raises(ValueError, match=r"begin\[0\] must be in \[-3, 3\), but one is 3"):
        model([3])


def test_branch_that_is_not_taken_does_not_fail():
    select_row = build_if(boolean(), [real(2), integer()], lambda _, index: Op("GATHER", TABLE, index), lambda x, _: x)
    interpreter, x = create_gpu_interpreter(serialize_ops(select_row), "emulator"), np.float32([8, 9])
    np.testing.assert_array_equal(invoke(interpreter, [np.False_, x, np.int32(3)]), [x])
    with pytest.raises(RuntimeError, match=r"op 0 \(IF\): indices"):
        invoke(interpreter, [np.True_, x, np.int32(3)])


def test_loop_fails_only_in_an_executed_iteration_and_then_starts_again():
    total = build_counted_loop(integer(), [const([0.0, 0.0])], lambda i, x: [Op("ADD", x, Op("GATHER", TABLE, i))])[2]
    model = tflare.load(serialize_ops(total), backend="emulator")
    np.testing.assert_array_equal(model(3), [6, 9])
    with pytest.raises(ValueError, match="but one is 3"):
        model(5)
    np.testing.assert_array_equal(model(2), [2, 4])


@pytest.mark.parametrize("target", ["sm_90", "gles31"])
def test_failed_run_leaves_variables_unchanged(target):
    total = Variable("total", const(np.zeros(2)))
    updated = Op("ADD", total.read(), Op("ADD", Op("GATHER", TABLE, integer()), 1.0))
    model = tflare.load(
        serialize_ops(total.initialize(), total.assign(updated), updated), backend="emulator", target=target
    )
    np.testing.assert_array_equal(model(1), [3, 4])
    with pytest.raises(ValueError, match="GATHER"):
        model(9)
    np.testing.assert_array_equal(model(1), [6, 8])


def test_delegate_fails_the_invocation(each_driver, capfd):
    indices = Op(
        "ADD", Op("CAST", Op("CAST", integer(2), out=tensor_type("float64")), out=INT32), 0
    )  # The casts stay on the CPU.
    interpreter = import_host().Interpreter(
        model_content=serialize_ops(Op("GATHER", TABLE, indices)),
        experimental_delegates=[tflare.load_delegate(backend=each_driver)],
    )
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError) as error:
        invoke(interpreter, [np.int32([0, 3])])
    assert "op 3 (GATHER): indices must be in [0, 3), but one is 3" in str(error.value) + capfd.readouterr().err
    np.testing.assert_array_equal(invoke(interpreter, [np.int32([0, 2])]), [[[0, 1], [4, 5]]])


def test_command_reports_the_index_and_generates_valid_random_indices(tmp_path):
    (tmp_path / "m.tflite").write_bytes(serialize_ops(Op("GATHER", const([[1.0, 2.0]]), integer(16))))
    np.save(tmp_path / "ids.npy", np.full(16, 4, "int32"))
    arguments = [tmp_path / "m.tflite", "--backend", "emulator"]
    failed = run_process(BUILD / "tflare", "run", *arguments, "--input", tmp_path / "ids.npy")
    assert failed.returncode == 1
    assert "indices must be in [0, 1), but one is 4" in failed.stderr
    assert run_process(BUILD / "tflare", "bench", *arguments, "--seconds", "0").returncode == 0

"""Entire models: resizing, state, file layouts, and rejected models."""

import sys

import numpy as np
import pytest
from harness.cases import FAMILIES
from harness.cases.contractions import make_per_channel_weights, make_weights, make_window_options
from harness.cases.control import build_counted_loop, build_while
from harness.cases.reductions import make_pool_case
from harness.compare import create_cpu_interpreter, create_gpu_interpreter, describe_mismatch
from harness.models import (
    Case,
    ModelWriter,
    Op,
    Subgraph,
    boolean,
    const,
    integer,
    pack_model,
    real,
    serialize_ops,
    tensor_type,
)
from helpers import BUILD, make_ramp, resize_and_invoke, run_checked, run_process

INT, BOOL, FLOAT = tensor_type("int32"), tensor_type("bool"), tensor_type("float32")
TFLARE, EMULATOR = BUILD / "tflare", ("--backend", "emulator")


def write_model(directory, content):
    (directory / "model.tflite").write_bytes(content)
    return directory / "model.tflite"


def test_each_new_shape_gives_the_result_of_the_cpu():
    x = Op("CONV_2D", real(1, 4, 4, 3), make_weights(5, 3, 3, 3), make_weights(5), **make_window_options((2, 2)))
    size = Op("SLICE", Op("SHAPE", x, out=INT, out_type=2), [1], [2])
    content = serialize_ops(
        Op("RESIZE_BILINEAR", x, Op("MUL", size, 3)), Op("SOFTMAX", Op("MEAN", x, [1, 2]), beta=1.0)
    )
    interpreter = create_gpu_interpreter(content, "emulator")
    for shape in [(1, 4, 4, 3), (8, 4, 4, 3), (3, 4, 4, 3), (8, 4, 4, 3), (2, 9, 1, 3), (1, 4, 4, 3)]:
        image = np.sin(make_ramp(*shape))
        for actual, expected in zip(
            resize_and_invoke(interpreter, image),
            resize_and_invoke(create_cpu_interpreter(content), image),
            strict=True,
        ):
            assert describe_mismatch(actual, expected, 3e-5, 0, 0) is None
    assert [x.shape for x in resize_and_invoke(interpreter, make_ramp(0, 4, 4, 3))] == [(0, 6, 6, 5), (0, 5)]


@pytest.mark.parametrize("family", ["recurrent", "control"])
def test_reset_restores_the_initial_state(family):
    writer = ModelWriter(FAMILIES[family][-4:])
    inputs = [spec.generate_values(np.random.default_rng(1)) for specs, _ in writer.case_io for spec in specs]
    interpreter = create_gpu_interpreter(writer.serialize(), "emulator")
    first, second = resize_and_invoke(interpreter, *inputs), resize_and_invoke(interpreter, *inputs)
    interpreter.reset()
    assert not all(map(np.array_equal, first, second))
    assert all(map(np.array_equal, first, resize_and_invoke(interpreter, *inputs)))


def test_buffers_outside_the_flatbuffer():
    model = ModelWriter([Case(Op("ADD", real(3), [1.0, 2.0, 3.0]))]).model
    buffer, offset = model.buffers[1], 4099
    data = buffer.data.tobytes()
    buffer.data, buffer.offset, buffer.size = None, offset, len(data)
    content = pack_model(model).ljust(offset, b"\0") + data
    assert resize_and_invoke(create_gpu_interpreter(content, "emulator"), make_ramp(3))[0].tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="truncated"):
        create_gpu_interpreter(content[:-1], "emulator")


def build_nested_calls(depth, width):
    """Each level calls the next `width` times."""

    def build_level(index):
        def body(x):
            for _ in range(width):
                x = Op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=index + 1)
            return x if index < depth else Op("NEG", real(1).const)

        return Subgraph([real(1)], body)

    writer = ModelWriter([Case(Op("STABLEHLO_COMPOSITE", real(1), decomposition_subgraph_index=1))])
    for index in range(1, depth + 1):
        writer.add_subgraph(build_level(index))
    return writer.serialize()


def build_huge_initializer():
    total = Op("SUM", Op("FILL", [2**14, 2**15 - 99], 1.0, like=1), [0, 1])
    handle = Op("VAR_HANDLE", out=tensor_type("resource"), shared_name="total")
    initializer = Subgraph([], lambda: Op("ASSIGN_VARIABLE", handle, total, out=[]))
    return serialize_ops(Op("CALL_ONCE", out=[], init_subgraph_index=initializer), Op("NEG", real(1)))


def build_broadcast(*shape):
    return Op("BROADCAST_TO", real(1), list(shape))


def build_doubling_loop():
    return serialize_ops(build_counted_loop(const(40), [boolean(1)], lambda _, x: [Op("CONCATENATION", x, x)])[2])


def build_long_rnn():
    inputs = real(1, 2**14 + 1, 1), make_weights(1, 1), make_weights(1, 1), make_weights(1), real(1, 1).variable
    return serialize_ops(Op("UNIDIRECTIONAL_SEQUENCE_RNN", *inputs))


def build_large_nms():
    return serialize_ops(Op("NON_MAX_SUPPRESSION_V4", real(5000, 4), real(5000), 5000, 0.5, 0.0, out=[INT, INT]))


def build_growing_loop():
    return serialize_ops(build_counted_loop(integer(), [real(1)], lambda _, x: [Op("CONCATENATION", x, x)])[2])


@pytest.mark.parametrize(
    ("build_model", "reason"),
    [
        (
            lambda: serialize_ops(Op("WHERE", Op("LOGICAL_NOT", boolean(3)), out=tensor_type("int64"))),
            "op 1 (WHERE): its output's shape",
        ),
        (
            lambda: serialize_ops(Op("RESHAPE", real(6), integer(2))),
            "op 0 (RESHAPE): the output's shape depends on the data",
        ),
        (lambda: serialize_ops(Op("RANDOM_UNIFORM", [3], out=FLOAT)), "op 0 (RANDOM_UNIFORM): random ops"),
        (lambda: serialize_ops(Op("FlexErf", real(3))), "op 0 (FlexErf): Flex ops need TensorFlow"),
        (lambda: serialize_ops(Op("Mine", real(3))), "op 0 (Mine): this custom op is unknown"),
        (lambda: serialize_ops(Op("EQUAL", tensor_type("string"), tensor_type("string"), out=BOOL)), "string"),
        (build_growing_loop, "op 0 (WHILE): a result's shape depends on data"),
        (lambda: serialize_ops(Op("NEG", real(*[1] * 17))), "the limit is 16"),
        (
            lambda: serialize_ops(Op("TILE", real(2, 2), [2**15, 2**15])),
            "op 0 (TILE): the shape [65536, 65536] is too large",
        ),
        (lambda: serialize_ops(Op("TILE", real(2, 2), [2**14, 2**13])), "over the limit of 2 GiB"),
        (lambda: serialize_ops(Op("LOGICAL_NOT", boolean(2**16, 2**16 + 1))), "is too large"),
        (lambda: serialize_ops(Op("NEG", build_broadcast(0, 2**30, 2**30, 2**30))), "is too large"),
        (build_doubling_loop, "is too large"),
        (
            lambda: serialize_ops(
                Op("BATCH_MATMUL", build_broadcast(2**14, 2**14 + 1), build_broadcast(2**14 + 1, 2**14))
            ),
            "the limit is 2^42",
        ),
        (
            lambda: serialize_ops(
                *make_pool_case("MAX_POOL_2D", build_broadcast(1, 9000, 9000, 1), (999, 999), (1, 1), 0).roots
            ),
            "limit is 2^42",
        ),
        (build_long_rnn, "more than 16384 steps"),
        (build_large_nms, "more than 4096 boxes"),
        (lambda: build_nested_calls(40, 1), "more than 32 deep"),
        (lambda: build_nested_calls(30, 2), "unrolls to more than 250000 ops"),
        (build_huge_initializer, "an initializer computes more than"),
    ],
)
def test_rejection_names_the_op_and_the_reason_within_memory_and_time_limits(tmp_path, build_model, reason):
    limits = "prlimit", f"--as={2**30}", "--cpu=20"
    result = run_process(*limits, TFLARE, "bench", write_model(tmp_path, build_model()), *EMULATOR)
    assert result.returncode == 1 and reason in result.stderr
    assert result.stderr.count("\n") == 1 and len(result.stderr) < 400


def test_inspect_lists_every_unsupported_op(tmp_path):
    content = serialize_ops(Op("FlexErf", Op("NEG", Op("Mine", real(3), out=real(3)))))
    result = run_process(TFLARE, "inspect", write_model(tmp_path, content), *EMULATOR)
    listed = [line.split(":")[0].split()[1:] for line in result.stdout.splitlines() if line.startswith("unsupported")]
    assert result.returncode == 1 and listed == [["op", "0", "Mine"], ["op", "2", "FlexErf"]]


def test_inspect_shows_fusion_and_source(tmp_path):
    x = Op(
        "CONV_2D",
        Op("PAD", real(1, 4, 4, 3), [[0, 0], [1, 1], [1, 1], [0, 0]]),
        make_weights(5, 3, 3, 3),
        None,
        **make_window_options(),
    )
    arguments = TFLARE, "inspect", write_model(tmp_path, serialize_ops(Op("TANH", x))), "--backend", "gles"
    fused = run_checked(*arguments, "--source").stdout
    assert "3 ops in 1 kernel" in fused and "0 PAD, 1 CONV_2D, 2 TANH" in fused and "void main()" in fused
    assert "3 ops in 3 kernels" in run_checked(*arguments, "--no-fusion").stdout


def run_check(directory, content, *arguments):
    return run_process(
        TFLARE, "check", write_model(directory, content), *EMULATOR, "--python", sys.executable, *arguments
    )


def test_check_names_the_first_op_that_differs(tmp_path):
    """fp16 cannot meet an fp32 tolerance."""
    content = serialize_ops(
        Op("NEG", real(3)), Op("NEG", Op("FULLY_CONNECTED", real(32, 64), make_weights(32, 64), None))
    )
    result = run_check(tmp_path, content, "--precision", "fp16", "--tolerance", "1e-5")
    assert result.returncode == 1 and "op 1 FULLY_CONNECTED loses precision in fp16" in result.stdout
    # XNNPACK has no ATAN2, so all CPU paths use the C library's, and tflare's differs from it in the last bit.
    result = run_check(
        tmp_path, serialize_ops(Op("NEG", real(3)), Op("NEG", Op("ATAN2", real(999), real(999)))), "--tolerance", "0"
    )
    assert result.returncode == 1 and "the first op that differs is 1 ATAN2" in result.stdout


def test_check_compares_a_dynamic_range_model_with_dequantized_weights(tmp_path):
    x = Op("FULLY_CONNECTED", real(2, 64), make_per_channel_weights(32, 64), make_weights(32))
    result = run_check(
        tmp_path, serialize_ops(Op("FULLY_CONNECTED", x, make_per_channel_weights(5, 32, dtype="int4"), None))
    )
    assert result.returncode == 0 and "allowed 0.0001" in result.stdout


def test_infinite_loop_is_stopped(request):
    if not request.config.getoption("full"):
        pytest.skip("it takes a million iterations; --full runs it")
    infinite_loop = build_while([integer()], lambda x: Op("EQUAL", x, x, out=BOOL), lambda x: Op("ADD", x, const(1)))
    with pytest.raises(RuntimeError, match="did not terminate"):
        resize_and_invoke(create_gpu_interpreter(serialize_ops(infinite_loop), "emulator"), np.array(0, "int32"))


def test_custom_op_example(tmp_path):
    similarity = Op("CosineSimilarity", real(3, 5), Op("SIN", real(3, 5)), custom={"epsilon": 20.0})
    stdout = run_checked(
        BUILD / "examples/cpp/custom_op", write_model(tmp_path, serialize_ops(Op("NEG", similarity))), "emulator"
    ).stdout
    a, b = make_ramp(3, 5), np.sin(make_ramp(3, 5) + 15)
    expected = -(a * b).sum(1) / np.maximum(np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1), 20)
    np.testing.assert_allclose(np.array(stdout.split(), "float32"), expected, rtol=1e-5)

"""Op versions, option fields and quantization kinds, in files and under a host."""

import re

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from harness.cases import CASES
from harness.compare import check_cases, create_cpu_interpreter, create_gpu_interpreter, invoke
from harness.models import PLAIN, TANH, Case, ModelWriter, Op, const, pack_model, quantized, real, tensor_type

import tflare

ERRORS = (RuntimeError, ValueError)
INPUT = np.random.default_rng(0).uniform(-1, 1, (3, 64)).astype("float32")


def build_model(root, version=None):
    """Returns the schema's ModelT. `version` is that of the last op."""
    model = ModelWriter([Case(root)]).model
    if version is not None:
        model.operatorCodes[-1].version = version
    return model


def get_last_op(model):
    return model.subgraphs[0].operators[-1]


def assert_rejected(model, message):
    with pytest.raises(ERRORS, match=re.escape(message)):
        create_gpu_interpreter(pack_model(model), "emulator")


def run_delegated(model, inputs):
    """Returns the outputs and the number of delegated partitions."""
    host = create_cpu_interpreter(
        pack_model(model), PLAIN, experimental_delegates=[tflare.load_delegate(backend="emulator")]
    )
    return invoke(host, inputs), [op["op_name"] for op in host._get_ops_details()].count("DELEGATE")


class TableWithExtraField:
    """Packs a table whose only field is an int32 in `slot`."""

    def __init__(self, slot):
        self.slot = slot

    def Pack(self, builder):
        builder.StartObject(self.slot + 1)
        builder.PrependInt32Slot(self.slot, 7, 0)
        return builder.EndObject()


# Versions


@pytest.mark.parametrize("version", [0, 7, 99])
def test_unknown_version_is_rejected(version):
    model = build_model(Op("ADD", real(2), real(2)), version)
    assert_rejected(model, f"op 0 (ADD): version {version} is unknown; tflare knows versions 1 to 6")


def test_unknown_version_of_a_custom_op_is_rejected():
    model = build_model(Op("Resampler", real(1, 2, 2, 1), real(1, 2, 2, 2)), 2)
    assert_rejected(model, "(Resampler): version 2 is unknown")


def test_known_versions_are_those_that_litert_registers():
    def build_bare_op(name, version):
        return build_model(Op(name, out=tensor_type("float32")), version)

    def is_registered(name, version):
        try:
            litert.Interpreter(model_content=pack_model(build_bare_op(name, version)))
        except ERRORS as error:
            return "Didn't find op" not in str(error)
        return True

    compared_count = 0
    for name in sorted({op.name for case in CASES for op in case.list_ops() if op.name.isupper()}):
        registered = [version for version in range(1, 25) if is_registered(name, version)]
        if registered:
            assert_rejected(build_bare_op(name, 99), f"tflare knows versions 1 to {registered[-1]}")
            compared_count += 1
    assert compared_count > 140


# Options


def build_quant_spec_model(version):
    weights = quantized(8, 64, dtype="int4", zero=0, low=-2, high=1).const
    model = build_model(Op("FULLY_CONNECTED", real(3, 64), weights, None), version)
    tensor = model.subgraphs[0].tensors[1]
    tensor.type = schema.TensorType.INT2
    model.buffers[tensor.buffer].data = np.random.default_rng(1).integers(0, 256, 8 * 64 // 4, "uint8")
    tensor.quantization.scale, tensor.quantization.zeroPoint = [0.05] * 8, [0] * 8
    spec = flexbuffers.Dumps({"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 0.0})
    get_last_op(model).builtinOptions.quantSpec = np.frombuffer(bytes(spec), "uint8")
    return model


@pytest.mark.parametrize("version", [1, 15, 17])
def test_quant_spec_is_rejected(version):
    message = f"(FULLY_CONNECTED): option quant_spec (field 5) is not supported (op version {version})"
    assert_rejected(build_quant_spec_model(version), message)


@pytest.mark.parametrize("version", [15, 17])
def test_delegate_leaves_quant_spec_to_the_cpu(version):
    model = build_quant_spec_model(version)
    actual, partition_count = run_delegated(model, [INPUT])
    assert partition_count == 0
    np.testing.assert_array_equal(actual, invoke(create_cpu_interpreter(pack_model(model), PLAIN), [INPUT]))


def test_delegate_claims_a_recent_version_without_quant_spec():
    model = build_model(Op("FULLY_CONNECTED", real(3, 64), const(np.eye(64)), None), 17)
    actual, partition_count = run_delegated(model, [INPUT])
    assert partition_count == 1
    np.testing.assert_allclose(actual[0], INPUT, atol=1e-6)


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (Op("ADD", real(2), real(2), fused_activation_function=9), "fused_activation_function has the unknown value 9"),
        (Op("MUL", real(2), real(2), fused_activation_function=TANH), "fused_activation_function TANH is not"),
        (Op("MIRROR_PAD", real(4), [[1, 1]], mode=2), "option mode has the unknown value 2"),
        (Op("MAX_POOL_2D", real(1, 2, 2, 1), padding=-1), "option padding has the unknown value -1"),
        (
            Op("SHAPE", real(2), out=tensor_type("int32"), out_type=schema.TensorType.INT64),
            "expected output_type=int64",
        ),
        (
            Op("ARG_MAX", real(2), 0, out=tensor_type("int64"), output_type=schema.TensorType.INT32),
            "expected output_type=int32",
        ),
    ],
)
def test_unknown_or_inconsistent_option_value_is_rejected(root, message):
    assert_rejected(build_model(root), message)


@pytest.mark.parametrize(
    ("name", "table_type", "table", "message"),
    [
        ("ADD", schema.BuiltinOptions.AddOptions, TableWithExtraField(2), "field 2 of AddOptions is unknown"),
        ("MAXIMUM", schema.BuiltinOptions.MaximumMinimumOptions, TableWithExtraField(0), "field 0 of Maximum"),
        ("MUL", schema.BuiltinOptions.AddOptions, schema.AddOptionsT(fusedActivationFunction=1), "field 0 of Add"),
        ("ADD", 200, schema.AddOptionsT(), "builtin_options has the unknown table type 200"),
    ],
)
def test_unknown_option_field_or_table_is_rejected(name, table_type, table, message):
    model = build_model(Op(name, real(2), real(2)))
    get_last_op(model).builtinOptionsType, get_last_op(model).builtinOptions = table_type, table
    assert_rejected(model, message)


def test_empty_table_of_another_op_means_the_defaults():
    model = build_model(Op("MUL", real(3, 64), 2.0))
    get_last_op(model).builtinOptionsType = schema.BuiltinOptions.AddOptions
    get_last_op(model).builtinOptions = schema.AddOptionsT()
    np.testing.assert_array_equal(invoke(create_gpu_interpreter(pack_model(model), "emulator"), [INPUT])[0], 2 * INPUT)


def test_int16_scaling_options_give_the_integers_of_the_cpu():
    def make_int16(*shape, scale, limit=9000):
        return quantized(*shape, dtype="int16", scale=scale, low=-limit, high=limit)

    roots = [
        Op(name, make_int16(400, scale=2**-8), make_int16(400, scale=2**-10), pot_scale_int16=is_power_of_two)
        for name in ("ADD", "SUB")
        for is_power_of_two in (True, False)
    ]
    weights = quantized(8, 1, 1, 8, scale=[0.0031] * 8, zero=0).const
    for bias_type in (schema.TensorType.INT32, schema.TensorType.INT64):
        x, out = make_int16(1, 8, 8, 8, scale=0.0013), tensor_type("int16", 0.00077)
        options = {"stride_w": 1, "stride_h": 1, "quantized_bias_type": bias_type}
        roots.append(Op("TRANSPOSE_CONV", [1, 8, 8, 8], weights, x, out=out, **options))
    check_cases([Case(root, steps=0, name=f"{root.name} {root.options}") for root in roots], "emulator")


# Quantization


def set_details(model, tensor_index, details):
    quantization = schema.QuantizationParametersT(details=details)
    quantization.detailsType = getattr(schema.QuantizationDetails, type(details).__name__.removesuffix("T"))
    model.subgraphs[0].tensors[tensor_index].quantization = quantization


def add_constant(model, array):
    model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), "uint8")))
    tensor_type = getattr(schema.TensorType, array.dtype.name.upper())
    tensors = model.subgraphs[0].tensors
    tensors.append(schema.TensorT(shape=list(array.shape), type=tensor_type, buffer=len(model.buffers) - 1))
    return len(tensors) - 1


def build_block_model(make_op, shape, details, block_shape, scale_shape, zero_shape=None, dtype="int8"):
    """Returns a model of `make_op(weights)`, and the weights' real values by the schema's definition."""
    rng = np.random.default_rng(2)
    stored = rng.integers(-7, 8, shape)
    scales = rng.uniform(0.01, 0.1, scale_shape).astype("float16" if dtype == "int4" else "float32")
    zeros = rng.integers(-3, 4, zero_shape, "int32") if zero_shape else np.zeros([1] * len(shape))
    block_counts = [-(-extent // block) for extent, block in zip(shape, block_shape, strict=True)]
    block_of_element = np.ix_(*(np.arange(extent) // block for extent, block in zip(shape, block_shape, strict=True)))

    def expand(parameters):
        grid = parameters if parameters.ndim == len(shape) else parameters.reshape(block_counts)
        return np.broadcast_to(grid, block_counts)[block_of_element].astype("float32")

    model = build_model(make_op(const(stored, dtype).replace(scale=1.0)))
    tensor_index = next(i for i, tensor in enumerate(model.subgraphs[0].tensors) if tensor.quantization)
    details.scales, details.zeroPoints = add_constant(model, scales), add_constant(model, zeros) if zero_shape else -1
    set_details(model, tensor_index, details)
    return model, ((stored - expand(zeros)) * expand(scales)).astype("float32")


def make_blockwise(*block_shape, block_size=0):
    return schema.BlockwiseQuantizationT(blockShape=list(block_shape), blockSize=block_size)


def make_multi_axis(*axes, block_size=0):
    return schema.MultiAxisQuantizationT(quantizedDimensions=list(axes), blockSize=block_size)


def make_fully_connected(weights):
    return Op("FULLY_CONNECTED", real(3, 64), weights, None)


def make_batch_matmul(weights):
    return Op("BATCH_MATMUL", real(3, 64), weights)


def make_dequantize(weights):
    return Op("ADD", real(3, 64), Op("DEQUANTIZE", weights, out=tensor_type("float32", shape=weights.shape)))


def make_embedding_lookup(weights):
    return Op("ADD", real(3, 64), Op("EMBEDDING_LOOKUP", [5, 0, 2], weights, out=tensor_type("float32")))


REFERENCES = {
    make_fully_connected: lambda weights: INPUT @ weights.T,
    make_batch_matmul: lambda weights: INPUT @ weights,
    make_dequantize: lambda weights: INPUT + weights,
    make_embedding_lookup: lambda weights: INPUT + weights[[5, 0, 2]],
}
BLOCK_CASES = {
    "rows of blocks": (make_fully_connected, (8, 64), make_blockwise(1, 32), (1, 32), (8, 2), None, "int4"),
    "block_size is superseded": (make_fully_connected, (8, 64), make_blockwise(1, 16, block_size=32), (1, 16), (8, 4)),
    "partial blocks": (make_fully_connected, (7, 64), make_blockwise(3, 24), (3, 24), (3, 3), (3, 3)),
    "per channel": (make_fully_connected, (8, 64), make_blockwise(1, 64), (1, 64), (8, 1), (8, 1)),
    "blocks of channels": (make_fully_connected, (8, 64), make_blockwise(4, 64), (4, 64), (2, 1)),
    "per tensor": (make_fully_connected, (8, 64), make_blockwise(8, 64), (8, 64), (1, 1)),
    "broadcast": (make_fully_connected, (8, 64), make_blockwise(1, 16), (1, 16), (8, 1), (1, 4)),
    "batched": (make_batch_matmul, (2, 64, 6), make_blockwise(1, 32, 2), (1, 32, 2), (2, 2, 3)),
    "dequantize": (make_dequantize, (2, 3, 64), make_blockwise(1, 2, 24), (1, 2, 24), (2, 2, 3), (2, 1, 3)),
    "lookup": (make_embedding_lookup, (6, 64), make_blockwise(2, 16), (2, 16), (3, 4), None, "int4"),
    "multi-axis": (make_batch_matmul, (2, 64, 6), make_multi_axis(0, 2), (1, 64, 1), (2, 6), (2, 6)),
    "multi-axis blocks": (make_dequantize, (2, 3, 64), make_multi_axis(0, 1, block_size=16), (1, 1, 16), (2, 3, 4)),
    "multi-axis flat": (make_dequantize, (2, 3, 64), make_multi_axis(1, block_size=32), (2, 1, 32), (6,)),
}


@pytest.mark.parametrize("case", BLOCK_CASES.values(), ids=BLOCK_CASES)
def test_block_quantization_matches_numpy(case, each_backend):
    model, weights = build_block_model(*case)
    actual = invoke(create_gpu_interpreter(pack_model(model), each_backend), [INPUT])[0]
    np.testing.assert_allclose(actual, REFERENCES[case[0]](weights), atol=1e-5)


@pytest.mark.parametrize("case", BLOCK_CASES.values(), ids=BLOCK_CASES)
def test_block_quantization_from_a_host_matches_numpy(case):
    model, weights = build_block_model(*case)
    actual, partition_count = run_delegated(model, [INPUT])
    assert partition_count == 1
    np.testing.assert_allclose(actual[0], REFERENCES[case[0]](weights), atol=1e-5)


@pytest.mark.parametrize("name", ["dequantize", "lookup"])
def test_block_quantization_matches_the_cpu(name):
    content = pack_model(build_block_model(*BLOCK_CASES[name])[0])
    expected = invoke(create_cpu_interpreter(content, PLAIN), [INPUT])
    np.testing.assert_allclose(invoke(create_gpu_interpreter(content, "emulator"), [INPUT]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("details", "message"),
    [
        (make_blockwise(32), "block_shape is [32]"),
        (make_blockwise(1, 0), "block_shape is [1"),
        (make_blockwise(4, 8), "the scales have shape"),
        (make_blockwise(), "block_size=0 is invalid"),
        (make_multi_axis(), "quantized_dimensions is empty"),
        (make_multi_axis(2), "quantized_dimensions is [2]"),
        (make_multi_axis(0, 0), "expected distinct axes"),
    ],
)
def test_invalid_blocks_are_rejected(details, message):
    assert_rejected(build_block_model(make_fully_connected, (8, 64), details, (1, 32), (8, 2))[0], message)


def test_missing_scale_tensor_is_rejected():
    model = build_model(make_fully_connected(quantized(8, 64).const))
    set_details(model, 1, schema.BlockwiseQuantizationT(scales=40, zeroPoints=-1, blockSize=32))
    assert_rejected(model, "the scales are tensor 40, which does not exist")


@pytest.mark.parametrize(
    ("kind", "details", "message"),
    [
        (1, schema.CustomQuantizationT(), "quantization kind 1 (CustomQuantization) is not supported"),
        (9, schema.CustomQuantizationT(), "quantization kind 9 (unknown) is not supported"),
        (2, TableWithExtraField(4), "field 4 of BlockwiseQuantization is unknown"),
        (3, TableWithExtraField(5), "field 5 of MultiAxisQuantization is unknown"),
    ],
)
def test_unknown_quantization_is_rejected(kind, details, message):
    model = build_model(make_fully_connected(quantized(8, 64).const))
    quantization = model.subgraphs[0].tensors[1].quantization
    quantization.detailsType, quantization.details = kind, details
    assert_rejected(model, f"(FULLY_CONNECTED): {message}")


def test_int8_matmuls_with_float_outputs_match_the_cpu():
    """The form that FULLY_CONNECTED version 18 and BATCH_MATMUL version 6 add."""
    x, weights, out = quantized(3, 64), quantized(8, 64, scale=0.01, zero=0).const, tensor_type("float32")
    roots = [
        Op("FULLY_CONNECTED", x, weights, real(8).const, out=out),
        Op("BATCH_MATMUL", x, weights, out=out, adj_y=True),
    ]
    check_cases([Case(root, name=root.name) for root in roots], "emulator")

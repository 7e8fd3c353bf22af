"""Fixed-point rounding is bit-exact with the host's reference kernels."""

import numpy as np
import pytest
from harness.cases.contractions import make_per_channel_weights, make_window_options
from harness.compare import create_gpu_interpreter
from harness.models import (
    PLAIN,
    REFERENCE,
    RELU6,
    Case,
    ModelWriter,
    Op,
    integer,
    quantized,
    real,
    serialize_ops,
    tensor_type,
)
from helpers import HOST, import_host, resize_and_invoke

import tflare

# TFLite 2.14 runs no 8-bit op through XNNPACK. Later hosts' reference FULLY_CONNECTED no longer uses fixed point.
IS_2_14 = HOST.startswith("tflite_runtime")


def build_contraction(name, dtype, shape, weight_shape, axis=None, **options):
    """The requantization shift is small, so double rounding is likely to change the result."""
    x = quantized(*shape, dtype=dtype, scale=0.047, **({} if dtype == "int16" else get_narrow_range(dtype)))
    if axis is None:
        weight_type = "uint8" if dtype == "uint8" else "int8"
        w = quantized(
            *weight_shape,
            dtype=weight_type,
            scale=0.011,
            zero=121 * (weight_type == "uint8"),
            **get_narrow_range(weight_type),
        ).const
    else:
        w = make_per_channel_weights(*weight_shape, axis=axis, scale=0.011).replace(
            values=integer(low=-9, high=9).values
        )
    channels = weight_shape[3 if name == "DEPTHWISE_CONV_2D" else 0]
    bias = integer(channels, low=-99, high=99, dtype="int64" if dtype == "int16" else "int32")
    bias = bias.const.replace(scale=np.float32(x.scale) * w.scale)
    inputs = ([1, 12, 12, weight_shape[0]], w, x, bias) if name == "TRANSPOSE_CONV" else (x, w, bias)
    return Op(name, *inputs, out=tensor_type(dtype, 0.0031, x.zero), **options)


def get_narrow_range(dtype):
    return {"low": 112, "high": 130} if dtype == "uint8" else {"low": -9, "high": 9}


def generate_ops(dtype):
    axis = 0 if dtype == "int8" else None
    yield build_contraction(
        "CONV_2D", dtype, (1, 9, 8, 4), (12, 3, 3, 4), axis, **make_window_options(activation=RELU6)
    )
    yield build_contraction("CONV_2D", dtype, (1, 6, 6, 32), (24, 1, 1, 32), axis, **make_window_options())
    depthwise = make_window_options() | {"depth_multiplier": 1}
    yield build_contraction(
        "DEPTHWISE_CONV_2D", dtype, (1, 9, 8, 8), (1, 3, 3, 8), 3 if axis == 0 else None, **depthwise
    )
    yield build_contraction("TRANSPOSE_CONV", dtype, (1, 6, 6, 8), (4, 3, 3, 8), axis, **make_window_options((2, 2)))
    if IS_2_14:
        yield build_contraction("FULLY_CONNECTED", dtype, (40, 16), (20, 16))

    a, b = quantized(40, 25, dtype=dtype, scale=0.05), quantized(25, dtype=dtype, scale=0.025)
    out = tensor_type(dtype, 0.1, a.zero + 4)
    yield from (Op(name, a, b, out=out) for name in ("ADD", "SUB"))
    small = quantized(40, 25, dtype=dtype, scale=1.03, **get_narrow_range(dtype))
    yield Op("MUL", small, b.replace(values=small.values), out=out)
    # Current LiteRT computes these ops' multipliers in doubles, and 2.14 in floats. Powers of two are exact in both.
    x, to = (a.replace(scale=0.031), out) if IS_2_14 else (a.replace(scale=5 / 128), out.replace(scale=1 / 8))
    yield Op("PRELU", x, b.replace(scale=1 / 32, values=small.values).const, out=to)
    yield Op("LEAKY_RELU", x, out=to, alpha=0.75)
    yield from (Op(name, x, out=to) for name in ("RELU", "RELU6", "RELU_N1_TO_1"))
    yield Op("QUANTIZE", a.replace(scale=0.031), out=tensor_type("int8", 0.1, 3))
    pixels = real(256).replace(values=np.arange(256, dtype="float32") / 127.5 - 1)
    yield Op("QUANTIZE", pixels, out=tensor_type(dtype, 1 / 127.5, a.zero))
    yield Op("MEAN", quantized(900, 3, dtype=dtype), [1], out=tensor_type(dtype, 0.04, a.zero))


OPS = [
    *generate_ops("int8"),
    *generate_ops("uint8"),
    *([build_contraction("FULLY_CONNECTED", "int16", (99, 16), (20, 16))] if IS_2_14 else []),
]


def create_host_interpreter(content, kernels):
    return import_host().Interpreter(
        model_content=content, experimental_op_resolver_type=import_host().OpResolverType[kernels]
    )


@pytest.fixture(scope="module")
def sample_run():
    """The model of all those ops, its inputs, and the reference kernels' outputs."""
    writer = ModelWriter([Case(op, name=str(i)) for i, op in enumerate(OPS)])
    rng = np.random.default_rng(0)
    inputs = [spec.generate_values(rng) for specs, _ in writer.case_io for spec in specs]
    return (
        writer.serialize(),
        inputs,
        resize_and_invoke(create_host_interpreter(writer.serialize(), REFERENCE), *inputs),
    )


def list_differing_ops(interpreter, sample_run):
    _, inputs, expected = sample_run
    pairs = zip(OPS, resize_and_invoke(interpreter, *inputs), expected, strict=True)
    return [f"{op.name} {op.out[0].dtype}" for op, actual, reference in pairs if not np.array_equal(actual, reference)]


def test_fixed_point_is_exact(sample_run, each_backend):
    assert list_differing_ops(create_gpu_interpreter(sample_run[0], each_backend, rounding="fixed"), sample_run) == []


@pytest.mark.parametrize("dtype", ["int8", "uint8"] if IS_2_14 else ["uint8"])
def test_a_mean_over_images_is_that_of_the_plain_kernels(dtype):
    """They differ from the reference kernels here. Current LiteRT has this kernel for uint8 alone."""
    x = quantized(2, 3, 2, 400, dtype=dtype, scale=0.07)
    content = serialize_ops(Op("MEAN", x, [1, 2], out=tensor_type(dtype, 0.043, x.zero + 5), keep_dims=True))
    values = x.generate_values(np.random.default_rng(0))
    actual = resize_and_invoke(create_gpu_interpreter(content, "emulator", rounding="fixed"), values)
    np.testing.assert_array_equal(actual, resize_and_invoke(create_host_interpreter(content, PLAIN), values))


def test_every_op_differs_between_rounding_modes(sample_run):
    names = {
        each.split()[0] for each in list_differing_ops(create_gpu_interpreter(sample_run[0], "emulator"), sample_run)
    }
    assert names == {op.name for op in OPS}


@pytest.mark.parametrize(("rounding", "exact"), [(None, IS_2_14), ("fixed", True), ("float", False)])
def test_delegate_uses_the_rounding_of_its_host_by_default(sample_run, rounding, exact):
    delegate = tflare.load_delegate(backend="emulator", rounding=rounding, max_delegated_partitions=len(OPS))
    interpreter = import_host().Interpreter(model_content=sample_run[0], experimental_delegates=[delegate])
    assert (list_differing_ops(interpreter, sample_run) == []) == exact


def test_cache_key_includes_the_rounding_mode(tmp_path, monkeypatch, each_driver):
    monkeypatch.delenv("TFLARE_CACHE_MB")
    content = ModelWriter([Case(Op("QUANTIZE", real(1), out=tensor_type("int8", 1.0)))]).serialize()
    for rounding, expected in [("float", 2), ("fixed", 3)] * 2:
        function = tflare.load(content, backend=each_driver, rounding=rounding, cache_dir=tmp_path)
        assert function([2.5]) == [expected]

"""Reductions, norms, pools and sorting."""

import numpy as np

from ..models import PLAIN, RELU6, SAME, VALID, Case, Op, boolean, const, integer, quantized, real, tensor_type


def generate_reduction_cases():
    for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MIN", "REDUCE_MAX"):
        yield Op(name, real(2, 3, 5, 1), [0, -2])
        yield Op(name, real(3, 1, 7), [2, 2], keep_dims=True)
        yield Op(name, integer(5, 3), 0)
        yield Op(name, integer(2, 3, low=-(2**19), high=2**19, dtype="int64"), [1])
    yield Op("SUM", real(2, 3), const([], "int32"))
    yield Op("SUM", real(3, 1031), [0, 1])
    yield Op("MEAN", real(2, 1, 3, 2, 3, 2), [1, 3, 5])
    yield from (Op(name, boolean(9, 2), [1]) for name in ("REDUCE_ALL", "REDUCE_ANY"))
    for dtype in ("int8", "uint8", "int16"):
        x = quantized(1, 5, 7, 11, dtype=dtype)
        yield Op("MEAN", x, [1, 2], out=tensor_type(dtype, 0.02, x.zero), keep_dims=True)
        yield Op("SUM", x, [2], out=tensor_type(dtype, 0.2, x.zero))
        yield Case(Op("REDUCE_MAX", x, [3]), steps=0)
    yield Op("REDUCE_PROD", quantized(7, 2, scale=0.01), [1], out=tensor_type("int8", 0.013, 0))


def generate_argmax_top_k_and_scan_cases():
    for name in ("ARG_MAX", "ARG_MIN"):
        yield Op(name, real(3, 37, 2), 1, out=tensor_type("int32"), output_type=2)
        yield Op(name, integer(5, 9, low=-1, high=1, dtype="float32"), [-1], out=tensor_type("int64"), output_type=4)
        yield Op(name, quantized(300, 3, dtype="uint8"), 0, out=tensor_type("int32"), output_type=2)
        yield Op(name, integer(1, 7, low=-(2**31), high=2**31 - 1), 1, out=tensor_type("int32"), output_type=2)
    yield Op("ARG_MAX", boolean(5, 3), 1, out=tensor_type("int32"), output_type=2)
    yield Case(
        Op("ARG_MIN", integer(5, 7, dtype="int64"), 1, out=tensor_type("int32")), reference=lambda x: x.argmin(1)
    )
    for x, k in (
        (real(2, 3, 37), 5),
        (integer(3, 11, low=0, high=3), 11),
        (integer(7, low=-(2**40), high=2**40, dtype="int64"), 1),
        (quantized(2, 50, dtype="uint8"), 7),
        (integer(5801, low=-999, high=999, dtype="float32"), 150),
    ):
        yield Case(Op("TOPK_V2", x, k, out=[x.replace(shape=()), tensor_type("int32")]), steps=0, runs=1)
    yield Op("CUMSUM", real(2, 7, 3), 1)
    yield Op("CUMSUM", integer(3, 131), -1, exclusive=True)
    yield Op("CUMSUM", integer(67, 2, dtype="int64"), 0, reverse=True)
    yield Op("CUMSUM", integer(4100), 0, exclusive=True, reverse=True)


def normalize(x, axes, epsilon, centred=True):
    x = x - x.mean(axes, keepdims=True) if centred else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def generate_normalization_cases():
    yield Op("SOFTMAX", real(3, 37, low=-9, high=9), beta=1.0)
    yield Op("SOFTMAX", real(2, 1, 3, 5, low=90, high=99), beta=0.7)
    yield Op("SOFTMAX", real(1), beta=1.0)
    yield Op("SOFTMAX", quantized(3, 11), out=tensor_type("int8", 1 / 256, -128), beta=1.0)
    yield Op("SOFTMAX", quantized(3, 11, dtype="uint8"), out=tensor_type("uint8", 1 / 256, 0), beta=1.0)
    yield Op("SOFTMAX", quantized(9, 11, dtype="int16", scale=0.0002), out=tensor_type("int16", 1 / 32768), beta=1.0)
    yield Op("LOG_SOFTMAX", real(3, 13, low=-9, high=9))
    yield Op("LOG_SOFTMAX", quantized(3, 13), out=tensor_type("int8", 1 / 16, 127))
    yield Op("L2_NORMALIZATION", real(2, 3, 7))
    yield Op("L2_NORMALIZATION", real(1, 5, low=0, high=0))
    yield Op("L2_NORMALIZATION", quantized(3, 7), out=tensor_type("int8", 1 / 128, 0))
    # The reference kernel omits the window's last channel; the default kernel does not.
    response = Op("LOCAL_RESPONSE_NORMALIZATION", real(1, 2, 3, 7), radius=2, bias=1.5, alpha=0.3, beta=0.75)
    yield Case(response, kernels=PLAIN)
    yield Case(
        Op("custom_call.LayerNorm", real(2, 3, 7), real(7), real(7), custom={"epsilon": 0.01}),
        reference=lambda x, scale, bias: normalize(x, -1, 0.01) * scale + bias,
    )
    yield Case(
        Op("custom_call.RmsNorm", real(3, 13), real(13), custom={"epsilon": 0.01}),
        reference=lambda x, scale: normalize(x, -1, 0.01, centred=False) * scale,
    )
    yield Case(
        Op("custom_call.GroupNorm", real(2, 3, 2, 6), custom={"epsilon": 0.01, "num_groups": 2}),
        reference=lambda x: normalize(x.reshape(2, 6, 2, 3), (1, 3), 0.01).reshape(x.shape),
    )


def make_pool_case(name, x, size, stride, padding, activation=0):
    sizes = {"filter_height": size[0], "filter_width": size[1], "stride_h": stride[0], "stride_w": stride[1]}
    return Case(Op(name, x, padding=padding, fused_activation_function=activation, **sizes), steps=0)


def generate_pool_cases():
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        yield make_pool_case(name, real(2, 7, 9, 3, high=1), (3, 2), (2, 1), SAME)
        yield make_pool_case(name, real(1, 5, 5, 5, high=19), (5, 5), (1, 1), VALID, RELU6)
        yield make_pool_case(name, real(1, 2, 3, 1), (5, 4), (3, 2), SAME)
        yield make_pool_case(name, real(1, 4, 5, 2), (30001, 30000), (1, 2), SAME)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        yield make_pool_case(name, quantized(1, 7, 6, 5), (2, 3), (2, 2), SAME)
        yield make_pool_case(name, quantized(1, 7, 6, 5, dtype="uint8"), (2, 2), (1, 2), SAME, RELU6)
        yield make_pool_case(name, quantized(1, 4, 4, 3, dtype="int16"), (2, 2), (2, 2), VALID)
    # The CPU's sum wraps.
    overflowing = make_pool_case(
        "AVERAGE_POOL_2D", quantized(1, 260, 260, 1, dtype="int16", low=32700), (260, 260), (1, 1), VALID
    )
    yield Case(*overflowing.roots, reference=lambda x: x.mean(keepdims=True).round(), runs=1)


def generate_cases():
    for group in (
        generate_reduction_cases,
        generate_argmax_top_k_and_scan_cases,
        generate_normalization_cases,
        generate_pool_cases,
    ):
        yield from group()

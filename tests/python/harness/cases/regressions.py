"""Regression cases from public bug reports of other GPU engines. Each runs three times, on new inputs."""

import itertools

import numpy as np

from ..models import Case, Op, const, integer, real, tensor_type
from .contractions import make_per_channel_weights, make_weights, make_window_options

INT, LONG = tensor_type("int32"), tensor_type("int64")


def make_regression_case(name, *roots, reference=None):
    return Case(*roots, name=name, runs=3, reference=reference)


def generate_broadcast_cases():
    a, b = real(20, 128, 128), real(1, 1, 128, 128)
    yield make_regression_case("a leading axis is no batch", Op("ADD", a, b), Op("ADD", b, a))
    column = real(1, 10, 1)
    yield make_regression_case("either side broadcasts", Op("MUL", column, real(1, 10, 3)), Op("MUL", column, real(3)))
    widened = Op("ADD", real(1, 64, 64, 1), real(96).const)
    yield make_regression_case("a fused broadcast fills every channel", Op("MUL", widened, real(96).const))
    yield make_regression_case("BROADCAST_TO", Op("BROADCAST_TO", real(1, 4, 1, 64), [1, 4, 8, 64]))


def generate_contraction_cases():
    for adj_x, adj_y, batch in itertools.product((False, True), (False, True), ((), (2,), (2, 3))):
        x, y = real(*batch, *((5, 3) if adj_x else (3, 5))), real(*batch, *((4, 5) if adj_y else (5, 4)))
        yield make_regression_case(
            "adjoints", *(Op("BATCH_MATMUL", x, other, adj_x=adj_x, adj_y=adj_y) for other in (y, y.const))
        )
    x = real(2, 5, 5)
    yield make_regression_case(
        "one tensor as both operands", Op("CONCATENATION", x, x, axis=1), Op("BATCH_MATMUL", x, x)
    )

    x, w = real(1, 64, 1024), make_per_channel_weights(1024, 1024, scale=0.0005)
    w = w.replace(values=w.generate_values(np.random.default_rng(0)))
    residual = Op("ADD", x, Op("FULLY_CONNECTED", x, w, None, keep_num_dims=True))
    yield make_regression_case(
        "a residual around int8 weights", residual, reference=lambda x: x + x @ (w.values.T * w.scale)
    )

    x = real(1, 3, 4, 2)
    extents = [
        Op("STRIDED_SLICE", Op("SHAPE", x, out=INT, out_type=2), [i], [i + 1], [1], shrink_axis_mask=1)
        for i in range(3)
    ]
    size = Op("PACK", extents[0], Op("MUL", extents[1], 2), Op("MUL", extents[2], 2), 5, values_count=4)
    yield make_regression_case(
        "an output size from SHAPE",
        Op("TRANSPOSE_CONV", size, make_weights(5, 3, 3, 2), x, like=2, **make_window_options((2, 2))),
    )


def generate_reduction_cases():
    shifted = Op("ADD", real(3, 7), real())
    yield make_regression_case("an output that also feeds an op", shifted, Op("SUM", shifted, [0, 1]))
    eights = real(1, 112, 112, 32, low=8, high=8)
    yield make_regression_case("a sum beyond fp16", Op("MUL", Op("SUM", eights, [1, 2]), 1 / 12544))
    yield make_regression_case(
        "dropped axes", Op("SUM", real(1, 23, 512), [2]), Op("MEAN", real(1, 16, 16, low=0), [1, 2])
    )
    x = real(512, 768)
    mean = Op("MEAN", x, [1], keep_dims=True)
    variance = Op("MEAN", Op("SQUARED_DIFFERENCE", x, mean), [1], keep_dims=True)
    scaled = Op("MUL", Op("SUB", x, mean), Op("RSQRT", Op("ADD", variance, 1e-5)))
    yield make_regression_case(
        "a layer norm spelled out", Op("ADD", Op("MUL", scaled, make_weights(768)), make_weights(768))
    )
    e = real(3, 5, low=1).const
    yield make_regression_case(
        "ops on constants", Op("ADD", Op("MUL", real(3, 5), Op("DIV", e, e)), Op("REDUCE_MAX", e, [0]))
    )


def generate_movement_cases():
    yield make_regression_case("PAD of three axes", Op("PAD", real(16, 32, 8), [[0, 4], [0, 0], [0, 0]]))
    yield make_regression_case("aligned corners", Op("RESIZE_BILINEAR", real(1, 4, 4, 3), [9, 9], align_corners=True))
    yield make_regression_case(
        "RESHAPE", Op("RESHAPE", real(1, 4, 8, 6), [1, 2, 2, 8, 6]), Op("RESHAPE", real(1, 2, 6, 1), [2, 3, 2, 1])
    )
    yield make_regression_case("GATHER by a matrix", Op("GATHER", real(50, 6).const, integer(1, 9, low=0, high=49)))
    ids = Op("CAST", integer(6, 1, low=2**24, high=2**31 - 1), out=LONG)
    pairs = Op(
        "CONCATENATION", Op("FLOOR_MOD", ids, const(5, "int64")), Op("FLOOR_MOD", ids, const(7, "int64")), axis=1
    )
    yield make_regression_case(
        "exact int64",
        Op("GATHER_ND", real(5, 7), pairs),
        Op("LESS", ids, const(2**30 + 1, "int64"), out=tensor_type("bool")),
    )
    yield make_regression_case(
        "GELU far below zero",
        Op("GELU", real(8).replace(values=[-60000, -200, -40, -14, -13, -9, -1, 3]), approximate=True),
    )


def generate_cases():
    for group in (
        generate_broadcast_cases,
        generate_contraction_cases,
        generate_reduction_cases,
        generate_movement_cases,
    ):
        yield from group()

"""Ops that move elements without changing them, so results must be exact for every type."""

import numpy as np

from ..models import Case, Op, boolean, const, integer, quantized, real, tensor_type

INT = tensor_type("int32")


def make_int64(*shape):
    return integer(*shape, low=-(2**60), high=2**60, dtype="int64")


def make_uint8(*shape):
    return quantized(*shape, dtype="uint8")


def generate_shape_cases():
    yield Op("RESHAPE", real(2, 3, 5), [5, -1])
    yield Op("RESHAPE", make_uint8(1, 1), const([], "int32"))
    yield Op("RESHAPE", boolean(2, 3), new_shape=[3, 1, 2])
    yield Op("SQUEEZE", real(1, 3, 1, 2))
    yield Op("SQUEEZE", make_int64(1, 3, 1), squeeze_dims=[-1])
    yield Op("EXPAND_DIMS", real(3, 2), -1)
    yield Op("SHAPE", real(3, 1, 7), out=INT, out_type=2)
    yield Op("SHAPE", make_uint8(2), out=tensor_type("int64"), out_type=4)
    yield Op("RANK", real(3, 1, 7), out=INT)
    yield Op("BROADCAST_ARGS", [3, 1, 5], [7, 1])
    yield from (Op("FILL", [2, 3], value, like=1) for value in (real(), make_int64(), boolean()))
    yield from (Op("ZEROS_LIKE", x) for x in (real(2, 3), make_int64(5)))
    yield from (Op("RANGE", *limits) for limits in ((2, 13, 3), (5, -2, -2), (0.5, 2.0, 0.25)))
    yield Op("ONE_HOT", integer(2, 3, low=-1, high=5), 5, real(), real(), like=2, axis=-1)
    yield Op("ONE_HOT", integer(2, 3, low=0, high=3, dtype="int64"), 4, 7, -1, like=2, axis=1)
    yield from (Op("MATRIX_DIAG", x) for x in (real(2, 3), make_uint8(3)))
    yield Op("MATRIX_SET_DIAG", real(2, 3, 5), real(2, 3))
    yield Op("MATRIX_SET_DIAG", integer(4, 2), integer(2))


def generate_concat_and_split_cases():
    yield Op("CONCATENATION", real(2, 3, 1), real(2, 3, 5), real(2, 3, 2).const, axis=-1)
    yield Op("CONCATENATION", real(2, 0), real(2, 3), axis=1)
    yield Op(
        "CONCATENATION", real(1, 3), Op("DEQUANTIZE", real(2, 3, dtype="float16").const, out=tensor_type("float32"))
    )
    yield from (
        Op("CONCATENATION", make_tensor(3, 1), make_tensor(3, 2), axis=1)
        for make_tensor in (make_int64, boolean, make_uint8, quantized)
    )
    yield Case(Op("CONCATENATION", make_uint8(7), quantized(9, dtype="uint8", scale=0.03, zero=9)))
    yield Op("PACK", real(2, 3), real(2, 3), real(2, 3), values_count=3, axis=1)
    yield Op("PACK", integer(), integer(), values_count=2, axis=-1)
    yield Op("UNPACK", real(2, 3, 5), count=3, num=3, axis=-2)
    yield Op("UNPACK", make_uint8(2), count=2, num=2, axis=0)
    yield Op("SPLIT", -1, real(2, 9), like=1, count=3, num_splits=3)
    yield Op("SPLIT", 0, quantized(4, 3), like=1, count=2, num_splits=2)
    yield Op("SPLIT_V", real(2, 11, 3), [3, -1, 1], 1, count=3, num_splits=3)


def generate_slice_cases():
    yield Op("SLICE", real(3, 5, 7), [1, 0, 2], [2, -1, 3])
    yield Op("SLICE", make_uint8(2, 3, 2, 3, 2), const([0, 1, 0, 0, 0], "int64"), const([2, 1, 2, 3, 2], "int64"))
    yield Op("SLICE", real(7, 5), integer(2, low=0, high=2), [4, 3])
    x = real(4, 5, 7)
    yield Op("STRIDED_SLICE", x, [1, -4, 0], [3, 99, -1], [1, 2, 3])
    yield Op("STRIDED_SLICE", x, [0, 3, -1], [0, -99, 0], [-1, -2, -3], begin_mask=1, end_mask=5)
    yield Op("STRIDED_SLICE", x, [-1, 1], [0, 4], [1, 1], shrink_axis_mask=1)
    yield Op("STRIDED_SLICE", x, [0, 0, 2], [0, 0, 5], [1, 1, 1], ellipsis_mask=2, new_axis_mask=1)
    yield Op("STRIDED_SLICE", x, [1, 1, 1], [2, 3, 4], [1, 1, 2], offset=True)
    yield Op("STRIDED_SLICE", make_int64(5), [3], [4], [1], shrink_axis_mask=1)
    yield Op("STRIDED_SLICE", boolean(1, 6), [0, 5], [1, 0], [1, -1], end_mask=2)
    row = integer(2, low=0, high=3)
    yield Op("STRIDED_SLICE", x, row, Op("ADD", row, 1), [1, 1], begin_mask=2, end_mask=2, shrink_axis_mask=1)
    yield Op("DYNAMIC_UPDATE_SLICE", real(5, 7), real(2, 3), integer(2, low=-2, high=7))
    yield Op("DYNAMIC_UPDATE_SLICE", make_int64(4, 3), make_int64(1, 3), [2, 0])


def generate_pad_cases():
    yield Op("PAD", real(1, 3, 5, 3), [[0, 0], [1, 2], [0, 3], [2, 0]])
    yield Op("PAD", make_uint8(3, 2), const([[1, 0], [2, 1]], "int64"))
    yield Op("PAD", make_int64(2, 1, 2, 1, 2), [[1, 0], [0, 1], [0, 0], [1, 1], [0, 1]])
    yield Op("PADV2", real(2, 3), [[1, 1], [0, 2]], real())
    yield Op("PADV2", quantized(5), [[2, 1]], quantized(1).const)
    yield Op("MIRROR_PAD", real(3, 4, 1), [[2, 1], [0, 3], [0, 0]], mode=0)
    yield Op("MIRROR_PAD", make_uint8(3, 2), [[3, 1], [1, 2]], mode=1)


def generate_layout_cases():
    yield Op("TRANSPOSE", real(2, 3, 5, 7), [3, 1, 0, 2])
    yield Op("TRANSPOSE", make_uint8(2, 1, 3, 2, 1, 3), [5, 0, 4, 2, 1, 3])
    yield Op("TRANSPOSE", make_int64(3, 1), [-1, 0])
    yield Op("ADD", real(5, 2, 3), Op("TRANSPOSE", real(2, 3, 5).const, [2, 0, 1]))
    yield from (Op("TILE", make_tensor(2, 1, 3), [2, 3, 1]) for make_tensor in (real, boolean))
    yield from (Op("BROADCAST_TO", make_tensor(3, 1), [2, 3, 5]) for make_tensor in (real, make_int64))
    yield Op("REVERSE_V2", real(2, 3, 5), [1, -1])
    yield Op("REVERSE_SEQUENCE", real(5, 3, 2), integer(3, low=0, high=5), seq_dim=0, batch_dim=1)
    yield from (Op("SPACE_TO_DEPTH", make_tensor(2, 6, 3, 2), block_size=3) for make_tensor in (real, make_uint8))
    yield Op("DEPTH_TO_SPACE", real(2, 3, 1, 12), block_size=2)
    x = real(1, 2, 3, 8)
    for name in ("custom_call.PixelShuffle", "custom_call.pixel_shuffle"):
        yield Case(Op(name, x, custom={"block_size": 2}), reference=Case(Op("DEPTH_TO_SPACE", x, block_size=2)))
    yield from (
        Op("SPACE_TO_BATCH_ND", make_tensor(2, 3, 5, 3), [2, 3], [[1, 0], [2, 2]]) for make_tensor in (real, make_uint8)
    )
    yield Op("SPACE_TO_BATCH_ND", real(1, 5, 2), [3], [[0, 1]])
    yield Op("BATCH_TO_SPACE_ND", real(12, 2, 3, 1), [2, 3], [[1, 0], [2, 2]])
    yield Op("DILATE", real(2, 3), [2, 3], real())
    padding = {"edge_padding_low": [1, -1], "edge_padding_high": [-2, 3], "interior_padding": [2, 1]}
    yield Op("STABLEHLO_PAD", real(3, 4), real(), **padding)
    yield Case(
        Op(
            "STABLEHLO_BROADCAST_IN_DIM",
            real(3, 1),
            out=tensor_type("float32", shape=(5, 2, 3)),
            broadcast_dimensions=[2, 0],
        ),
        reference=lambda x: np.broadcast_to(x[:, 0], (5, 2, 3)),
    )


def generate_cases():
    for group in (
        generate_shape_cases,
        generate_concat_and_split_cases,
        generate_slice_cases,
        generate_pad_cases,
        generate_layout_cases,
    ):
        yield from (Case(row, steps=0) if isinstance(row, Op) else row for row in group())

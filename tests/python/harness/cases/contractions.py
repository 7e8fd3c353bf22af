"""Convolutions and matrix multiplications, in every weight format."""

import itertools

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..models import RELU, RELU6, SAME, VALID, Case, Op, const, integer, quantized, real, tensor_type

FLOAT = tensor_type("float32")


def make_window_options(stride=(1, 1), dilation=None, padding=SAME, activation=0):
    options = {"stride_h": stride[0], "stride_w": stride[1], "padding": padding}
    if dilation:
        options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    return options | {"fused_activation_function": activation}


def make_weights(*shape):
    return real(*shape, low=-0.5, high=0.5).const


def make_per_channel_weights(*shape, axis=0, dtype="int8", scale=0.004):
    return quantized(*shape, dtype=dtype, scale=scale * np.linspace(0.5, 1.5, shape[axis]), zero=0, axis=axis).const


def dequantize(x):
    return Op("DEQUANTIZE", x, out=FLOAT)


def generate_quantized_operands(input_shape, weight_shape, axis=0):
    """Yields an input, weights, a bias and an output type for each quantization scheme."""
    channels = weight_shape[axis]
    term_count = np.prod(weight_shape) / channels
    uint8_weights = quantized(*weight_shape, dtype="uint8", scale=0.004, zero=133).const
    for dtype, scale, w, bias_type in (
        ("int8", 0.05, make_per_channel_weights(*weight_shape, axis=axis), "int32"),
        ("uint8", 0.05, uint8_weights, "int32"),
        ("int16", 0.0002, make_per_channel_weights(*weight_shape, axis=axis), "int64"),
    ):
        x = quantized(*input_shape, dtype=dtype, scale=scale)
        bias = integer(channels, low=-9000, high=9000, dtype=bias_type).const.replace(scale=np.float32(scale) * w.scale)
        yield x, w, bias, tensor_type(dtype, scale * 0.4 * np.sqrt(term_count), x.zero + (0 if dtype == "int16" else 9))


def make_dynamic_range_case(name, x, w, *rest, **options):
    """Returns a dynamic-range case whose reference is the same op with dequantized weights."""
    w = w.replace(values=w.generate_values(np.random.default_rng(1)))
    rest = [bias and bias.replace(values=bias.generate_values(np.random.default_rng(2))) for bias in rest]
    if w.blocks:
        scale = np.repeat(w.blocks[0].values.astype("float32"), w.blocks[1], -1)
    else:
        scale = np.reshape(w.scale, [-1 if axis == w.axis else 1 for axis in range(len(w.shape))])
    return Case(
        Op(name, x, w, *rest, **options), reference=Case(Op(name, x, const(w.values * scale), *rest, **options))
    )


def generate_convolution_cases():
    for shape, kernel, options in (
        ((1, 7, 9, 3), (5, 3, 3, 3), make_window_options((2, 1), activation=RELU6)),
        ((2, 5, 5, 17), (13, 1, 1, 17), make_window_options(activation=RELU)),
        ((1, 11, 8, 1), (1, 3, 2, 1), make_window_options(dilation=(2, 3), padding=VALID)),
        ((1, 1, 1, 1), (1, 1, 1, 1), make_window_options()),
        ((1, 2, 3, 5), (7, 5, 4, 5), make_window_options((3, 2))),
        ((1, 6, 5, 6), (9, 3, 3, 2), make_window_options()),
        ((1, 9, 9, 32), (48, 3, 3, 32), make_window_options((2, 2))),
        ((1, 7, 6, 32), (32, 3, 3, 4), make_window_options((2, 1), activation=RELU)),
        ((2, 5, 5, 48), (48, 1, 2, 12), make_window_options(dilation=(1, 2))),
    ):
        yield Op("CONV_2D", real(*shape), make_weights(*kernel), make_weights(kernel[0]), **options)
    yield Op("CONV_2D", real(1, 5, 5, 3), real(2, 3, 3, 3), real(2), **make_window_options())
    fp16_weights = real(5, 3, 3, 3, dtype="float16").const
    yield Op(
        "CONV_2D",
        real(1, 5, 5, 3),
        dequantize(fp16_weights),
        dequantize(fp16_weights.replace(shape=(5,))),
        **make_window_options(),
    )
    yield Op(
        "CONV_2D",
        real(1, 5, 5, 3),
        dequantize(quantized(5, 3, 3, 3, dtype="uint8").const),
        make_weights(5),
        **make_window_options(),
    )
    for shape, kernel, options in (
        ((1, 7, 6, 5), (7, 3, 3, 5), make_window_options((2, 2), activation=RELU6)),
        ((1, 5, 5, 32), (24, 1, 1, 32), make_window_options()),
        ((1, 6, 5, 32), (32, 3, 3, 4), make_window_options()),
    ):
        yield from (
            Op("CONV_2D", *inputs, out=out, **options) for *inputs, out in generate_quantized_operands(shape, kernel)
        )
    # A quantized image's first layer: the stride folds into the channels, and the output starts at its zero point.
    x, w, bias, out = next(generate_quantized_operands((1, 6, 8, 3), (10, 3, 3, 3)))
    pixels = quantized(*x.shape, dtype="uint8", scale=x.scale, zero=x.zero + 128)
    for source in (x, Op("QUANTIZE", pixels, out=tensor_type("int8", x.scale, x.zero))):
        yield Op(
            "CONV_2D",
            source,
            w,
            bias,
            out=tensor_type("int8", 0.02, -128),
            **make_window_options((2, 2), activation=RELU),
        )
    *inputs, out = next(generate_quantized_operands((1, 5, 4, 6), (4, 3, 3, 3)))
    yield Op("CONV_2D", *inputs, out=out, **make_window_options())
    x, _, bias, out = next(generate_quantized_operands((1, 5, 4, 3), (5, 3, 3, 3)))
    yield Op(
        "CONV_2D",
        x,
        make_per_channel_weights(5, 3, 3, 3, dtype="int4").replace(scale=bias.scale / x.scale),
        bias,
        out=out,
        **make_window_options(),
    )
    yield make_dynamic_range_case(
        "CONV_2D", real(1, 6, 7, 5), make_per_channel_weights(3, 3, 3, 5), make_weights(3), **make_window_options()
    )
    yield make_dynamic_range_case(
        "CONV_2D", real(1, 6, 7, 16), make_per_channel_weights(16, 3, 3, 4), make_weights(16), **make_window_options()
    )


def generate_depthwise_cases():
    for shape, kernel, options in (
        ((1, 7, 9, 5), (1, 3, 3, 5), make_window_options(activation=RELU6)),
        ((2, 8, 7, 3), (1, 5, 2, 6), make_window_options((2, 2))),
        ((1, 9, 9, 1), (1, 3, 3, 7), make_window_options(dilation=(2, 3), padding=VALID)),
        ((1, 6, 6, 16), (1, 1, 1, 16), make_window_options()),
    ):
        options |= {"depth_multiplier": kernel[3] // shape[3]}
        yield Op("DEPTHWISE_CONV_2D", real(*shape), make_weights(*kernel), make_weights(kernel[3]), **options)
    options = make_window_options((2, 1), activation=RELU) | {"depth_multiplier": 2}
    for *inputs, out in generate_quantized_operands((1, 7, 6, 5), (1, 3, 3, 10), axis=3):
        yield Op("DEPTHWISE_CONV_2D", *inputs, out=out, **options)
    yield Op("DEPTHWISE_CONV_2D", real(1, 5, 4, 3), real(1, 3, 3, 6), real(6), **options)
    yield make_dynamic_range_case(
        "DEPTHWISE_CONV_2D",
        real(1, 6, 7, 5),
        make_per_channel_weights(1, 3, 3, 10, axis=3),
        make_weights(10),
        **options,
    )


def generate_transposed_and_3d_cases():
    for shape, kernel, size, options in (
        ((1, 3, 4, 5), (3, 3, 3, 5), [6, 8], make_window_options((2, 2))),
        ((2, 3, 3, 2), (1, 4, 2, 2), [5, 7], make_window_options((2, 3), activation=RELU)),
        ((1, 3, 2, 3), (2, 5, 3, 3), [9, 4], make_window_options((2, 1), padding=VALID)),
        ((1, 2, 2, 1), (3, 1, 2, 1), [6, 6], make_window_options((3, 4), padding=VALID)),
        ((1, 4, 4, 3), (2, 7, 5, 3), [4, 8], make_window_options((1, 2))),
    ):
        inputs = [shape[0], *size, kernel[0]], make_weights(*kernel), real(*shape), make_weights(kernel[0])
        yield Op("TRANSPOSE_CONV", *inputs, like=2, **options)
    yield Op("TRANSPOSE_CONV", [1, 6, 5, 2], real(2, 3, 3, 3), real(1, 3, 3, 3), like=2, **make_window_options((2, 2)))
    for x, w, bias, out in generate_quantized_operands((1, 3, 4, 5), (3, 3, 3, 5)):
        yield Op("TRANSPOSE_CONV", [1, 6, 8, 3], w, x, bias, out=out, **make_window_options((2, 2)))

    # MediaPipe's op is the builtin with an inferred output size; 2 is VALID.
    for padding, kernel, size in ((1, 2, [5, 8]), (1, 3, [5, 8]), (2, 3, [7, 9])):
        x = real(1, 3, 4, 5)
        rng = np.random.default_rng(kernel)
        w, bias = const(rng.uniform(-1, 1, (2, kernel, kernel, 5))), const(rng.uniform(-1, 1, 2))
        builtin = Op(
            "TRANSPOSE_CONV", [1, *size, 2], w, x, bias, like=2, **make_window_options((2, 2), padding=padding - 1)
        )
        yield Case(Op("Convolution2DTransposeBias", x, w, bias, custom=[padding, 2, 2]), reference=Case(builtin))

    options_3d = make_window_options((1, 2), dilation=(2, 1)) | {"stride_d": 2, "dilation_d_factor": 1}
    yield Op("CONV_3D", real(1, 4, 5, 6, 3), make_weights(2, 3, 2, 3, 5), make_weights(5), **options_3d)
    yield Op(
        "CONV_3D", real(2, 3, 3, 3, 1), real(3, 1, 2, 1, 2), None, **make_window_options(padding=VALID), stride_d=1
    )
    yield Op(
        "CONV_3D_TRANSPOSE",
        [1, 4, 5, 6, 3],
        make_weights(2, 3, 3, 3, 2),
        real(1, 2, 5, 3, 2),
        make_weights(3),
        like=2,
        **options_3d,
    )


def make_sparse_encoder(block):
    """Returns a `Tensor.edit` function that stores a matrix in block CSR format."""

    def edit(tensor, array):
        rows, columns = array.shape
        blocks = array.reshape(rows, columns // block, block)
        is_stored = blocks[:, :, 0] > 0.2
        levels = [schema.DimensionMetadataT() for _ in range(3)]
        levels[0].denseSize, levels[2].denseSize, levels[1].format = rows, block, schema.DimensionType.SPARSE_CSR
        segments, indices = schema.Int32VectorT(), schema.Uint8VectorT()
        segments.values, indices.values = [0, *np.cumsum(is_stored.sum(1))], np.nonzero(is_stored)[1].astype("uint8")
        levels[1].arraySegmentsType, levels[1].arraySegments = schema.SparseIndexVector.Int32Vector, segments
        levels[1].arrayIndicesType, levels[1].arrayIndices = schema.SparseIndexVector.Uint8Vector, indices
        tensor.sparsity = schema.SparsityParametersT()
        tensor.sparsity.traversalOrder, tensor.sparsity.blockMap, tensor.sparsity.dimMetadata = [0, 1, 2], [1], levels
        return blocks[is_stored]

    return edit


def generate_fully_connected_cases():
    name = "FULLY_CONNECTED"
    yield Op(name, real(1, 37), make_weights(11, 37), make_weights(11), fused_activation_function=RELU)
    yield Op(name, real(2, 3, 5), make_weights(1, 5), None, keep_num_dims=True)
    yield Op(name, real(2, 3, 4), make_weights(7, 6), make_weights(7))
    yield Op(name, real(5), make_weights(3, 5), make_weights(3), keep_num_dims=True)
    yield Op(name, real(3, 1), real(5, 1), real(5))
    yield Op(name, real(33, 64), make_weights(40, 64), make_weights(40))
    yield Op(name, real(3, 12), Op("DENSIFY", make_weights(5, 12).replace(edit=make_sparse_encoder(4))), None)
    fp16_weights = real(5, 12, dtype="float16").const.replace(edit=make_sparse_encoder(1))
    yield Op(name, real(3, 12), dequantize(Op("DENSIFY", fp16_weights)), None)
    for shape, kernel in (((3, 37), (11, 37)), ((1, 64), (16, 64)), ((2, 1500), (3, 1500))):
        yield from (Op(name, *inputs, out=out) for *inputs, out in generate_quantized_operands(shape, kernel))
    # uint8 weights that are large enough to be converted in chunks.
    *inputs, out = list(generate_quantized_operands((1, 263), (251, 263)))[1]
    yield Op(name, *inputs, out=out)
    yield Op(name, quantized(3, 13), quantized(5, 13, scale=0.004, zero=0), None, out=tensor_type("int8", 0.1, 3))
    saturated = quantized(1, 700, dtype="int16", scale=0.001, low=32000)
    bias = integer(2, dtype="int64").const.replace(scale=0.001 * 0.01)
    yield Op(name, saturated, quantized(2, 700, scale=0.01, zero=0, low=120).const, bias, out=tensor_type("int16", 1.0))
    yield make_dynamic_range_case(name, real(3, 37), quantized(11, 37, zero=0).const, make_weights(11))
    yield make_dynamic_range_case(name, real(2, 3, 32), make_per_channel_weights(16, 32), None, keep_num_dims=True)
    yield make_dynamic_range_case(name, real(3, 13), make_per_channel_weights(5, 13, dtype="int4"), make_weights(5))
    scales = const(np.random.default_rng(3).uniform(0.01, 0.1, (5, 3)).astype("float16"), "float16")
    yield make_dynamic_range_case(
        name, real(2, 96), quantized(5, 96, dtype="int4").const.replace(blocks=(scales, 32)), make_weights(5)
    )


def generate_batch_matmul_cases():
    name = "BATCH_MATMUL"
    for (adj_x, adj_y), (left, right) in zip(
        itertools.product((False, True), repeat=2),
        (((), (2,)), ((2, 1), (3,)), ((3,), ()), ((2, 1, 2), (1, 3, 2))),
        strict=True,
    ):
        x, y = real(*left, *((7, 3) if adj_x else (3, 7))), real(*right, *((5, 7) if adj_y else (7, 5)))
        yield Op(name, x, y, adj_x=adj_x, adj_y=adj_y)
    yield Op(name, real(2, 17, 32), real(2, 32, 24))
    yield Op(name, quantized(2, 3, 13), quantized(2, 13, 5, scale=0.01, zero=7), out=tensor_type("int8", 0.2, 3))
    yield Op(
        name,
        quantized(2, 3, 13),
        quantized(5, 13, scale=0.01, zero=7).const,
        out=tensor_type("int8", 0.2, 3),
        adj_y=True,
    )
    yield Op(name, *(quantized(2, 5, 5, dtype="int16", scale=0.001) for _ in "xy"), out=tensor_type("int16", 0.08))
    yield make_dynamic_range_case(name, real(2, 3, 13), quantized(13, 5, zero=0).const)
    yield make_dynamic_range_case(name, real(2, 3, 13), quantized(13, 5, zero=0, dtype="int4").const)
    # Large enough to be transposed in chunks.
    yield Op(name, real(1, 131), make_weights(131, 127))


def generate_cases():
    for group in (
        generate_convolution_cases,
        generate_depthwise_cases,
        generate_transposed_and_3d_cases,
        generate_fully_connected_cases,
        generate_batch_matmul_cases,
    ):
        for entry in group():
            exact = isinstance(entry, Op) and entry.out[0].dtype == "int16"
            yield Case(entry, steps=0) if exact else entry

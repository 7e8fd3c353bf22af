"""Cases whose inputs are special values: every one for unary ops, and every pair for binary ops."""

import numpy as np

from ..models import RELU, RELU6, SAME, VALID, Case, Op, const, quantized, real, tensor_type
from .contractions import make_weights, make_window_options

FLOAT32 = np.finfo("float32")
MAGNITUDES = [0, 1e-45, 1e-40, FLOAT32.tiny, 1e-20, 0.1, 0.49999997, 0.5, 0.99999994, 1, 1.0001, 1.5, 2, 2.5, 3, 41]
MAGNITUDES += [127.5, 255.5, 256, 4096, 32768, 65535.5, 2**24, 2**31 - 128, 2**31, 2**32, 2**63, 1e20, 1e38]
MAGNITUDES += [FLOAT32.max, np.inf, np.nan]
FLOATS = np.float32([MAGNITUDES, np.negative(MAGNITUDES)]).ravel()
IS_DENORMAL = (FLOATS != 0) & (np.abs(FLOATS) < FLOAT32.tiny)
EXTREMES = [np.inf, -np.inf, FLOAT32.max, FLOAT32.min, np.nan]
BOOL = tensor_type("bool")
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def make_input(values, dtype="float32"):
    return const(values, dtype).replace(role="input")


def make_exact_case(*roots):
    return Case(*roots, runs=1, steps=0, tolerance=0.0)


def list_integers(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, limits.min // 2, 0, 1, 2, 7, limits.max // 2 + 1, limits.max - 1, limits.max]
    return np.array(values + ([-1, -7] if limits.min else []), dtype)


def generate_unary_cases():
    x = make_input(FLOATS)
    for name in ["ABS", "SIGN", "NEG", "FLOOR", "CEIL", "ROUND", "SQRT", "SQUARE"]:
        yield make_exact_case(Op(name, x))
    yield from (make_exact_case(Op(name, x)) for name in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"])
    for name in ["EXP", "LOG", "SIN", "COS", "TANH", "LOGISTIC", "ELU", "HARD_SWISH", "GELU"]:
        yield Op(name, x)
    yield Op("RSQRT", make_input(FLOATS[~IS_DENORMAL]))
    yield Op("GELU", x, approximate=True)
    yield Op("LEAKY_RELU", x, alpha=0.2)
    yield Op("FAKE_QUANT", x, min=-1.3, max=2.1, num_bits=6)
    yield Op("BUCKETIZE", x, out=tensor_type("int32"), boundaries=[-1.0, 0.0, 1e-41, 0.5])
    yield make_exact_case(Op("FLOOR", Op("SQRT", make_input(np.arange(4000) ** 2))))


def generate_conversion_cases():
    for dtype in ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16"]:
        yield make_exact_case(Op("CAST", make_input(FLOATS), out=tensor_type(dtype)))
    fp16_values = make_input([np.nan, np.inf, -np.inf, 65504, -65504, 255.5, -0.5], "float16")
    yield make_exact_case(*(Op("CAST", fp16_values, out=tensor_type(dtype)) for dtype in ("uint8", "int16", "int32")))
    for dtype in ("int32", "uint32", "int64"):
        x = make_input(list_integers(dtype), dtype)
        yield make_exact_case(
            *(Op("CAST", x, out=tensor_type(to)) for to in ("float32", "int8", "int32", "int64", "bool"))
        )
    # Just above a tie of two floats, which rounding twice turns into the tie.
    int64_values = make_input([2**32 + 2**31 + 2**8 + 1, 2**56 + 2**32 + 1, -(2**62 + 2**38 + 1)], "int64")
    yield make_exact_case(Op("CAST", int64_values, out=tensor_type("float32")))
    ties = make_input(np.float32(np.arange(-150, 150).reshape(2, 150) / 2) * np.float32([[0.3], [0.7]]))
    yield make_exact_case(Op("QUANTIZE", ties, out=tensor_type("int8", [0.3, 0.7], [1, -2], shape=ties.shape)))
    for dtype in ("int8", "uint8", "int16"):
        yield make_exact_case(Op("QUANTIZE", make_input(FLOATS[np.abs(FLOATS) < 1e6]), out=tensor_type(dtype, 0.3)))
    for scale in (0.37, 0.01, 0.004, 3.3e-6, 2e-7):
        yield make_exact_case(
            Op("QUANTIZE", quantized(997, dtype="int16", scale=0.01), out=tensor_type("int32", scale))
        )


def generate_binary_cases():
    a, b = (make_input(grid) for grid in np.meshgrid(FLOATS, FLOATS))
    for name in ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]:
        yield make_exact_case(Op(name, a, b))
    yield from (Op(name, a, b, fused_activation_function=RELU6) for name in ("ADD", "MUL", "DIV"))
    yield from (Op(name, a, b) for name in ("SQUARED_DIFFERENCE", "POW", "ATAN2"))
    # A device that flushes a denormal multiplies it with an infinity to NaN.
    yield Op("PRELU", *(make_input(grid) for grid in np.meshgrid(FLOATS[~IS_DENORMAL], FLOATS[~IS_DENORMAL])))
    yield from (Op(name, a, b, out=BOOL) for name in COMPARISONS)
    x = make_input(FLOATS)
    for constant in (0.0, -0.0, 1.0, np.inf, np.nan):
        yield make_exact_case(
            *(Op(name, x, constant) for name in ("MUL", "DIV", "MAXIMUM", "MINIMUM")),
            *(Op(name, x, constant, out=BOOL) for name in COMPARISONS),
            *(Op("DIV", 1.0, Op(name, x, constant)) for name in ("ADD", "SUB")),
        )
    yield from (Op("POW", x, exponent) for exponent in (2.0, 3.0, 0.5, -1.0))
    for dtype in ("int32", "int64"):
        values = list_integers(dtype)
        a, b = (make_input(grid, dtype) for grid in np.meshgrid(values, values))
        yield from (Op(name, a, b) for name in ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"])
        yield from (Op(name, a, b, out=BOOL) for name in COMPARISONS)
        # The CPU traps on the lowest value divided by -1.
        a, b = (make_input(grid, dtype) for grid in np.meshgrid(values[1:], values[values != 0]))
        yield from (
            Op(name, a, b) for name in (("DIV", "FLOOR_DIV", "FLOOR_MOD") if dtype == "int32" else ["FLOOR_MOD"])
        )


def generate_division_cases():
    # The CPU rejects a zero divisor of FLOOR_DIV.
    pairs = [np.meshgrid(FLOATS, FLOATS[FLOATS != 0])]
    factors, divisors = np.meshgrid(np.arange(-32, 32), np.arange(1, 257, 4))
    pairs += [(factors * divisors, divisors), (factors * divisors / 10, divisors / 10)]
    rng = np.random.default_rng(0)
    pairs += [rng.uniform(-1, 1, (2, 2048)) * 2.0 ** rng.integers(-16, 16, (2, 2048))]
    for dividends, divisors in pairs:
        a, b = make_input(dividends), make_input(divisors)
        yield from (make_exact_case(Op(name, a, b)) for name in ("FLOOR_DIV", "FLOOR_MOD"))
        yield make_exact_case(Op("DIV", a, b), Op("CAST", Op("DIV", a, b), out=tensor_type("int32")))
    tenths = make_input(np.arange(1, 1001) / 10)
    yield make_exact_case(Op("FLOOR_DIV", tenths, 0.1), Op("ROUND", Op("DIV", tenths, 0.2)))


def add_extreme_values(spec):
    """Each of the first entries along axis 0 has one extreme element."""

    def generate_values(rng, shape):
        array = spec.generate_values(rng).reshape(shape[0], -1)
        array[np.arange(len(EXTREMES)), rng.integers(array.shape[1], size=len(EXTREMES))] = EXTREMES
        # Vectors that pad K repeat the last one.
        array[len(EXTREMES), -1] = -np.inf
        return array

    return spec.replace(values=generate_values)


def generate_contraction_cases():
    """The reference kernels clamp an infinite result to FLT_MAX, so TANH follows to make the CPU's kernels agree."""
    for k in (3, 12, 64, 100):
        x = add_extreme_values(real(64, k))
        for matrix in (make_weights(24, k), const(np.full((24, k), 0.5)), real(24, k, low=-0.5, high=0.5)):
            yield Op("TANH", Op("FULLY_CONNECTED", x, matrix, None))
        yield Op(
            "TANH", Op("FULLY_CONNECTED", real(64, k, low=-1, high=1), add_extreme_values(make_weights(24, k)), None)
        )
    yield Op("BATCH_MATMUL", add_extreme_values(real(6, 17, 20, low=-1, high=1)), real(6, 20, 24, low=-1, high=1))
    yield Op("BATCH_MATMUL", real(6, 17, 20, low=-1, high=1), add_extreme_values(real(6, 20, 24, low=-1, high=1)))
    for channels, kernel, options in (
        (3, (16, 3, 3, 3), make_window_options((2, 2), activation=RELU6)),
        (12, (16, 3, 3, 12), make_window_options(padding=VALID, activation=RELU)),
        (32, (32, 3, 3, 4), make_window_options()),
        (32, (32, 3, 3, 8), make_window_options()),
    ):
        yield Op(
            "TANH",
            Op(
                "CONV_2D",
                add_extreme_values(real(6, 8, 8, channels)),
                make_weights(*kernel),
                make_weights(kernel[0]),
                **options,
            ),
        )
    for size, stride in ((3, 2), (5, 3), (1, 2)):
        inputs = (
            [6, 4 * stride, 4 * stride, 8],
            make_weights(8, size, size, 8),
            add_extreme_values(real(6, 4, 4, 8)),
            make_weights(8),
        )
        yield Op("TANH", Op("TRANSPOSE_CONV", *inputs, like=2, **make_window_options((stride, stride))))
    # The first layer's padding channels must not reach the second.
    hidden = Op(
        "CONV_2D",
        add_extreme_values(real(6, 8, 8, 4)),
        make_weights(1, 1, 1, 4),
        make_weights(1),
        **make_window_options(),
    )
    yield Op("TANH", Op("CONV_2D", hidden, make_weights(8, 1, 1, 1), make_weights(8), **make_window_options()))


def generate_reduction_cases():
    rows = np.stack(np.meshgrid(*[[np.nan, -np.nan, np.inf, -np.inf, 1, -0.0, 0, FLOAT32.tiny]] * 3), -1).reshape(-1, 3)
    for x, axis in ((make_input(rows), 1), (make_input(rows.T), 0)):
        yield from (Op(name, x, [axis]) for name in ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"])
        yield from (Op(name, x, axis, out=tensor_type("int32"), output_type=2) for name in ("ARG_MAX", "ARG_MIN"))
        yield Op("CUMSUM", x, axis)
    yield from (
        Op(name, make_input(rows), **options)
        for name, options in (("SOFTMAX", {"beta": 1.0}), ("LOG_SOFTMAX", {}), ("L2_NORMALIZATION", {}))
    )
    image = make_input(rows.reshape(1, -1, 3, 1))
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
        yield Op(name, image, filter_height=1, filter_width=3, **make_window_options(padding=SAME))
    yield Op("RESIZE_BILINEAR", make_input(rows.reshape(-1, 1, 3, 1)), [1, 6])


def generate_cases():
    for group in (
        generate_unary_cases,
        generate_conversion_cases,
        generate_binary_cases,
        generate_division_cases,
        generate_contraction_cases,
        generate_reduction_cases,
    ):
        yield from (Case(entry, runs=1) if isinstance(entry, Op) else entry for entry in group())

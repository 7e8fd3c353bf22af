"""Elementwise ops and conversions."""

import numpy as np

from ..models import RELU, RELU6, RELU_N1_TO_1, Case, Op, boolean, const, integer, quantized, real, tensor_type

BOOL = tensor_type("bool")
BROADCASTS = [((2, 3, 5), (5,)), ((7, 1), (1, 3)), ((), (2, 1, 3)), ((2, 1, 3, 1, 2), (3, 1, 5, 1))]


def make_nonzero(*shape, dtype="int32"):
    return integer(*shape, dtype=dtype).replace(values=lambda rng, shape: rng.choice([-7, -3, -1, 1, 2, 5], shape))


def make_large_int64(*shape):
    return integer(*shape, low=-(2**50), high=2**50, dtype="int64")


def generate_unary_cases():
    names = "ABS SQUARE SIGN NEG FLOOR CEIL ROUND EXP SIN COS TANH LOGISTIC RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU"
    yield from (Op(name, real(3, 7, low=-7, high=7)) for name in [*names.split(), "HARD_SWISH", "GELU"])
    yield from (Op(name, real(1, 13, low=0.01, high=9)) for name in ("SQRT", "RSQRT", "LOG"))
    yield from (Op(name, integer(5, 1)) for name in ("ABS", "NEG", "SIGN"))
    yield Op("NEG", make_large_int64(3))
    yield Case(Op("ABS", integer(5, low=0, high=2**32 - 1, dtype="uint32")), reference=np.abs)
    yield Op("ROUND", real(6).replace(values=[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]))
    yield Op("LOGISTIC", real(5).replace(values=[-200, -20, 0, 20, 200]))
    yield Op("GELU", real(2, 11, low=-6, high=6), approximate=True)
    yield Op("LEAKY_RELU", real(), alpha=0.2)
    yield Op("LOGICAL_NOT", boolean(7))
    yield Op("BUCKETIZE", real(3, 5), out=tensor_type("int32"), boundaries=[-1.0, 0.0, 0.5])
    yield Op("BUCKETIZE", integer(11), out=tensor_type("int32"), boundaries=[-4.0, 0.0, 3.0])
    yield Case(Op("STABLEHLO_CBRT", real(9)), reference=np.cbrt)


def generate_quantized_unary_cases():
    for dtype, mid_zero_point, min_value in (("int8", 0, -128), ("uint8", 128, 0)):
        x = quantized(3, 67, dtype=dtype)
        yield Op("LOGISTIC", x, out=tensor_type(dtype, 1 / 256, min_value))
        yield Op("TANH", x, out=tensor_type(dtype, 1 / 128, mid_zero_point))
        yield Op("LEAKY_RELU", x, out=tensor_type(dtype, 0.03, mid_zero_point - 60), alpha=0.3)
        yield Op("GELU", x, out=tensor_type(dtype, 0.03, min_value + 9))
        yield Op("PRELU", x, quantized(67, dtype=dtype, scale=0.01).const, out=tensor_type(dtype, 0.06, mid_zero_point))
        for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"):
            yield Op(name, x, out=tensor_type(dtype, 0.03, min_value + 40))
    x = quantized(131)
    yield from (Op(name, x, out=tensor_type("int8", 0.04, -100)) for name in ("ABS", "ELU", "EXP"))
    yield Op("RSQRT", quantized(61, zero=-128), out=tensor_type("int8", 0.02, -128))
    for scale in (1 / 4096, 0.00011, 0.0203):
        x = quantized(997, dtype="int16", scale=scale, high=min(32767, int(9 / scale)), low=-min(32767, int(9 / scale)))
        yield Case(*(Op(name, x, out=tensor_type("int16", 1 / 32768)) for name in ("LOGISTIC", "TANH")), steps=0)
    yield Op("LOGISTIC", quantized(61, dtype="int16", scale=16.9, low=-3, high=3), out=tensor_type("int16", 1 / 32768))
    # The CPU's product with this scale wraps.
    x = quantized(61, dtype="int16", scale=16.9)
    yield Case(Op("TANH", x, out=tensor_type("int16", 1 / 32768)), reference=lambda x: np.sign(x) * 32767)
    x = quantized(131, dtype="int16", scale=0.001)
    yield from (Op(name, x, out=tensor_type("int16", 0.0013)) for name in ("ABS", "RELU"))
    yield Op("LEAKY_RELU", x, out=tensor_type("int16", 0.0013), alpha=0.1)


def generate_binary_cases():
    for i, name in enumerate(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")):
        yield from (Op(name, real(*a), real(*b)) for a, b in (BROADCASTS[i % 4], BROADCASTS[(i + 3) % 4]))
        yield Op(name, integer(3, 1, 5), integer(2, 1))
    for name, activation in (("ADD", RELU), ("SUB", RELU6), ("MUL", RELU_N1_TO_1)):
        yield Op(name, real(2, 7, high=9), real(7).const, fused_activation_function=activation)
        yield Op(name, integer(2, 7), integer(2, 7), fused_activation_function=activation)
        yield Op(name, make_large_int64(5), integer(5, dtype="int64"))
    for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        yield Op(name, real(3, 11, low=-20, high=20), make_nonzero(11, dtype="float32"))
        yield Op(name, integer(3, 11, low=-(2**31) + 1, high=2**31 - 1), make_nonzero(3, 1))
    yield Op("FLOOR_MOD", real(31, low=-1000, high=1000), real(31, low=0.1, high=0.9))
    dividends = real(8, 1).replace(values=[6, 1e10, -3.3e17, 3e38, -1e-30, 0, 2**24 + 2, np.inf])
    divisors = real(7).replace(values=[3, -0.7, 1e-20, 1e10, 2e38, -np.inf, 0])
    yield Op("FLOOR_MOD", dividends.const, divisors.const)
    yield Op("FLOOR_MOD", real(31, low=-6e4, high=6e4), real(31, low=1e-4, high=2e-4))
    yield Op("FLOOR_MOD", make_large_int64(13), make_nonzero(13, dtype="int64"))
    yield Op("FLOOR_DIV", integer(13, dtype="int8"), make_nonzero(13, dtype="int8"))
    yield Op("MAXIMUM", make_large_int64(7), make_large_int64(1))
    yield Op("POW", real(3, 5, low=0.1), real(5))
    yield from (Op("POW", real(7), exponent) for exponent in (2.0, 3.0, 5.0))
    yield Op("POW", integer(9, low=-5, high=5), integer(9, low=0, high=9))
    yield Op("ATAN2", real(17), real(17))
    yield Op("PRELU", real(1, 3, 2, 5), real(1, 1, 5).const)
    yield Op("ADD_N", real(3, 5), real(3, 5), real(3, 5))
    yield Op("ADD_N", integer(7), integer(7))
    yield Op("ADD_N", *(real(3) for _ in range(67)))
    yield from (Op(name, boolean(3, 5), boolean(5)) for name in ("LOGICAL_AND", "LOGICAL_OR"))
    for dtype, low, high in (("int8", -128, 127), ("uint16", 0, 65535), ("uint32", 0, 2**32 - 1)):
        bits = integer(11, low=low, high=high, dtype=dtype)
        yield Op("BITWISE_XOR", bits, bits.replace())
        yield Op("RIGHT_SHIFT", bits, integer(11, low=0, high=7, dtype=dtype))
    yield from (Op(f"STABLEHLO_{name}", real(3, 5), real(3, 5)) for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"))
    yield Op("STABLEHLO_AND", integer(9), integer(9))
    yield Op("STABLEHLO_SHIFT_LEFT", integer(9, low=0), integer(9, low=0, high=20))
    yield Case(
        Op("STABLEHLO_REMAINDER", real(19, low=-9, high=9), make_nonzero(19, dtype="float32")), reference=np.fmod
    )
    yield Case(Op("STABLEHLO_REMAINDER", integer(19, low=-99), make_nonzero(19)), reference=np.fmod)
    clamp = Op("STABLEHLO_CLAMP", real(high=0), real(3, 5), real(3, 5, low=0))
    yield Case(clamp, reference=lambda low, x, high: np.clip(x, low, high))


def generate_quantized_binary_cases():
    for dtype, scale, zero in (("int8", 0.05, 5), ("uint8", 0.05, 140), ("int16", 0.0002, 0)):
        a, b = quantized(3, 37, dtype=dtype, scale=scale), quantized(37, dtype=dtype, scale=scale * 0.7, zero=zero)
        extra = {"pot_scale_int16": False}
        yield Case(
            Op("ADD", a, b, out=tensor_type(dtype, scale * 1.3, zero), fused_activation_function=RELU6, **extra),
            Op("SUB", a, b, out=tensor_type(dtype, scale * 1.3, zero), **extra),
            Op("MUL", a, b, out=tensor_type(dtype, scale * 3, zero), fused_activation_function=RELU),
            steps=0 if dtype == "int16" else 1,
        )
        yield Case(Op("MAXIMUM", a, a.replace()), steps=0)
    # These products exceed 32 bits before saturation, and the CPU's result wraps.
    for scale in (1 / 64, 2**-20):
        a, b = quantized(41, dtype="int16", scale=1.0), quantized(41, dtype="int16", scale=1.0, low=-1, high=1)
        yield Case(
            *(Op("MUL", *pair, out=tensor_type("int16", scale)) for pair in ((a, a), (b, b))),
            reference=lambda a, b, scale=scale: tuple(np.minimum(x.astype(float) ** 2 / scale, 32767) for x in (a, b)),
        )
    yield Op("SQUARED_DIFFERENCE", quantized(41), quantized(41, scale=0.03), out=tensor_type("int8", 0.4, -128))
    yield Op(
        "DIV", quantized(41, dtype="uint8"), quantized(41, dtype="uint8", low=140), out=tensor_type("uint8", 0.04, 128)
    )
    yield Op("LESS", quantized(41, scale=0.0625), quantized(41, scale=0.03125, zero=9), out=BOOL)


def generate_comparison_and_select_cases():
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        value_range = {"low": -2, "high": 2}
        yield Op(
            name, integer(3, 5, dtype="float32", **value_range), integer(5, dtype="float32", **value_range), out=BOOL
        )
        yield Op(name, *(integer(13, low=2**40, high=2**40 + 2, dtype="int64") for _ in "ab"), out=BOOL)
    yield Op("EQUAL", boolean(7), boolean(7), out=BOOL)
    yield Op("SELECT", boolean(3), real(3, 5), real(3, 5), like=1)
    yield Op("SELECT", boolean(2, 3), make_large_int64(2, 3), make_large_int64(2, 3), like=1)
    yield Op("SELECT_V2", boolean(3, 1), real(5), real(2, 1, 1), like=1)
    yield Case(Op("SELECT_V2", boolean(5), *(quantized(5, dtype="uint8") for _ in "ab"), like=1), steps=0)


def generate_conversion_cases():
    sources = [real(11, low=0, high=99), integer(11, low=-70000, high=70000), make_large_int64(11), boolean(11)]
    for x in [*sources, quantized(11, dtype="uint8")]:
        targets = ("float32", "int32", "int64", "bool", "uint8", "int16")
        yield Case(*(Op("CAST", x, out=tensor_type(dtype)) for dtype in targets))
    yield Op("CAST", real(11, low=-99, high=99), out=tensor_type("int32"))
    yield Op("CAST", Op("CAST", real(11), out=tensor_type("float16")), out=tensor_type("float32"))
    yield Op("BITCAST", real(3, 2), out=tensor_type("int32"))
    yield Op("BITCAST", integer(3, low=-(2**30), high=2**30), out=tensor_type("int8"))
    yield Op("BITCAST", integer(3, 4, low=-30000, high=30000, dtype="int16"), out=tensor_type("int64"))
    yield Op("BITCAST", make_large_int64(3), out=tensor_type("uint32"))
    types = [tensor_type("int8", 0.013, -7), tensor_type("uint8", 0.013, 99), tensor_type("int16", 0.00005)]
    yield from (Op("QUANTIZE", real(5, 13), out=to) for to in types)
    yield from (Op("DEQUANTIZE", quantized(13, dtype=x.dtype), out=tensor_type("float32")) for x in types)
    for source, to in (("int8", 0), ("int8", 1), ("uint8", 0), ("uint8", 1), ("int16", 0), ("int16", 2)):
        yield Op("QUANTIZE", quantized(61, dtype=source, scale=0.00004 if source == "int16" else 0.01), out=types[to])
    yield Case(Op("QUANTIZE", quantized(61, dtype="uint8", zero=128), out=tensor_type("int8", 0.05, 0)), steps=0)
    yield Op("QUANTIZE", quantized(61, dtype="int16", scale=0.01), out=tensor_type("int32", 0.004))
    by_channel = {"scale": [0.01, 0.02, 0.05], "zero": [1, -2, 3], "axis": 1}
    yield Op("QUANTIZE", real(2, 3, 5), out=tensor_type("int8", shape=(2, 3, 5)).replace(**by_channel))
    yield Op("DEQUANTIZE", quantized(2, 3, 5, **by_channel), out=tensor_type("float32"))
    yield Op("DEQUANTIZE", real(7, dtype="float16"), out=tensor_type("float32"))
    yield Op("ADD", real(3, 5), Op("DEQUANTIZE", quantized(3, 5, dtype="int4").const, out=tensor_type("float32")))
    yield Op("FAKE_QUANT", integer(43, low=-3, high=3, dtype="float32"), min=-1.3, max=2.1, num_bits=6)


def generate_spectral_cases():
    for shape, length in (((3, 1, 13), [1, 16]), ((2, 5, 9), [4, 8]), ((3, 7), [8, 8])):
        spectrum = Op("RFFT2D", real(*shape), const(length), out=tensor_type("complex64"))
        components = [Op(name, spectrum, out=tensor_type("float32")) for name in ("REAL", "IMAG", "COMPLEX_ABS")]
        yield Case(*components, name="RFFT2D")
    for size, squared in ((12, False), (64, True)):
        options = {"window_size": size, "stride": 7, "magnitude_squared": squared}
        yield Op("AudioSpectrogram", real(80, 2), custom=options)
    for min_value, max_value in ((20, 4000), (310, 7600)):
        options = {"lower_frequency_limit": min_value, "upper_frequency_limit": max_value}
        options |= {"filterbank_channel_count": 11, "dct_coefficient_count": 5}
        yield Op("Mfcc", real(2, 3, 129, low=0, high=9), [16000], custom=options)


def generate_cases():
    for group in (
        generate_unary_cases,
        generate_quantized_unary_cases,
        generate_binary_cases,
        generate_quantized_binary_cases,
        generate_comparison_and_select_cases,
        generate_conversion_cases,
        generate_spectral_cases,
    ):
        yield from group()

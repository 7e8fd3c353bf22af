"""The custom ops of transformers, against NumPy."""

import math

import numpy as np

from ..models import Case, Op, integer, quantized, real


def rotate_pairs(first, second, angle):
    rotated = (first + 1j * second) * np.exp(1j * angle)
    return rotated.real, rotated.imag


def compute_angles(positions, count, base=1e4):
    return positions[..., None] / base ** (np.arange(count) / count)


def rotate_halves(x, positions):
    angle = compute_angles(positions.reshape(-1, 1, 5), 4, base=500) * [1, 1, 1, 0]
    return np.concatenate(rotate_pairs(*np.split(x, 2, -1), angle), -1)


def rotate_image(x, positions):
    columns = np.broadcast_to(compute_angles(positions, 2), (3, 3, 2))
    angle = np.concatenate([columns, columns.swapaxes(0, 1)], -1)
    return np.stack(rotate_pairs(x[..., ::2], x[..., 1::2], angle), -1).reshape(x.shape)


def add_positions(x, positions):
    angle = positions / np.logspace(0, 4, 3)
    return x + np.concatenate([np.sin(angle), np.cos(angle)], -1)


def generate_embedding_cases():
    name = "custom_call.rotary_positional_embedding"
    for positions in (integer(5, low=0, high=40), integer(2, 1, 5, 1, low=0, high=40, dtype="float32")):
        options = {"base": 500.0, "proportion": 0.75}
        yield Case(Op("odml.rope", real(2, 3, 5, 8), positions, custom=options), reference=rotate_halves)
    yield Case(Op(name, real(1, 3, 3, 8), integer(3, low=0), custom={"kernel_type": 1}), reference=rotate_image)
    yield Case(
        Op(name, real(1, 2, 7, 3), real(1, 2, 7, 3), integer(1, 7, low=0), count=2),
        reference=lambda first, second, positions: rotate_pairs(first, second, compute_angles(positions, 3)),
    )
    positions = integer(1, 1, 5, 1, low=0, high=40, dtype="float32")
    yield Case(Op("custom_call.absolute_positional_embedding", real(2, 3, 5, 6), positions), reference=add_positions)


def compute_mixture_of_experts(x, routing_weights, expert_indices, *tensors):
    *weights, expert_scales = tensors
    if len(weights) == 6:
        pairs = zip(weights[::2], weights[1::2], strict=True)
        weights = [w * scales.repeat(w.shape[3] // scales.shape[3], 3) for w, scales in pairs]
    gate, up, down = (w[:, expert_indices[0, 0], 0] for w in weights)
    gates, values = (np.einsum("td,ftad->taf", x[0], w) for w in (gate, up))
    hidden = gates * (1 + np.vectorize(math.erf)(gates / np.sqrt(2))) / 2 * values
    return np.einsum(
        "taf,dtaf,ta->td", hidden, down, routing_weights[0, 0] * expert_scales.ravel()[expert_indices[0, 0]]
    )[None]


def generate_mixture_of_experts_cases():
    shapes = [(10, 4, 1, 6), (10, 4, 1, 6), (6, 4, 1, 10)]
    floats = [real(*shape, low=-0.5, high=0.5) for shape in shapes]
    integers = [x for shape in shapes for x in (quantized(*shape, zero=0), real(*shape[:3], 2, low=0, high=0.01))]
    for weights in (floats, integers):
        inputs = real(1, 3, 6), real(1, 1, 3, 2, low=0), integer(1, 1, 3, 2, low=0, high=3)
        yield Case(
            Op("moe", *inputs, *weights, real(1, 1, 1, 4), custom={"activation": "gelu"}),
            reference=compute_mixture_of_experts,
        )


def generate_cases():
    for group in (generate_embedding_cases, generate_mixture_of_experts_cases):
        yield from group()

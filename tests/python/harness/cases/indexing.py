"""Gathers, scatters, segments and general windows."""

import numpy as np

from ..models import Case, Op, Subgraph, boolean, const, integer, quantized, real, tensor_type

FLOAT = tensor_type("float32")


def make_indices(*shape, limit, dtype="int32"):
    return integer(*shape, low=0, high=limit - 1, dtype=dtype)


def make_distinct_indices(*shape, limit):
    return integer(*shape).replace(values=lambda rng, shape: rng.permutation(limit)[: np.prod(shape)])


def generate_gather_cases():
    yield Op("GATHER", real(5, 7, 3), make_indices(2, 3, limit=7), axis=1)
    yield Op("GATHER", integer(5, low=-(2**50), high=2**50, dtype="int64"), make_indices(limit=5, dtype="int64"))
    yield Op("GATHER", real(2, 3, 5, 2), make_indices(2, 4, limit=5), axis=-2, batch_dims=1)
    yield Case(Op("GATHER", quantized(5, 3, dtype="uint8"), make_indices(4, limit=5, dtype="int16")), steps=0)
    yield Op("GATHER", Op("DEQUANTIZE", quantized(11, 3).const, out=FLOAT), make_indices(4, limit=11))
    yield Op("GATHER_ND", real(4, 5, 3), make_indices(2, 3, 2, limit=4))
    yield Op("GATHER_ND", boolean(4, 5), make_indices(2, limit=4, dtype="int64"))
    ids = make_indices(6, limit=7)
    yield Op("EMBEDDING_LOOKUP", ids, real(7, 3, 2), like=1)
    yield Op("EMBEDDING_LOOKUP", ids, quantized(7, 5, zero=0).const, out=FLOAT)
    yield Op("EMBEDDING_LOOKUP", ids, quantized(7, 6, dtype="int4", scale=np.linspace(0.1, 1, 7)).const, out=FLOAT)
    yield Op("HASHTABLE_LOOKUP", integer(9), [-7, -2, 0, 3, 4], real(5, 3), out=[FLOAT, tensor_type("uint8")])


def generate_scatter_cases():
    yield Op("SCATTER_ND", make_indices(7, 1, limit=5), real(7, 3), [5, 3], like=1)
    yield Op("SCATTER_ND", make_indices(2, 3, 2, limit=3), integer(2, 3), [3, 4], like=1)
    # Large enough for the sort-based lowering.
    yield Case(Op("SCATTER_ND", make_indices(600, 1, limit=120000), integer(600), [120000], like=1), runs=1)
    ids = integer(700, low=-1, high=3).replace(values=lambda rng, shape: rng.choice([-1, 0, 5, 5, 5, 99999], shape))
    yield Case(Op("UNSORTED_SEGMENT_SUM", integer(700), ids, 100000), runs=1)
    yield Op("SPARSE_TO_DENSE", make_distinct_indices(4, limit=9), [9], real(4), real(), like=2)
    yield Op("SPARSE_TO_DENSE", make_indices(5, 2, limit=3), [3, 4], integer(), 7, like=2)
    yield Op("SPARSE_TO_DENSE", make_indices(limit=3), [3], 1.0, 0.0, like=2)
    for name in ("SUM", "PROD", "MIN", "MAX"):
        yield Op(f"UNSORTED_SEGMENT_{name}", real(7, 3), integer(7, low=-1, high=3), 5)
        yield Op(f"UNSORTED_SEGMENT_{name}", integer(2, 3), make_indices(2, 3, limit=4), 4)
    yield Op("SEGMENT_SUM", real(6, 3), [0, 0, 1, 2, 2, 2])
    coordinates = [[0, 0], [0, 1], [2, 0], [2, 1], [2, 2]]
    for combiner in range(3):
        inputs = make_indices(5, limit=7), coordinates, [3, 3], real(5, low=0.5), real(7, 2, 3)
        yield Op("EMBEDDING_LOOKUP_SPARSE", *inputs, out=FLOAT, combiner=combiner)


def generate_projection_cases():
    seeds = integer(3, 5, dtype="float32")
    yield Op("LSH_PROJECTION", seeds, integer(6), like=1, type=1)
    yield from (Op("LSH_PROJECTION", seeds, integer(4, n), real(4), like=1, type=2) for n in (3, 4, 7))


def build_reduction_body(name):
    return Subgraph([real(), real()], lambda a, b: Op(name, a, b) if name else b)


def generate_stablehlo_cases():
    axes = {"offset_dims": [2, 3], "collapsed_slice_dims": [0], "start_index_map": [1, 0], "index_vector_dim": 2}
    inputs = real(3, 4, 2), make_indices(2, 3, 2, limit=3, dtype="int64")
    yield Op("STABLEHLO_GATHER", *inputs, out=tensor_type("float32", shape=(2, 3, 2, 2)), slice_sizes=[1, 2, 2], **axes)
    axes = {"offset_dims": [0], "collapsed_slice_dims": [1], "start_index_map": [1], "index_vector_dim": 1}
    yield Case(
        Op("STABLEHLO_GATHER", real(3, 5), integer(4, low=-2, high=7), slice_sizes=[3, 1], **axes),
        reference=lambda x, at: x[:, at.clip(0, 4)],
    )
    axes = {"update_window_dims": [2, 3], "inserted_window_dims": [0], "index_vector_dim": 2}
    axes |= {"scatter_dims_to_operand_dims": [1, 0]}
    for name in ("STABLEHLO_ADD", "STABLEHLO_MAXIMUM", None):
        inputs = real(3, 4, 2), make_indices(2, 3, 2, limit=3, dtype="int64"), real(2, 3, 2, 2)
        yield Op("STABLEHLO_SCATTER", *inputs, update_computation_subgraph_index=build_reduction_body(name), **axes)
    sizes = {"window_dimensions": [2, 3], "window_strides": [2, 1], "base_dilations": [2, 1]}
    sizes |= {"window_dilations": [1, 2], "padding": [1, 2, -1, 3]}
    for name in ("STABLEHLO_ADD", "STABLEHLO_MAXIMUM"):
        yield Op(
            "STABLEHLO_REDUCE_WINDOW", real(4, 7), real(1), body_subgraph_index=build_reduction_body(name), **sizes
        )
    sizes = [const(values, "int64") for values in ([2, 3], [1, 2], [2, 1])]
    yield from (Op("REDUCE_WINDOW", real(5, 7), real(), *sizes, reduce_function=function) for function in (1, 2, 3))


def generate_cases():
    for group in (generate_gather_cases, generate_scatter_cases, generate_projection_cases, generate_stablehlo_cases):
        yield from group()

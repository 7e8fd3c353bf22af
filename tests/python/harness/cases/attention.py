"""The attention patterns that exporters emit, and similar patterns that must not be fused."""

import numpy as np

from ..models import Case, Op, boolean, const, real, tensor_type

BATCH, HEADS, QUERIES, KEYS, HEAD_SIZE = 2, 3, 125, 381, 16
ABOVE_DIAGONAL = np.triu(np.ones((QUERIES, KEYS), bool), 1)


def project_heads(tokens, head_size=HEAD_SIZE):
    """Returns a projection, reshaped and transposed to [batch, heads, tokens, head_size]."""
    x = Op(
        "FULLY_CONNECTED",
        real(BATCH, tokens, 8),
        real(HEADS * head_size, 8, low=-0.4, high=0.4).const,
        None,
        keep_num_dims=True,
    )
    return Op("TRANSPOSE", Op("RESHAPE", x, [BATCH, tokens, HEADS, head_size]), [0, 2, 1, 3])


def compute_scores(queries=None, keys=None):
    return Op("BATCH_MATMUL", queries or project_heads(QUERIES), keys or project_heads(KEYS), adj_y=True)


def apply_softmax(x):
    return Op("SOFTMAX", x, beta=0.25)


def apply_pv_matmul(weights, values=None):
    return Op("BATCH_MATMUL", weights, values or project_heads(KEYS))


def merge_heads(x):
    return Op("RESHAPE", Op("TRANSPOSE", x, [0, 2, 1, 3]), [BATCH, QUERIES, -1])


def build_masked_attention(mask):
    return apply_pv_matmul(apply_softmax(Op("ADD", compute_scores(), mask)))


def build_attention_with_heads_in_batch():
    def flatten_heads(tokens):
        return Op("RESHAPE", project_heads(tokens), [-1, tokens, HEAD_SIZE])

    per_head_scores = Op(
        "RESHAPE", compute_scores(flatten_heads(QUERIES), flatten_heads(KEYS)), [BATCH, HEADS, QUERIES, KEYS]
    )
    weights = Op("RESHAPE", apply_softmax(Op("ADD", per_head_scores, real(BATCH, 1, 1, KEYS))), [-1, QUERIES, KEYS])
    return merge_heads(Op("RESHAPE", apply_pv_matmul(weights, flatten_heads(KEYS)), [BATCH, HEADS, QUERIES, HEAD_SIZE]))


def build_decomposed_softmax(exponential=lambda x: Op("EXP", x), axis=3):
    x = compute_scores()
    exponentials = exponential(Op("SUB", x, Op("REDUCE_MAX", x, [axis], keep_dims=True)))
    return Op("DIV", exponentials, Op("SUM", exponentials, [axis], keep_dims=True))


def build_case_with_weights_output():
    weights = apply_softmax(compute_scores())
    return Case(apply_pv_matmul(weights), weights)


FUSIBLE = {
    "joined heads": merge_heads(apply_pv_matmul(apply_softmax(compute_scores()))),
    "scaled queries and keys": apply_pv_matmul(
        apply_softmax(compute_scores(Op("MUL", project_heads(QUERIES), 0.7), Op("MUL", project_heads(KEYS), -1.5)))
    ),
    "heads in the batch": build_attention_with_heads_in_batch(),
    "written out": apply_pv_matmul(build_decomposed_softmax()),
    "causal": build_masked_attention(const(np.where(ABOVE_DIAGONAL, -np.inf, 0))),
    "the first keys masked": build_masked_attention(const(np.where(np.arange(KEYS) < KEYS - 3, -np.inf, 0))),
    "all keys masked": build_masked_attention(const(np.full(KEYS, np.finfo("float32").min))),
    "selected": apply_pv_matmul(
        apply_softmax(Op("SELECT_V2", boolean(BATCH, 1, 1, KEYS), compute_scores(), -1e9, like=1))
    ),
    "shared keys": apply_pv_matmul(
        apply_softmax(compute_scores(keys=real(BATCH, 1, KEYS, HEAD_SIZE))), real(BATCH, 1, KEYS, 24)
    ),
    "odd channels": merge_heads(
        apply_pv_matmul(
            apply_softmax(compute_scores(project_heads(QUERIES, 5), project_heads(KEYS, 5))), project_heads(KEYS, 11)
        )
    ),
    "transposed values": Op("BATCH_MATMUL", apply_softmax(compute_scores()), real(BATCH, HEADS, 7, KEYS), adj_y=True),
    "quantized result": Op(
        "QUANTIZE",
        apply_pv_matmul(apply_softmax(compute_scores()), project_heads(KEYS, 8)),
        out=tensor_type("int8", 0.02),
    ),
}
NOT_FUSIBLE = {
    "over the queries": apply_pv_matmul(build_decomposed_softmax(axis=2)),
    "another power": apply_pv_matmul(build_decomposed_softmax(lambda x: Op("LOGISTIC", x))),
    "roots of the weights": apply_pv_matmul(Op("SQRT", apply_softmax(compute_scores()))),
    "reversed weights and a mask": apply_pv_matmul(
        Op("MUL", Op("REVERSE_V2", apply_softmax(compute_scores()), [3]), real(KEYS))
    ),
    "log-softmax": apply_pv_matmul(Op("LOG_SOFTMAX", compute_scores())),
    "weights wanted too": build_case_with_weights_output(),
}


def generate_cases():
    for name, entry in (FUSIBLE | NOT_FUSIBLE).items():
        yield Case(*(entry.roots if isinstance(entry, Case) else [entry]), name=f"attention, {name}", runs=1)

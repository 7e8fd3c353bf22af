"""Calls, branches, loops and resource variables."""

import numpy as np

from ..models import Case, Op, Subgraph, boolean, const, integer, quantized, real, tensor_type

BOOL = tensor_type("bool")


def get_types(values):
    return Subgraph(values, lambda *parameters: []).parameters


def build_while(values, condition, body):
    options = {"cond_subgraph_index": Subgraph(values, condition), "body_subgraph_index": Subgraph(values, body)}
    return Op("WHILE", *values, out=get_types(values), **options)


def build_counted_loop(count, values, body):
    """`body` takes the counter and the values. The outputs are the counter, `count`, and then `values`."""
    return build_while(
        [const(0), count, *values],
        lambda i, n, *_: Op("LESS", i, n, out=BOOL),
        lambda i, n, *rest: [Op("ADD", i, 1), n, *body(i, *rest)],
    )


def build_if(condition, values, then, otherwise):
    options = {"then_subgraph_index": Subgraph(values, then), "else_subgraph_index": Subgraph(values, otherwise)}
    return Op("IF", condition, *values, out=get_types(values[:1]), **options)


class Variable:
    def __init__(self, name, initial):
        self.name, self.initial = name, initial

    def get_handle(self):
        return Op("VAR_HANDLE", out=tensor_type("resource"), shared_name=self.name, container="")

    def read(self):
        return Op("READ_VARIABLE", self.get_handle(), out=self.initial)

    def assign(self, value):
        return Op("ASSIGN_VARIABLE", self.get_handle(), value, out=[])

    def initialize(self):
        return Op("CALL_ONCE", out=[], init_subgraph_index=Subgraph([], lambda: self.assign(self.initial)))


def halve_and_add(x, y):
    return Op("ADD", Op("MUL", x, 0.5), y)


def write_row(i, rows, x):
    """Writes row `i` in the way that Keras writes a loop's outputs."""
    row = Op("EXPAND_DIMS", Op("TANH", Op("GATHER", x, i)), 0)

    def pair(first, second):
        return Op("CONCATENATION", Op("RESHAPE", first, [1]), [second])

    before = Op("SLICE", rows, [0, 0], pair(i, -1))
    after = Op("SLICE", rows, pair(Op("ADD", i, 1), 0), [-1, -1])
    return [Op("CONCATENATION", before, row, after), x]


def update_row(i, rows, x):
    row = Op("EXPAND_DIMS", Op("GATHER", x, i), 0)
    return [Op("DYNAMIC_UPDATE_SLICE", rows, Op("NEG", row), Op("PACK", i, 0, values_count=2)), x]


def generate_branch_cases():
    pair = [real(3, 5), real(5)]
    for condition in (boolean(1), const([True]), const([False])):
        yield Case(build_if(condition, pair, halve_and_add, lambda x, y: Op("SUB", x, y)), runs=6)
    bodies = [Subgraph(pair[:1], lambda x, name=name: Op(name, x)) for name in ("NEG", "ABS", "TANH")]
    choice = Op(
        "STABLEHLO_CASE", integer(low=-1, high=3), pair[0], out=get_types(pair[:1]), branch_subgraph_indices=bodies
    )
    yield Case(choice, runs=6)
    options = {"decomposition_subgraph_index": Subgraph(pair, halve_and_add), "composite_attributes": [0, 0, 1]}
    yield Op("STABLEHLO_COMPOSITE", *pair, out=get_types(pair[:1]), name="example.halve_and_add", **options)


def generate_loop_cases():
    def count():
        return integer(low=0, high=4)

    for trip_count in (const(3), const(0), count()):
        result = build_counted_loop(trip_count, [real(2, 3), real(3)], lambda _, x, y: [halve_and_add(x, y), y])
        yield Case(result[0], Op("EXP", result[2]), runs=4, name="WHILE")
    for trip_count, body in ((const(4), write_row), (const(3), update_row), (count(), update_row)):
        yield Case(build_counted_loop(trip_count, [const(np.zeros((4, 3))), real(4, 3)], body)[2], runs=3)
    yield Case(build_counted_loop(const(2), [real(1)], lambda _, x: [Op("CONCATENATION", x, Op("NEG", x))])[2])
    # One constant that an op of the body needs in two forms.
    square = Op("DEQUANTIZE", quantized(3, 3, zero=0).const, out=tensor_type("float32"))
    yield Case(
        build_counted_loop(const(2), [real(3, 3)], lambda _, x: [Op("ADD", x, Op("BATCH_MATMUL", square, square))])[2]
    )
    # More iterations than the unrolling limit.
    yield Case(build_counted_loop(const(1030), [const(0)], lambda i, total: [Op("ADD", total, i)])[2], runs=1)

    first = build_counted_loop(count(), [integer(3)], lambda i, x: [Op("ADD", x, i)])
    second = build_counted_loop(first[0], [first[2]], lambda _, x: [Op("MUL", x, 2)])
    yield Case(second[2], runs=4, name="WHILE after WHILE")
    nested = build_counted_loop(
        count(),
        [integer(3)],
        lambda i, x: [build_counted_loop(i, [x], lambda j, y: [Op("SUB", Op("ADD", y, y), j)])[2]],
    )
    yield Case(nested[2], runs=4, name="WHILE in WHILE")

    # The loop would never end for the inputs that do not reach it.
    def count_down(x):
        return build_while([x], lambda y: Op("NOT_EQUAL", y, 0, out=BOOL), lambda y: Op("SUB", y, 1))

    x = integer(1, low=-3, high=3)
    yield Case(
        build_if(Op("GREATER", x, 0, out=BOOL), [x], count_down, lambda y: Op("NEG", y)), runs=6, name="WHILE in IF"
    )


def generate_variable_cases():
    total = Variable("total", real(2, 3).const)
    updated = halve_and_add(total.read(), real(2, 3))
    yield Case(total.initialize(), total.read(), total.assign(updated), total.read(), runs=4)

    history = Variable("history", quantized(4, dtype="uint8").const)
    shifted = Op("CONCATENATION", Op("SLICE", history.read(), [1], [3]), quantized(1, dtype="uint8"))
    yield Case(history.initialize(), history.assign(shifted), shifted, runs=4, steps=0)

    hits = Variable("hits", const([0]))
    count = build_if(
        boolean(1),
        [integer(1)],
        lambda x: [hits.assign(Op("ADD", hits.read(), x)), Op("NEG", x)],
        lambda x: Op("ABS", x),
    )
    yield Case(hits.initialize(), count, hits.read(), runs=6, name="ASSIGN_VARIABLE in IF")

    counter = Variable("counter", const([5]))
    counting = build_counted_loop(integer(low=0, high=3), [], lambda i: [counter.assign(Op("ADD", counter.read(), i))])
    doubling = counter.assign(Op("MUL", counter.read(), 2))
    yield Case(counter.initialize(), doubling, counting[0], counter.read(), runs=5, name="ASSIGN_VARIABLE in WHILE")


def generate_cases():
    for group in (generate_branch_cases, generate_loop_cases, generate_variable_cases):
        yield from group()

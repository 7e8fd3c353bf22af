"""Seeded mutations of the test models. Most keep the file well formed, so that they reach the lowerings."""

import functools

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .cases import CASES
from .models import ModelWriter, pack_model

SMALL_VALUES = [-7, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 8, 17]
EXTREME_VALUES = [-(2**31), 2**16, 2**31 - 1]


@functools.cache
def serialize_seed_model(index):
    return ModelWriter([CASES[index]]).serialize()


def iterate_numeric_fields(table):
    """Yields (object, field name) for each number and numeric array in `table` and its nested tables."""
    for name, value in vars(table).items():
        children = value if isinstance(value, list) else [value]
        if children and hasattr(children[0], "Pack"):
            yield from (field for child in children for field in iterate_numeric_fields(child))
        elif isinstance(value, int | float | np.ndarray):
            yield table, name


def mutate_value(value, number, rng):
    if isinstance(value, float):
        return float(rng.choice([number, np.nan, np.inf, 1e-30]))
    if not isinstance(value, np.ndarray):
        return not value if isinstance(value, bool) else int(rng.choice([number, value + 1, rng.integers(210)]))
    items = value.view("int32") if value.dtype == "uint8" and value.size % 4 == 0 else value
    index = rng.integers(items.size + 1)
    edits = [np.r_[items[:index], number, items[index + 1 :]]] * 3 + [
        np.r_[items[:index], items[index + 1 :]],
        np.r_[1, items],
    ]
    return edits[rng.integers(len(edits))].astype(items.dtype).view(value.dtype)


def generate_mutant(seed):
    """Returns a mutated model file, and whether its values are small enough to run it."""
    rng = np.random.default_rng(seed)
    content = serialize_seed_model(seed % len(CASES))
    if rng.random() < 0.1:
        data = np.frombuffer(content, "uint8").copy()
        data[rng.integers(data.size, size=3)] = rng.integers(256, size=3)
        return data.tobytes(), False
    model = schema.ModelT.InitFromPackedBuf(content)
    candidates, is_small = list(iterate_numeric_fields(model)), rng.random() < 0.8
    for field_index in rng.integers(len(candidates), size=rng.integers(1, 4)):
        table, name = candidates[field_index]
        setattr(
            table,
            name,
            mutate_value(getattr(table, name), rng.choice(SMALL_VALUES if is_small else EXTREME_VALUES), rng),
        )
    try:
        return pack_model(model), is_small
    except (TypeError, OverflowError):  # The number does not fit its field.
        return content[: rng.integers(len(content))], False

"""Test cases for each op and edge-case shape, grouped by op family."""

from ..models import Case, Op
from . import (
    attention,
    contractions,
    control,
    elementwise,
    indexing,
    movement,
    recurrent,
    reductions,
    regressions,
    special,
    transformer,
    vision,
)


def collect_named_cases(module):
    family = module.__name__.rpartition(".")[2]
    cases = [Case(entry) if isinstance(entry, Op) else entry for entry in module.generate_cases()]
    counts = {}
    for case in cases:
        label = case.name or case.list_ops()[0].name
        counts[label] = counts.get(label, 0) + 1
        case.name = f"{label} #{counts[label]}"
    return family, cases


MODULES = elementwise, contractions, reductions, movement, indexing, recurrent, control, vision, transformer, attention
FAMILIES = dict(map(collect_named_cases, MODULES))
CASES = [case for cases in FAMILIES.values() for case in cases]
SPECIAL_CASES = collect_named_cases(special)[1]
REGRESSION_CASES = collect_named_cases(regressions)[1]

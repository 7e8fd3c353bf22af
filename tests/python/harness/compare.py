"""Runs cases on tflare and on the oracle, and reports the mismatches."""

import itertools

import numpy as np
from ai_edge_litert import interpreter as litert

import tflare

from .models import REFERENCE, ModelWriter, Op, get_declared_type

# The maximum error of a float, relative to its own magnitude or the RMS of its tensor.
TOLERANCE = {"fp32": 3e-5, "fp16": 1e-2}
# A device may flush a denormal result to zero, as XNNPACK does.
SMALLEST_NORMAL = float(np.finfo("float32").tiny)
CASES_PER_MODEL = 40


def create_cpu_interpreter(content, kernels=REFERENCE, **options):
    resolver = getattr(litert.OpResolverType, kernels)
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def create_gpu_interpreter(content, backend, precision="fp32", **options):
    """`backend` is BACKEND[:TARGET[:STORAGE]], and the target may be empty."""
    backend, *suffixes = backend.split(":")
    options |= {key: value for key, value in zip(("target", "storage"), suffixes, strict=False) if value}
    interpreter = tflare.Interpreter(model_content=content, backend=backend, precision=precision, **options)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, inputs):
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def find_mismatches(actual, expected, tolerance, typical_magnitude, steps, max_typical=1e30):
    """Returns a boolean mask. Integers may differ by `steps`. Floats above `max_typical` are left out of the RMS."""
    if expected.dtype.kind != "f":
        return np.abs(actual.astype("int64") - expected) > steps if steps else actual != expected
    tolerance = tolerance and max(tolerance, 2 * np.finfo(expected.dtype).eps)
    finite = expected[np.abs(expected.astype("float64")) < max_typical].astype("float64")
    typical_magnitude = max(typical_magnitude, np.sqrt(np.mean(finite**2)) if finite.size else 0)
    return ~np.isclose(
        actual, expected, rtol=tolerance, atol=max(tolerance * typical_magnitude, SMALLEST_NORMAL), equal_nan=True
    )


def describe_mismatch(actual, expected, *limits):
    """Returns the worst mismatch as text, or None. `limits` go to `find_mismatches`. Masked elements are skipped."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{list(actual.shape)}; expected {expected.dtype}{list(expected.shape)}"
    is_masked, expected = np.ma.getmaskarray(expected), np.ma.getdata(expected)
    mismatches = find_mismatches(actual, expected, *limits) & ~is_masked
    if not mismatches.any():
        return None
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(actual.astype("float64") - expected), nan=np.inf)
    worst_index = np.unravel_index(np.argmax(np.where(mismatches, error + 1, 0)), mismatches.shape)
    worst_element = f"{actual[worst_index]} at {list(map(int, worst_index))}; expected {expected[worst_index]}"
    return f"differs in {mismatches.sum()} of {mismatches.size}: {worst_element}"


def list_output_types(case):
    return [x for root in case.roots for x in (root.out if isinstance(root, Op) else [get_declared_type(root)])]


class Oracle:
    """Generates a case's inputs, and computes its expected outputs."""

    max_typical = 1e30

    def count_runs(self, case, precision):
        return case.runs

    def generate_inputs(self, case, specs, run, precision):
        rng = case.create_rng(f"run {run}")
        arrays = [spec.generate_values(rng) for spec in specs]
        # In fp16 mode the inputs are rounded to fp16, so that comparisons and selections match the oracle.
        is_fp16 = precision == "fp16"
        return [x.astype("float16").astype(x.dtype) if is_fp16 and x.dtype == "float32" else x for x in arrays]

    def compute_expected(self, case, inputs_by_run):
        if callable(case.reference):
            results = [case.reference(*inputs) for inputs in inputs_by_run]
            results = [result if isinstance(result, tuple) else (result,) for result in results]
            types = list_output_types(case)
            return [[np.asarray(x).astype(t.dtype) for x, t in zip(run, types, strict=True)] for run in results]
        interpreter = create_cpu_interpreter(ModelWriter([case.reference or case]).serialize(), case.kernels)
        return [invoke(interpreter, inputs) for inputs in inputs_by_run]


def check_in_one_model(cases, backend, precision, oracle):
    writer = ModelWriter(cases)
    runs = max(oracle.count_runs(case, precision) for case in cases)
    inputs = [
        [oracle.generate_inputs(case, specs, run, precision) for run in range(runs)]
        for case, (specs, _) in zip(cases, writer.case_io, strict=True)
    ]
    try:
        interpreter = create_gpu_interpreter(writer.serialize(), backend, precision)
        actual = [invoke(interpreter, [x for each in inputs for x in each[run]]) for run in range(runs)]
    except Exception as error:
        if len(cases) == 1:
            return [f"{cases[0].name}: {error}"]
        midpoint = len(cases) // 2
        failures = [
            x
            for subset in (cases[:midpoint], cases[midpoint:])
            for x in check_in_one_model(subset, backend, precision, oracle)
        ]
        return failures or [f"{cases[0].name} to {cases[-1].name}, in one model: {error}"]

    failures, first = [], 0
    for case, case_inputs, (_, count) in zip(cases, inputs, writer.case_io, strict=True):
        try:
            expected = oracle.compute_expected(case, case_inputs[: oracle.count_runs(case, precision)])
        except (RuntimeError, ValueError) as error:
            expected = []
            failures.append(f"{case.name}: the oracle fails: {error}")
        types = list_output_types(case)
        tolerance = TOLERANCE[precision] if case.tolerance is None else case.tolerance
        for run, i in itertools.product(range(len(expected)), range(count)):
            steps = 0 if types[i].scale is None else case.steps
            limits = tolerance, case.typical, steps, oracle.max_typical
            if failure := describe_mismatch(actual[run][first + i], expected[run][i], *limits):
                failures.append(f"{case.name}: output {i} of run {run} {failure}")
                break
        first += count
    return failures


def check_cases(cases, backend, precision="fp32", oracle=None):
    """Many cases share a model, because most of a driver's time is a fixed cost per compiled program."""
    assert cases
    failures = []
    for first in range(0, len(cases), CASES_PER_MODEL):
        failures += check_in_one_model(cases[first : first + CASES_PER_MODEL], backend, precision, oracle or Oracle())
    assert not failures, "\n".join(["", *failures])

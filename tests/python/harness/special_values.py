"""Runs cases on special inputs, and compares the elements on which the CPU's three sets of kernels agree."""

import numpy as np

from .compare import TOLERANCE, Oracle, create_cpu_interpreter, find_mismatches, invoke
from .models import PLAIN, REFERENCE, XNNPACK, ModelWriter, get_declared_type

FLOAT32 = np.finfo("float32")
TIES = [0.5, -0.5, 1.5, -2.5, 1.0, -1.0, 3.0, 6.0]
# One run for each kind, since a NaN hides the others. State carries over, so the most destructive kind comes last.
FLOAT_KINDS = {
    "small": [0.0, -0.0, 1e-40, -1e-40, FLOAT32.tiny, *TIES],
    "largest": [FLOAT32.max, FLOAT32.min],
    "infinite": [np.inf, -np.inf],
    "nan": [np.nan, -np.nan],
}
# Ops that take all of their integer inputs as data. Any other integer may be an index or a size, and stays in range.
ARITHMETIC_OPS = {"ABS", "ADD", "ADD_N", "MAXIMUM", "MINIMUM", "MUL", "NEG", "SIGN", "SQUARED_DIFFERENCE", "SUB"}
ARITHMETIC_OPS |= {"EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL", "SELECT", "SELECT_V2"}
ARITHMETIC_OPS |= {"BITCAST", "BITWISE_XOR", "BUCKETIZE", "CAST", "CONCATENATION", "PACK", "STABLEHLO_AND"}
XNNPACK_CONTRACTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
# Ops whose first input is data.
DATA_FIRST_OPS = {"ARG_MAX", "ARG_MIN", "CUMSUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM", "TOPK_V2"}
DATA_FIRST_OPS |= {"GATHER", "MIRROR_PAD", "PAD", "RESHAPE", "REVERSE_V2", "STRIDED_SLICE", "TILE", "TRANSPOSE"}


def is_applicable(case):
    """A NumPy reference is no CPU kernel, and a loop on a special value may never end."""
    return not callable(case.reference) and all(op.name != "WHILE" for op in case.list_ops())


def list_skipped_kinds(op):
    """The kinds of special values for which tflare does not follow the CPU on `op`. docs/models.md lists them too."""
    inputs, output = [get_declared_type(x) for x in op.inputs if x is not None], op.out[0] if op.out else None
    # The CPU's result depends on its order of operations.
    if op.name in ("RFFT2D", "AudioSpectrogram"):
        return {"largest", "infinite", "nan"}
    if op.name in ("ARG_MAX", "ARG_MIN", "TOPK_V2", "STABLEHLO_REDUCE_WINDOW"):
        return {"nan"}
    if op.name == "REDUCE_PROD" or (op.name == "REDUCE_WINDOW" and op.options["reduce_function"] == 2):
        return {"largest"}
    # The CPU repeats a box whose area is not finite.
    if op.name.startswith("NON_MAX_SUPPRESSION"):
        return {"largest", "infinite"}
    if op.name.endswith("POOL_2D"):
        height, width = op.options["filter_height"], op.options["filter_width"]
        # XNNPACK leaves these pools to kernels that return only finite values.
        if height * width == 1 or op.options["stride_h"] > height or op.options["stride_w"] > width:
            return {"largest", "infinite", "nan"}
    # tflare multiplies the weights with the zeros around the input, and the CPU does not.
    if op.name == "TRANSPOSE_CONV" and inputs[1].role == "input":
        return {"infinite", "nan"}
    # The CPU's integer arithmetic overflows, and tflare saturates.
    if op.name == "QUANTIZE" and (output.dtype == "int16" or np.ndim(output.scale) > 0):
        return {"largest", "infinite"}
    if op.name == "LOGISTIC" and output.dtype == "int16" and inputs[0].scale > 5:
        return {"small"}
    # tflare scales the sum and not the quantized weights, so it overflows sooner.
    has_quantized_weights = any(x.role == "constant" and x.dtype in ("int4", "int8", "uint8") for x in inputs)
    return {"largest"} if has_quantized_weights else set()


def is_integer_data(case, spec):
    uses = [(op.name, i) for op in case.list_ops() for i, x in enumerate(op.inputs) if x is spec]
    return spec.scale is not None or all(
        name in ARITHMETIC_OPS or (name in DATA_FIRST_OPS and i == 0) for name, i in uses
    )


def overwrite_elements(array, values, count, rng):
    result = array.copy()
    if result.size:
        result.flat[rng.integers(result.size, size=count)] = rng.choice(np.array(values, array.dtype), count)
    return result


def serialize_with_shapes(case):
    """XNNPACK leaves an op to the plain kernels if the declared shape of its result is stale."""
    writer = ModelWriter([case])
    shapes = {
        details["index"]: details["shape"]
        for details in create_cpu_interpreter(writer.serialize(), PLAIN).get_tensor_details()
    }
    for index, tensor in enumerate(writer.model.subgraphs[0].tensors):
        if not tensor.shape and index in shapes:
            tensor.shape = list(shapes[index])
    return writer.serialize()


class CpuConsensus(Oracle):
    """Uses each case's inputs unchanged. An element on which the CPU's kernels disagree is masked."""

    # Special values are outliers, and must not hide the errors of the other elements.
    max_typical = 1e3

    def compute_expected(self, case, inputs_by_run):
        content = serialize_with_shapes(case.reference or case)
        paths = []
        for kernels in (REFERENCE, PLAIN, XNNPACK):
            try:
                interpreter = create_cpu_interpreter(content, kernels)
                paths.append([invoke(interpreter, inputs) for inputs in inputs_by_run])
            except RuntimeError:
                if kernels == case.kernels:
                    raise
        return [
            [self.merge(case, *versions) for versions in zip(*run, strict=True)] for run in zip(*paths, strict=True)
        ]

    def merge(self, case, first, *others):
        disagrees = np.zeros(first.shape, bool)
        tolerance = TOLERANCE["fp32"] if case.tolerance is None else case.tolerance
        for other in others:
            disagrees |= find_mismatches(other, first, tolerance, case.typical, 0, self.max_typical)
        return np.ma.masked_array(first, disagrees)


class SpecialValues(CpuConsensus):
    """Overwrites some elements of each input with special values of its type."""

    def compute_expected(self, case, inputs_by_run):
        """Where XNNPACK rejects a contraction, the CPU clamps infinity to FLT_MAX. tflare keeps it, like XNNPACK."""
        runs = super().compute_expected(case, inputs_by_run)
        if any(op.name in XNNPACK_CONTRACTIONS for op in case.list_ops()):
            for output in (x for outputs in runs for x in outputs if x.dtype == "float32"):
                output.mask |= np.abs(output.data) == FLOAT32.max
        return runs

    def count_runs(self, case, precision):
        return len(FLOAT_KINDS)

    def generate_inputs(self, case, specs, run, precision):
        rng = case.create_rng(f"special values {run}")
        arrays = super().generate_inputs(case, specs, run, precision)
        kind = list(FLOAT_KINDS)[run]
        if any(kind in list_skipped_kinds(op) for op in case.list_ops()):
            return arrays
        floats = [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]
        # Sums of several huge terms depend on their order, so only one element of one input is large or not finite.
        for i in floats if kind == "small" or not floats else [rng.choice(floats)]:
            count = max(arrays[i].size // 3, 1) if kind == "small" else 1
            with np.errstate(over="ignore"):
                arrays[i] = overwrite_elements(arrays[i], FLOAT_KINDS[kind], count, rng)
        for i, (spec, x) in enumerate(zip(specs, arrays, strict=True)):
            if kind == "small" and x.dtype.kind in "iu" and is_integer_data(case, spec):
                limits = np.iinfo(x.dtype)
                arrays[i] = overwrite_elements(x, [limits.min, limits.max], max(x.size // 8, 1), rng)
        return arrays

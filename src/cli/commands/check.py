"""The half of `tflare check` that needs LiteRT. It is built into the command, which runs it on a directory of files.

LiteRT's three CPU paths disagree among themselves, most of all on quantized models. A result matches when it is as
close to one of them as they are to each other, plus the tolerance or one quantization step.
"""

import itertools
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

DIFFERS, CANNOT_COMPARE, NO_LITERT, CPU_IS_BROKEN = 10, 11, 12, 13
CPU_PATHS = {"BUILTIN": "XNNPACK", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "plain", "BUILTIN_REF": "reference"}

try:
    import flatbuffers
    import numpy as np
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
except ImportError:
    sys.exit(NO_LITERT)

Array = np.ndarray[Any, Any]


class CannotCompareError(Exception):
    pass


def dequantize(tensor: Any, data: Array) -> Array:
    if tensor.type == schema.TensorType.INT4:
        data = np.stack([data << 4, data], -1).view("int8") >> 4
    values = data.view("int8").ravel()[: np.prod(tensor.shape)].reshape(tensor.shape)
    shape = [-1 if axis == tensor.quantization.quantizedDimension else 1 for axis in range(values.ndim)]
    result: Array = values * tensor.quantization.scale.reshape(shape)
    return result


def dequantize_weights(content: bytes) -> bytes:
    """The CPU rounds the floats that meet quantized weights, and tflare does not, so it is held to this model."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in (buffer for buffer in model.buffers if buffer.offset > 1):
        buffer.data, buffer.offset = np.frombuffer(content, "uint8", buffer.size, buffer.offset), 0
    buffers, types = len(model.buffers), schema.TensorType
    for graph in model.subgraphs:
        for op in graph.operators or ():
            inputs = {k: graph.tensors[i] for k, i in enumerate(() if op.inputs is None else op.inputs) if i >= 0}
            if all(tensor.type != types.FLOAT32 for tensor in inputs.values()):
                continue
            for k, tensor in inputs.items():
                data, scales = model.buffers[tensor.buffer].data, tensor.quantization and tensor.quantization.scale
                if (
                    tensor.type in (types.INT8, types.INT4)
                    and not tensor.sparsity
                    and data is not None
                    and np.any(scales)
                ):
                    op.inputs = [*op.inputs[:k], len(graph.tensors), *op.inputs[k + 1 :]]
                    graph.tensors.append(schema.TensorT(shape=tensor.shape, buffer=len(model.buffers)))
                    model.buffers.append(schema.BufferT(data=dequantize(tensor, data).ravel().view("uint8")))
    if len(model.buffers) == buffers:
        return content
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Model:
    def __init__(self, directory: Path, signature: str, subgraph: int, keep_all: bool) -> None:
        self.signature, self.subgraph, self.keep_all = signature, subgraph, keep_all
        self.inputs = list(np.load(directory / "inputs.npz").values())
        self.content = dequantize_weights((directory / "model.tflite").read_bytes())
        self.root = schema.Model.GetRootAs(self.content, 0)
        self.graph = self.root.Subgraphs(subgraph)
        self.ops = [self.graph.Operators(i) for i in range(self.graph.OperatorsLength())]
        self.producers = {op.Outputs(k): i for i, op in enumerate(self.ops) for k in range(op.OutputsLength())}

    def get_tensor_name(self, tensor: int) -> str:
        text: str = (self.graph.Tensors(tensor).Name() or b"").decode(errors="replace")
        return "".join(c if c.isprintable() else " " for c in text)

    def get_op_name(self, index: int) -> str:
        code = self.root.OperatorCodes(self.ops[index].OpcodeIndex())
        names: dict[int, str] = {
            number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()
        }
        return names.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "?")

    def get_step(self, tensor: int, dtype: np.dtype[Any]) -> float:
        """One quantization step in the tensor's own units, or 0 unless its values lie on such a grid."""
        index = self.producers.get(tensor)
        dequantized = index is not None and self.get_op_name(index) == "DEQUANTIZE"
        source = self.ops[index].Inputs(0) if index is not None and dequantized else tensor
        quantization = self.graph.Tensors(source).Quantization()
        if quantization is None or quantization.ScaleLength() == 0:
            return 0
        return float(quantization.Scale(0)) * 1.001 if dequantized else float(dtype.kind != "f")

    def run(self, resolver: Any, requested: list[int]) -> dict[int, Array]:
        interpreter = Interpreter(
            model_content=self.content,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=self.keep_all,
        )
        inputs = {self.graph.Inputs(i): array for i, array in enumerate(self.inputs)}
        if self.signature:
            runner = interpreter.get_signature_runner(self.signature)
            runner(**{name: inputs[detail["index"]] for name, detail in runner.get_input_details().items()})
        else:
            for index, array in inputs.items():
                interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
            for index, array in inputs.items():
                interpreter.set_tensor(index, array)
            interpreter.invoke()
        return {index: interpreter.get_tensor(index, self.subgraph) for index in requested}


def run_cpu_paths(model: Model, requested: list[int]) -> dict[str, dict[int, Array]]:
    """Returns the results by path name and tensor index."""
    results, problem = {}, ""
    standard_error = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # LiteRT logs there.
    try:
        for resolver, path in CPU_PATHS.items():
            try:
                results[path] = model.run(OpResolverType[resolver], requested)
            except (RuntimeError, ValueError) as error:
                problem = problem or str(error)
    finally:
        os.dup2(standard_error, 2)
    if not results:
        raise CannotCompareError(f"LiteRT's CPU interpreter cannot run this model: {problem}")
    return results


def measure_distance(actual: Array, expected: Array, relative: bool) -> float:
    """The relative L2 error, or the largest difference. Equal infinities and NaNs are no difference."""
    if actual.shape != expected.shape:
        return np.inf
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    difference = np.nan_to_num(np.abs(actual.astype(float) - expected)[~same], nan=np.inf, posinf=np.inf)
    if not difference.size:
        return 0
    scale = np.linalg.norm(expected[np.isfinite(expected)].astype(float))
    return float(np.linalg.norm(difference) / scale if relative else difference.max())


def compare(actual: Array, expected: list[Array], step: float, tolerance: float) -> tuple[bool, str]:
    relative = actual.dtype.kind == "f" and step == 0
    error = min(measure_distance(actual, one, relative) for one in expected)
    spread = max((measure_distance(a, b, relative) for a, b in itertools.combinations(expected, 2)), default=0)
    allowed = (spread if np.isfinite(spread) else 0) + (tolerance if relative else step)
    if actual.shape != expected[0].shape:
        return False, f"shape {list(actual.shape)}, where the CPU has {list(expected[0].shape)}"
    measure = "relative error" if relative else "largest difference"
    return error <= allowed, f"{measure} {error:.2g}, allowed {allowed:.2g}"


def count_non_finite(array: Array) -> int:
    return int(np.count_nonzero(~np.isfinite(array)))


def describe_cpu_fault(actual: Array, by_path: dict[str, Array], tolerance: float) -> str:
    """Returns what is wrong with the CPU's own results for a float tensor, or an empty string."""
    if actual.dtype.kind != "f":
        return ""
    for path, expected in by_path.items():
        if count_non_finite(expected) > count_non_finite(actual):
            counts = f"{count_non_finite(expected)} infinite or NaN values, and tflare {count_non_finite(actual)}"
            return f"its {path} kernels give {counts}"
    if nan_count := min(int(np.isnan(expected).sum()) for expected in by_path.values()):
        return f"it holds {nan_count} NaN values"
    errors = {path: measure_distance(expected, actual, relative=True) for path, expected in by_path.items()}
    worst = max(errors, key=errors.__getitem__)
    if min(errors.values()) <= tolerance and errors[worst] > max(10 * tolerance, 0.1):
        return f"its {worst} kernels differ from its other kernels and from tflare by {errors[worst]:.2g}"
    return ""


def main(mode: str, directory: Path, signature: str, subgraph: int, tolerance: float) -> int:
    """`mode` is "outputs", "quiet" for the same with no printing, or "ops" for the results of all ops."""
    warnings.simplefilter("ignore")
    model = Model(directory, signature, subgraph, keep_all=mode == "ops")
    results = {int(key.partition("_")[0]): array for key, array in np.load(directory / "results.npz").items()}
    cache = directory / f"cpu_{model.keep_all}.pickle"
    try:
        if not cache.exists():
            cache.write_bytes(pickle.dumps(run_cpu_paths(model, list(results))))
    except CannotCompareError as error:
        (directory / "problem.txt").write_text(" ".join(str(error).split()))
        return CANNOT_COMPARE
    paths: dict[str, dict[int, Array]] = pickle.loads(cache.read_bytes())

    statuses = set()
    for tensor, actual in results.items():
        by_path = {path: arrays[tensor] for path, arrays in paths.items()}
        step = model.get_step(tensor, actual.dtype)
        matches, verdict = compare(actual, list(by_path.values()), step, tolerance)
        if step == 0 and (fault := describe_cpu_fault(actual, by_path, tolerance)):
            verdict += f"; the CPU's own result is broken: {fault}"
        is_cpu_fault = all(count_non_finite(expected) > count_non_finite(actual) for expected in by_path.values())
        statuses.add(0 if matches else CPU_IS_BROKEN if is_cpu_fault else DIFFERS)
        if mode == "outputs":
            print(f"{'ok' if matches else 'DIFFERS':8}{model.get_tensor_name(tensor)}: {verdict}")
        elif mode == "ops" and not matches:
            index = model.producers[tensor]
            op = f"{index} {model.get_op_name(index)} ({model.get_tensor_name(tensor)})"
            print(f"the first op that differs is {op}: {verdict}")
            return DIFFERS
    if mode == "ops":
        print("no op differs when all results are kept; try --no-fusion")
    return DIFFERS if DIFFERS in statuses else max(statuses, default=0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), float(sys.argv[5])))

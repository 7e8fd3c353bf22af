"""Runs each suite model many times, and checks that all runs are bitwise identical. Needs the tflare package."""

import sys
from pathlib import Path

import tflare
from bench.models.cases import load_case_arrays
from bench.models.inflate import prepare_models
from bench.runs import options


def count_mismatches(model_path: Path, backend: str, precision: str, run_count: int) -> int:
    interpreter = tflare.Interpreter(model_path=str(model_path), backend=backend, precision=precision)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), load_case_arrays(model_path, "in"), strict=True):
        interpreter.set_tensor(details["index"], array)
    output_indices = [details["index"] for details in interpreter.get_output_details()]

    def run_model() -> list[bytes]:
        interpreter.invoke()
        return [interpreter.get_tensor(index).tobytes() for index in output_indices]

    expected = run_model()
    return sum(run_model() != expected for _ in range(run_count - 1))


def main() -> int:
    parser = options.create_parser(__doc__)
    options.add_suite_arguments(parser, ["suite"])
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--runs", type=int, default=10000)
    args = parser.parse_args()
    failed = False
    for model_path in prepare_models(args.suite, args.data, args.names):
        mismatch_count = count_mismatches(model_path, args.backend, args.precision, args.runs)
        print(f"{model_path.stem}: {mismatch_count} of {args.runs} runs differ from the first", flush=True)
        failed |= mismatch_count > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

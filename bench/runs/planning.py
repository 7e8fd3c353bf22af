"""Times planning, from a file to the kernels' IR, for synthetic models of 1,000 and 10,000 ops, as a Markdown table.

It runs `tflare inspect` on the emulator, so it needs no GPU. A driver then compiles each distinct kernel once.
"""

import itertools
import platform
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.markdown import format_header, format_row
from bench.paths import ROOT
from bench.runs import options
from bench.runs.recording import add_record_arguments, record_metrics

sys.path.insert(0, str(ROOT / "tests/python"))
sys.setrecursionlimit(100_000)

from harness.models import Op, real, serialize_ops  # type: ignore[import-not-found, unused-ignore]  # noqa: E402

TARGET = "sm_90"


def build_elementwise_chain(op_count: int) -> list[Any]:
    x = real(1, 1024)
    for name in itertools.islice(itertools.cycle(["TANH", "ABS", "NEG", "SIN"]), op_count):
        x = Op(name, x)
    return [x]


def build_residual_blocks(op_count: int) -> list[Any]:
    x, window = real(1, 4, 4, 32), {"stride_h": 1, "stride_w": 1}
    for _ in range(op_count // 4):
        y = Op("CONV_2D", x, real(16, 1, 1, 32).const, real(16).const, **window)
        y = Op("DEPTHWISE_CONV_2D", y, real(1, 3, 3, 16).const, real(16).const, **window)
        x = Op("ADD", x, Op("CONV_2D", y, real(32, 1, 1, 16).const, real(32).const, **window))
    return [x]


def build_parallel_branches(op_count: int) -> list[Any]:
    x = real(1, 16)
    branches = [Op("TANH", Op("FULLY_CONNECTED", x, real(4, 16).const, None)) for _ in range(op_count // 2)]
    return [Op("CONCATENATION", *branches, axis=1)]


def build_summed_branches(op_count: int) -> list[Any]:
    x = real(1, 16)
    return [Op("ADD_N", *(Op("TANH", Op("MUL", x, real(16).const)) for _ in range(op_count // 2)))]


MODEL_BUILDERS = {
    "elementwise_chain": build_elementwise_chain,
    "residual_blocks": build_residual_blocks,
    "parallel_branches": build_parallel_branches,
    "summed_branches": build_summed_branches,
}


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_planning_seconds(executable: Path, roots: list[Any]) -> float:
    """Returns the CPU time, summed over all threads."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(serialize_ops(*roots))
        start = get_child_cpu_seconds()
        arguments = ["inspect", file.name, "--backend", "emulator", "--target", TARGET]
        subprocess.run([executable, *arguments], stdout=subprocess.DEVNULL, check=True)
        return get_child_cpu_seconds() - start


def read_cpu_name() -> str:
    match = re.search(r"model name.*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1].strip() if match else platform.machine()


def main() -> None:
    parser = options.create_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(MODEL_BUILDERS), help="default: %(default)s")
    options.add_tflare_argument(parser)
    add_record_arguments(parser)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODEL_BUILDERS]:
        parser.error(f"names has {', '.join(unknown)}; expected any of {', '.join(MODEL_BUILDERS)}")

    print(format_header(["model", "CPU seconds, 1,000 ops", "10,000 ops", "ratio"]))
    for name in args.names:
        small, large = (measure_planning_seconds(args.tflare, MODEL_BUILDERS[name](count)) for count in (1000, 10000))
        metrics = {"seconds_1000_ops": small, "seconds_10000_ops": large, "ratio": large / small}
        record_metrics(args, "planning", read_cpu_name(), TARGET, name, metrics)
        print(format_row([name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"]), flush=True)


if __name__ == "__main__":
    main()

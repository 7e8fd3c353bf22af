"""Times models on the peers, and checks their outputs, so that an incorrect translation is never recorded.

cudnn, inductor and xla run in float16 with inputs and outputs on the GPU: latency_us is launch to completion, and
stream_us the time per run with many in flight. litert_fp16 and litert_fp32 measure host_us, from host memory to host
memory. All pairs of model and peer compile concurrently, and are then timed one at a time.
"""

import functools
import os
import sys
from pathlib import Path

from bench.markdown import format_header, format_number, format_row
from bench.models.cases import compute_max_error, load_case_arrays
from bench.models.inflate import prepare_models
from bench.peers import litert
from bench.peers.baselines import FRAMEWORK_PEERS, LITERT_PEERS
from bench.peers.frameworks import FRAMEWORKS, Step
from bench.peers.graph import Graph
from bench.peers.workers import Measure, Result, run_in_subprocesses
from bench.runs import options
from bench.runs.command import check_error
from bench.runs.recording import add_record_arguments, query_nvidia_drivers, record_metrics
from bench.runs.timing import measure_median_us

# A larger relative L2 error indicates an incorrect translation, not float16 rounding.
PEER_TOLERANCE = 0.1
STREAM_LAUNCH_COUNT = 50
WARM_UP_SECONDS, TIMING_SECONDS = 0.1, 0.15
METRIC_FORMATS = {"latency_us": ".0f", "stream_us": ".0f", "host_us": ".0f", "error": ".1e", "setup_s": ".0f"}


def measure_launch_us(launch: Step, wait: Step, launch_count: int, seconds: float) -> float:
    def run_batch() -> None:
        for _ in range(launch_count):
            launch()
        wait()

    return measure_median_us(run_batch, seconds, min_call_count=5) / launch_count


def set_up_peer(peer: str, model_path: Path) -> Measure:
    inputs = load_case_arrays(model_path, "in")
    if peer in FRAMEWORKS:
        framework = FRAMEWORKS[peer]()
        launch, wait, fetch = framework.compile_function(Graph(model_path).build_function(framework), inputs)
        launch_counts = {"latency_us": 1, "stream_us": STREAM_LAUNCH_COUNT}
    else:
        expected = load_case_arrays(model_path, "out")
        launch, wait, fetch = litert.compile_model(model_path, inputs, expected, peer.removeprefix("litert_"))
        launch_counts = {"host_us": 1}

    def measure_peer() -> Result:
        measure_launch_us(launch, wait, 1, WARM_UP_SECONDS)
        times = {key: measure_launch_us(launch, wait, count, TIMING_SECONDS) for key, count in launch_counts.items()}
        return times | {"error": compute_max_error(fetch(), model_path)}

    return measure_peer


def main() -> int:
    parser = options.create_parser(__doc__)
    options.add_suite_arguments(parser, ["extra"])
    parser.add_argument("--peers", default=",".join(FRAMEWORK_PEERS), help="comma-separated (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for compiling; unfinished pairs fail")
    parser.add_argument("--device-name", help="the name to record (default: from nvidia-smi, if it lists one kind)")
    add_record_arguments(parser)
    args = parser.parse_args()
    peers, known_peers = args.peers.split(","), [*FRAMEWORK_PEERS, *LITERT_PEERS]
    if unknown := [peer for peer in peers if peer not in known_peers]:
        parser.error(f"--peers has {', '.join(unknown)}; expected any of {', '.join(known_peers)}")
    devices = [args.device_name] if args.device_name else list(query_nvidia_drivers())
    if args.record and len(devices) != 1:
        parser.error(f"--record needs --device-name: nvidia-smi lists {len(devices)} kinds of device")

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    pairs = [(peer, path) for path in prepare_models(args.suite, args.data, args.names) for peer in peers]
    setups = [functools.partial(set_up_peer, *pair) for pair in pairs]
    print(format_header(["model", "peer", *METRIC_FORMATS], label_count=2), flush=True)
    failed = not pairs
    for (peer, model_path), unchecked in zip(pairs, run_in_subprocesses(setups, args.timeout), strict=True):
        result = check_error(unchecked, PEER_TOLERANCE)
        if "failure" in result:
            failed, cells = True, [f"FAILED: {result['failure']}"]
        else:
            cells = [format_number(result.get(key), spec) for key, spec in METRIC_FORMATS.items()]
            if args.record:
                record_metrics(args, "peers", devices[0], peer, model_path.stem, result)
        print(format_row([model_path.stem, peer, *cells]), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

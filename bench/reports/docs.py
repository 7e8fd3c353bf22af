"""Regenerates the measured figures of README.md and docs/, and docs/performance.svg, from a results file.

A block lies between the lines `<!-- generated: NAME -->` and `<!-- end generated -->`. It shows one device: the one
with the most values for that block, or the most recently measured of those. The README's headline and the chart show
the device of the cuda_fp16 table.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

from bench.paths import RESULTS_PATH, ROOT
from bench.reports import call_overhead, chart, corpus, loading, suite
from bench.reports.table import format_caption
from bench.results import DeviceResults, Record, read_records

TABLES: dict[str, Callable[[DeviceResults], str]] = {
    "cuda_fp16": suite.format_cuda_fp16,
    "extra_models": suite.format_extra_models,
    "cuda_fp32": suite.format_cuda_fp32,
    "host_to_host": suite.format_host_to_host,
    "other_backends": suite.format_other_backends,
    "start_up": loading.format_start_up,
    "load_growth": loading.format_load_growth,
    "planning": loading.format_planning,
    "corpus": corpus.format_corpus,
    "call_overhead": call_overhead.format_call_overhead,
}
BLOCK_PATTERN = re.compile(r"<!-- generated: (\w+) -->\n(?:(?!<!-- generated:).)*?<!-- end generated -->", re.DOTALL)


def select_device(records: list[Record], table_name: str) -> str:
    def rank_device(device: str) -> tuple[int, str]:
        results = DeviceResults(records, device)
        TABLES[table_name](results)
        dates = [record.date or "" for record, _ in results.accessed.values() if record.benchmark != "peers"]
        # A device with only the peers' values ranks last.
        return (len(results.accessed), max(dates)) if dates else (0, "")

    ranks = {device: rank_device(device) for device in sorted({record.device for record in records})}
    if not any(value_count for value_count, _ in ranks.values()):
        raise SystemExit(f"the results file has no tflare record for the table {table_name}")
    return max(ranks, key=lambda device: ranks[device])


def generate_table(records: list[Record], table_name: str) -> str:
    results = DeviceResults(records, select_device(records, table_name))
    table = TABLES[table_name](results)
    return f"{table}\n\n{format_caption(results)}"


def generate_files(records: list[Record], root: Path) -> dict[Path, str]:
    """Returns the up-to-date content of each page under `root`, and of the chart."""
    headline_results = DeviceResults(records, select_device(records, "cuda_fp16"))
    blocks = {name: generate_table(records, name) for name in TABLES}
    blocks["headline"] = suite.format_headline(headline_results)

    def replace_block(match: re.Match[str]) -> str:
        return f"<!-- generated: {match[1]} -->\n{blocks[match[1]]}\n<!-- end generated -->"

    pages = {path: path.read_text(encoding="utf-8") for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]}
    names = sorted(name for text in pages.values() for name in BLOCK_PATTERN.findall(text))
    if names != sorted(blocks):
        raise SystemExit(f"the pages have the blocks {names}; expected each of {sorted(blocks)} once")
    files = {path: BLOCK_PATTERN.sub(replace_block, text) for path, text in pages.items()}
    return files | {root / "docs/performance.svg": chart.draw_chart(headline_results)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", type=Path, default=RESULTS_PATH, help="default: bench/results.json")
    parser.add_argument("--root", type=Path, default=ROOT, help="the directory with README.md and docs/")
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 if a file is stale")
    args = parser.parse_args()

    files = generate_files(read_records(args.results), args.root)
    stale_paths = [path for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text]
    for path in stale_paths:
        if args.check:
            print(f"{path} is stale; run `python -m bench.reports.docs`")
        else:
            path.write_text(files[path], encoding="utf-8")
            print(f"Updated {path}")
    return int(args.check and bool(stale_paths))


if __name__ == "__main__":
    sys.exit(main())

"""Command-line options that several benchmarks share."""

import argparse
from pathlib import Path

from bench.models.inflate import add_data_argument, add_names_argument
from bench.paths import BUILD_DIRECTORY, RESULTS_PATH


def create_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_tflare_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tflare", type=Path, default=BUILD_DIRECTORY / "tflare", help="the tflare executable")


def add_suite_arguments(parser: argparse.ArgumentParser, default_names: list[str]) -> None:
    add_names_argument(parser, default_names)
    parser.add_argument("--suite", type=Path, default=BUILD_DIRECTORY / "suite", help="where the models are written")
    add_data_argument(parser)


def add_baselines_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "the results file with the peers' times and errors (default: bench/results.json)"
    parser.add_argument("--baselines", type=Path, default=RESULTS_PATH, help=help_text)


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, help="also write the raw reports, including failures, to this file")

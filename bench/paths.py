"""Default locations in the repository."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD_DIRECTORY = ROOT / "build"
RESULTS_PATH = ROOT / "bench/results.json"

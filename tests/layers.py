"""Checks that the includes in src/ point one way: a directory includes only itself and the layers before it."""

import re
import sys
from pathlib import Path

# A directory that is not listed belongs to its parent's layer. Directories in one tuple cannot include each other.
LAYERS = [
    ("base",),
    ("expr", "target"),
    ("graph",),
    ("graph/passes",),
    ("tflite/reader",),
    ("tflite/lowering",),
    ("tflite/ops",),
    ("ir",),
    ("ir/legalize",),
    ("codegen",),
    ("codegen/glsl", "codegen/opencl", "codegen/ptx"),
    ("kernels/analysis",),
    ("kernels/cost",),
    ("kernels/tile",),
    ("kernels/mma",),
    ("kernels/attention", "kernels/chain", "kernels/gemm"),
    ("plan",),
    ("compile", "runtime"),
    ("backends", "cache", "tune"),
    ("session",),
    ("generate",),
    ("api", "delegate"),
    ("cli",),
]
RANKS = {directory: rank for rank, layer in enumerate(LAYERS) for directory in layer}
# Only these know the model format, and the intermediate representation of kernels does not know graphs.
ALLOWED_USERS = {"tflite": ("tflite", "session", "generate", "api", "delegate", "cli")}
FORBIDDEN_USERS = {"graph": ("ir", "codegen")}


def find_directory(path):
    return next((str(parent) for parent in Path(path).parents if str(parent) in RANKS), None)


def is_allowed(user, dependency):
    user_root, dependency_root = user.split("/")[0], dependency.split("/")[0]
    if user_root not in ALLOWED_USERS.get(dependency_root, (user_root,)):
        return False
    if user_root in FORBIDDEN_USERS.get(dependency_root, ()):
        return False
    return user == dependency or RANKS[dependency] < RANKS[user]


def find_violations(source_directory):
    for path in sorted([*source_directory.rglob("*.h"), *source_directory.rglob("*.cc")]):
        name = path.relative_to(source_directory)
        user = find_directory(name)
        if user is None:
            yield f"src/{name}: its directory is not in LAYERS"
            continue
        for header in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            dependency = find_directory(header)
            if dependency is not None and not is_allowed(user, dependency):
                yield f"src/{name}: includes {header}, but {user} must not depend on {dependency}; see tests/layers.py"


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(Path(__file__).parent.parent / "src")) or None)

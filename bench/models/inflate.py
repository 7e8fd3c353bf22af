"""Writes the benchmark suite: each NAME.tflite with its test case NAME.npz (in0, in1..., out0, out1...).

A skeleton is the TensorFlow converter's output for a standard architecture, with each weight tensor replaced by one
scale per output channel, so that it is small enough to commit. Weights are seeded noise times that scale, calibrated so
that activations stay near unit magnitude. NAME_batch32 is NAME with a batch of 32 different images.

Trained models and their cases are third-party data, and come from suite/trained and suite/cases in the data directory.
A model without a case gets one with random inputs, which needs ai-edge-litert.
"""

import argparse
import functools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench.models.cases import Array
from bench.models.catalog import MODEL_SETS, expand_model_sets
from bench.models.tflite_schema import pack_model, unpack_model

SKELETON_DIRECTORY = Path(__file__).parent / "skeletons"


def generate_weights(seed: int, shape: tuple[int, ...], scale: Array) -> Array:
    noise = np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)
    is_depthwise = shape[0] != len(scale)
    return noise * (scale if is_depthwise else scale.reshape(-1, *[1] * (len(shape) - 1)))


def augment_image(image: Array, batch_size: int) -> Array:
    return np.concatenate([np.roll(image, (7 * i, i), (2, 3)) * np.float32(1 - i / 64) for i in range(batch_size)])


def inflate_skeleton(skeleton_path: Path, batch_size: int) -> bytes:
    model = unpack_model(skeleton_path)
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        buffer = model.buffers[tensor.buffer]
        if buffer.data is None:
            if batch_size > 1:
                tensor.shape = [tensor.shape[0] * batch_size, *tensor.shape[1:]]
        elif tensor.shape is not None and len(buffer.data) < 4 * np.prod(tensor.shape):
            scale = np.frombuffer(bytes(buffer.data), np.float32)
            buffer.data = generate_weights(index, tuple(tensor.shape), scale).reshape(-1).view(np.uint8)
    return pack_model(model)


def read_stored_case(data_directory: Path | None, name: str) -> dict[str, Any] | None:
    if data_directory is None or not (data_directory / f"suite/cases/{name}.npz").exists():
        return None
    case = dict(np.load(data_directory / f"suite/cases/{name}.npz"))
    base_name, _, batch_size = name.partition("_batch")
    if batch_size:
        case["in0"] = augment_image(np.load(data_directory / f"suite/cases/{base_name}.npz")["in0"], int(batch_size))
    return case


def prepare_model(output_directory: Path, data_directory: Path | None, name: str) -> Path | None:
    """Writes the model and its case unless both exist. Returns the model's path, or None if `name` is unknown."""
    model_path, case_path = output_directory / f"{name}.tflite", output_directory / f"{name}.npz"
    if model_path.exists() and case_path.exists():
        return model_path
    base_name, _, batch_size = name.partition("_batch")
    if data_directory is not None and (trained_path := data_directory / "suite/trained" / model_path.name).exists():
        model_path.write_bytes(trained_path.read_bytes())
    elif (skeleton_path := SKELETON_DIRECTORY / f"{base_name}.tflite").exists():
        model_path.write_bytes(inflate_skeleton(skeleton_path, int(batch_size or 1)))
    elif not model_path.exists():
        return None
    case = read_stored_case(data_directory, name)
    if case is None:
        from bench.models.make_cases import make_case  # noqa: PLC0415 - only this needs LiteRT

        case = make_case(model_path, None)
    temporary_path = case_path.with_suffix(".tmp.npz")
    np.savez(temporary_path, **case)
    temporary_path.rename(case_path)
    return model_path


def prepare_models(output_directory: Path, data_directory: Path | None, names: list[str]) -> list[Path]:
    """Returns the paths of the available models, and reports the others. `names` may include keys of MODEL_SETS."""
    names = expand_model_sets(names)
    output_directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        paths = list(pool.map(functools.partial(prepare_model, output_directory, data_directory), names))
    if missing := [name for name, path in zip(names, paths, strict=True) if path is None]:
        print(f"Skipped, not found in {SKELETON_DIRECTORY} or --data: {', '.join(missing)}", file=sys.stderr)
    return [path for path in paths if path is not None]


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("TFLARE_TEST_DATA"),
        help="the directory that contains suite/ and corpus/ (default: $TFLARE_TEST_DATA)",
    )


def add_names_argument(parser: argparse.ArgumentParser, default_names: list[str]) -> None:
    help_text = f"models, or the sets {', '.join(MODEL_SETS)} (default: {' '.join(default_names)})"
    parser.add_argument("names", nargs="*", default=default_names, help=help_text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    add_names_argument(parser, ["suite"])
    add_data_argument(parser)
    args = parser.parse_args()
    print(*prepare_models(args.output_directory, args.data, args.names), sep="\n")


if __name__ == "__main__":
    main()

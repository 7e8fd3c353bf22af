"""Writes NAME.npz for each model: an image or noise as input, and the outputs of LiteRT's CPU interpreter."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image


def make_case(model: Path, image_path: Path | None) -> dict[str, Any]:
    """Integer inputs get token ids, and float inputs the image, or else noise, from 0 to 1."""
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    random, case = np.random.RandomState(1), {}
    for i, spec in enumerate(interpreter.get_input_details()):
        if spec["dtype"] == np.int32:
            case[f"in{i}"] = random.randint(0, 2000, spec["shape"]).astype(np.int32)
        elif image_path is None:
            case[f"in{i}"] = random.uniform(0, 1, spec["shape"]).astype(spec["dtype"])
        else:
            pixels = Image.open(image_path).convert("RGB").resize((spec["shape"][2], spec["shape"][1]))
            case[f"in{i}"] = np.asarray(pixels, np.float32)[None] / 255
        interpreter.set_tensor(spec["index"], case[f"in{i}"])
    interpreter.invoke()
    return case | {
        f"out{i}": interpreter.get_tensor(t["index"]) for i, t in enumerate(interpreter.get_output_details())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--image", type=Path)
    args = parser.parse_args()
    for model in args.models:
        np.savez_compressed(args.output_directory / f"{model.stem}.npz", **make_case(model, args.image))


if __name__ == "__main__":
    main()

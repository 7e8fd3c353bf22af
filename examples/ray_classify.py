"""Classifies a directory of images with Ray Data, with one actor for each GPU of the cluster, into Parquet files.

Every node needs `pip install 'ray[data]' pillow` and tflare, and must reach the two directories.
"""

import argparse
import io
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from PIL import Image, ImageOps

import tflare

Batch = dict[str, NDArray[Any]]


def decode_image(contents: bytes) -> Image.Image:
    """Returns upright RGB pixels, composited over white where they are transparent."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
    if image.mode == "I;16":  # Pillow's conversions clip 16-bit grey instead of scaling it.
        samples = np.asarray(image)
        is_transparent = samples == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(is_transparent, 255, samples / 257 + 0.5).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


class Classifier:
    """Ray shows each actor only its own GPU, which is therefore device 0."""

    def __init__(self, model: "ray.ObjectRef[bytes]", args: argparse.Namespace) -> None:
        self.model = tflare.load(ray.get(model), resizable=True, backend=args.backend, precision=args.precision)
        _, height, width, _ = self.model.inputs[0]["shape"]
        self.size, self.args = (int(width), int(height)), args

    def __call__(self, batch: Batch) -> Batch:
        # A short batch is padded, so that the model is compiled for one shape only.
        pixels = np.zeros((self.args.batch_size, *self.size[::-1], 3), np.float32)
        for i, contents in enumerate(batch["bytes"]):
            pixels[i] = decode_image(contents).resize(self.size, Image.Resampling.BILINEAR)
        scores = self.model((pixels - self.args.mean) / self.args.std)[: len(batch["path"])]
        return {"path": batch["path"], "label": scores.argmax(1), "score": scores.max(1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="takes float32 [batch, height, width, 3], and gives [batch, classes]")
    parser.add_argument("images")
    parser.add_argument("results")
    parser.add_argument("--mean", type=float, required=True, help="subtracted from pixels of 0 to 255")
    parser.add_argument("--std", type=float, required=True, help="the divisor of pixels after --mean")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--backend", default="cuda", help="Ray assigns GPUs to actors for CUDA alone")
    parser.add_argument("--precision", default="fp32")
    args = parser.parse_args()

    ray.init()
    gpu_count = int(ray.cluster_resources().get("GPU", 0))
    if gpu_count == 0:
        parser.error("the Ray cluster has no GPU")
    results = ray.data.read_binary_files(args.images, include_paths=True).map_batches(
        Classifier,
        fn_constructor_args=(ray.put(args.model.read_bytes()), args),
        batch_size=args.batch_size,
        num_cpus=0,  # Actors that held all of a small cluster's CPUs would starve the readers.
        num_gpus=1,
        compute=ray.data.ActorPoolStrategy(size=gpu_count),
    )
    results.write_parquet(args.results)


if __name__ == "__main__":
    main()

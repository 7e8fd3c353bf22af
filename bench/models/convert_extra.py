"""Defines the models outside the suite and converts them to float32 .tflite files of batch 1.

It needs tensorflow. The files are the standard converter's output, with random weights and no final softmax.
make_skeleton.py then makes them small enough to commit.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers, ops
from numpy.typing import NDArray

Tensor = Any


def build_classifier(application: Callable[..., keras.Model], image: Tensor, **options: bool) -> Tensor:
    return application(weights=None, input_tensor=image, classifier_activation=None, **options).outputs[0]


def build_unet(image: Tensor) -> Tensor:
    """Ronneberger et al. 2015, with padded convolutions and one class."""

    def convolve_twice(x: Tensor, channels: int) -> Tensor:
        for _ in range(2):
            x = layers.Conv2D(channels, 3, padding="same", activation="relu")(x)
        return x

    x, skips = image, []
    for channels in (64, 128, 256, 512):
        skips.append(convolve_twice(x, channels))
        x = layers.MaxPool2D()(skips[-1])
    x = convolve_twice(x, 1024)
    for skip in reversed(skips):
        channels = skip.shape[-1]
        x = layers.Concatenate()([skip, layers.Conv2DTranspose(channels, 2, strides=2)(x)])
        x = convolve_twice(x, channels)
    return layers.Conv2D(1, 1)(x)


def build_vit(image: Tensor, width: int = 384, heads: int = 6, block_count: int = 12, patch: int = 16) -> Tensor:
    """Dosovitskiy et al. 2020, with a class token; the defaults are ViT-Small/16."""

    def generate_embedding(tokens: int) -> NDArray[np.float32]:
        return np.random.normal(0, 0.5, (1, tokens, width)).astype(np.float32)

    def normalize_layer(x: Tensor) -> Tensor:
        return layers.LayerNormalization(epsilon=1e-6)(x)

    def project_heads(x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(layers.Dense(width)(x), (1, -1, heads, width // heads)), (0, 2, 1, 3))

    def apply_attention(x: Tensor) -> Tensor:
        scores = project_heads(x) @ ops.transpose(project_heads(x), (0, 1, 3, 2)) * (width // heads) ** -0.5
        context = ops.transpose(ops.softmax(scores) @ project_heads(x), (0, 2, 1, 3))
        return layers.Dense(width)(ops.reshape(context, (1, -1, width)))

    x = ops.reshape(layers.Conv2D(width, patch, strides=patch)(image), (1, -1, width))
    x = ops.concatenate([generate_embedding(1), x], axis=1)
    x = x + generate_embedding(x.shape[1])
    for _ in range(block_count):
        x = x + apply_attention(normalize_layer(x))
        x = x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(normalize_layer(x)))
    return layers.Dense(1000)(normalize_layer(x)[:, 0])


def build_resnext(image: Tensor) -> Tensor:
    """Xie et al. 2017: ResNeXt-50, with 32 groups that start 4 channels wide."""
    x = layers.MaxPool2D(3, 2, "same")(layers.Conv2D(64, 7, 2, "same", activation="relu")(image))
    for width, blocks, first_stride in ((128, 3, 1), (256, 4, 2), (512, 6, 2), (1024, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = layers.Conv2D(width, 1, activation="relu")(x)
            y = layers.Conv2D(width, 3, stride, "same", groups=32, activation="relu")(y)
            x = ops.relu(layers.Conv2D(2 * width, 1)(y) + (x if block else layers.Conv2D(2 * width, 1, stride)(x)))
    return layers.Dense(1000)(layers.GlobalAveragePooling2D()(x))


def build_yolo(image: Tensor, classes: int = 80, bins: int = 16) -> Tensor:
    """A detector with the layers of YOLOv8n. It outputs each cell's class scores and box edge distances."""

    def apply_conv(x: Tensor, channels: int, size: int = 1, stride: int = 1) -> Tensor:
        return layers.Conv2D(channels, size, stride, "same", activation="silu")(x)

    def build_stage(x: Tensor, channels: int, block_count: int, residual: bool = False) -> Tensor:
        x, split_channels = apply_conv(x, channels), channels // 2
        branches = [x[:, :, :, :split_channels], x[:, :, :, split_channels:]]
        for _ in range(block_count):
            y = apply_conv(apply_conv(branches[-1], split_channels, 3), split_channels, 3)
            branches.append(branches[-1] + y if residual else y)
        return apply_conv(ops.concatenate(branches, 3), channels)

    def build_head(x: Tensor) -> Tensor:
        box_logits, scores = (layers.Conv2D(n, 1)(apply_conv(apply_conv(x, n, 3), n, 3)) for n in (4 * bins, classes))
        distances = layers.Dense(1)(ops.softmax(ops.reshape(box_logits, (1, -1, 4, bins))))
        return ops.concatenate(
            [ops.reshape(distances, (1, -1, 4)), ops.reshape(ops.sigmoid(scores), (1, -1, classes))], 2
        )

    levels = [apply_conv(image, 16, 3, 2)]
    for channels, block_count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(build_stage(apply_conv(levels[-1], channels, 3, 2), channels, block_count, residual=True))
    pools = [apply_conv(levels[-1], 128)]
    for _ in range(3):
        pools.append(layers.MaxPool2D(5, 1, "same")(pools[-1]))
    coarse = apply_conv(ops.concatenate(pools, 3), 256)
    middle = build_stage(ops.concatenate([upsample_image(coarse), levels[3]], 3), 128, 1)
    fine = build_stage(ops.concatenate([upsample_image(middle), levels[2]], 3), 64, 1)
    middle = build_stage(ops.concatenate([apply_conv(fine, 64, 3, 2), middle], 3), 128, 1)
    coarse = build_stage(ops.concatenate([apply_conv(middle, 128, 3, 2), coarse], 3), 256, 1)
    return ops.concatenate([build_head(x) for x in (fine, middle, coarse)], 1)


def upsample_image(x: Tensor) -> Tensor:
    return ops.image.resize(x, (2 * x.shape[1], 2 * x.shape[2]), "nearest")


# Each model's image size in pixels, and its definition.
MODELS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "convnext_tiny": (224, lambda x: build_classifier(applications.ConvNeXtTiny, x, include_preprocessing=False)),
    "densenet121": (224, lambda x: build_classifier(applications.DenseNet121, x)),
    "mobilenet_v2_704": (704, lambda x: build_classifier(applications.MobileNetV2, x)),
    "resnext50": (224, build_resnext),
    "unet": (256, build_unet),
    "vit_small": (224, build_vit),
    "vit_small_518": (518, lambda x: build_vit(x, patch=14)),
    "yolo_nano": (640, build_yolo),
}


def convert_model(name: str) -> bytes:
    keras.utils.set_random_seed(0)
    image_size, build_model = MODELS[name]
    image = keras.Input((image_size, image_size, 3), batch_size=1, name="image")
    model = keras.Model(image, build_model(image))
    # Biases and norms start as zeros and ones, which the converter would drop or share; in a trained model they stay.
    for weight in model.weights:
        if weight.ndim == 1:
            low, high = (-0.2, 0.2) if weight.name in ("bias", "beta", "moving_mean") else (0.7, 1.3)
            weight.assign(np.random.uniform(low, high, weight.shape))
    return bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    for model_name in args.names:
        (args.output_directory / f"{model_name}.tflite").write_bytes(convert_model(model_name))

"""Resizes, detection, and MediaPipe's custom ops, which the CPU interpreter lacks."""

import numpy as np

from ..models import Case, Op, const, integer, quantized, real, tensor_type

FLOAT, INT = tensor_type("float32"), tensor_type("int32")


def generate_resize_cases():
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        for mode in modes:
            yield Op(name, real(2, 3, 7, 3), [8, 3], **mode)
            yield Op(name, real(1, 1, 5, 1), [2, 1], **mode)
        for dtype, mode in zip(("int8", "uint8", "int16"), modes, strict=True):
            yield Op(name, quantized(1, 5, 4, 3, dtype=dtype), [11, 8], **mode)
    yield Op("RESIZE_BILINEAR", quantized(1, 5, 4, 3), [11, 9], half_pixel_centers=True)
    # Here the CPU's float arithmetic selects a different pixel than exact arithmetic does.
    yield Op("RESIZE_NEAREST_NEIGHBOR", real(1, 2, 14, 1), [82, 46])


def make_multiples_of_one_sixteenth(*shape, low, high):
    """The values are exact in every precision, so rounding cannot change a comparison."""
    return real(*shape).replace(values=lambda rng, shape: rng.integers(low * 16, high * 16, shape, endpoint=True) / 16)


def generate_detection_cases():
    # One corner is even and the other odd, so that no box is empty, and some are flipped.
    boxes = real(23, 4).replace(values=lambda rng, shape: 2 * rng.integers(0, 4, shape) + [0, 0, 1, 1])
    distinct = real(23).replace(values=lambda rng, shape: rng.permutation(32)[:23] / 32)
    yield Op("NON_MAX_SUPPRESSION_V4", boxes, distinct, 6, 0.31, 0.2, out=[INT, INT])
    yield Op(
        "NON_MAX_SUPPRESSION_V4", boxes.replace(shape=(3, 4)), const([0.1, 0.9, 0.5]), 5, 0.31, 0.2, out=[INT, INT]
    )
    for sigma in (0.0, 0.4):
        yield Op("NON_MAX_SUPPRESSION_V5", boxes, distinct, 5, 0.61, 0.51, sigma, out=[INT, FLOAT, INT])

    options = {"max_detections": 4, "num_classes": 3, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.31}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "max_classes_per_detection": 1}
    scores = real(1, 19, 4).replace(values=lambda rng, shape: rng.permutation(128)[:76] / 128)
    floats = real(1, 19, 4), scores, real(19, 4, low=0.2, high=0.8).const
    anchors = quantized(19, 4, dtype="uint8", scale=0.003, zero=0, low=50).const
    integers = quantized(1, 19, 4, dtype="uint8", scale=0.02), quantized(1, 19, 3, dtype="uint8", scale=0.004, zero=0)
    for inputs, extra_options in (
        (floats, {}),
        (floats, {"max_classes_per_detection": 2}),
        (floats, {"use_regular_nms": True, "detections_per_class": 2}),
        ((*integers, anchors), {}),
    ):
        yield Op("TFLite_Detection_PostProcess", *inputs, out=[FLOAT] * 4, custom=options | extra_options)


def pool_with_argmax(x):
    windows = x.reshape(1, 3, 2, 2, 2, 3).transpose(0, 1, 3, 5, 2, 4).reshape(1, 3, 2, 3, 4)
    return windows.max(-1), windows.argmax(-1) + 0.1


def unpool(values, positions):
    result = np.zeros((1, 6, 6, 2))
    for at in np.ndindex(values.shape):
        dy, dx = divmod(int(positions[at]), 3)
        result[0, 2 * at[1] + dy, 3 * at[2] + dx, at[3]] = values[at]
    return result


def sample_bilinear(image, x, y):
    """Samples image [h, w, c], with zeros around it."""
    rows, columns = np.arange(image.shape[0]), np.arange(image.shape[1])
    dy, dx = (np.maximum(1 - abs(at[..., None] - grid), 0) for at, grid in ((y, rows), (x, columns)))
    return np.einsum("...h,...w,hwc->...c", dy, dx, image)


def transform(matrix, x, y, translation=1):
    matrix = matrix.reshape(4, 4)
    return [row[0] * x + row[1] * y + row[3] * translation for row in matrix[:2]]


def make_transform_tensor_reference(centre):
    def reference(image, matrix):
        y, x = np.mgrid[:4, :5] + centre
        x, y = (at - centre for at in transform(matrix, x, y))
        inside = (x >= 0) & (x <= image.shape[2] - 1) & (y >= 0) & (y <= image.shape[1] - 1)
        return (sample_bilinear(image[0], x, y) * inside[..., None])[None]

    return reference


def make_transform_landmarks_reference(width, translation=1):
    def reference(landmarks, matrix):
        points = landmarks.reshape(-1, width).copy()
        points[:, :2] = np.stack(transform(matrix, points[:, 0], points[:, 1], translation), 1)
        return points.reshape(landmarks.shape)

    return reference


CROP_OPTIONS = {
    "subset_idxs": [1, 4, 5, 2],
    "left_rotation_idx": 0,
    "right_rotation_idx": 3,
    "target_rotation_radians": 0.3,
}
CROP_OPTIONS |= {"output_height": 8, "output_width": 6, "scale_x": 1.5, "scale_y": 1.25}


def compute_crop_matrix(landmarks):
    def make_rotation_matrix(angle):
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    points = landmarks[0, :, :2].astype("float64")
    dx, dy = points[CROP_OPTIONS["right_rotation_idx"]] - points[CROP_OPTIONS["left_rotation_idx"]]
    angle = CROP_OPTIONS["target_rotation_radians"] - np.arctan2(dy, dx)
    rotated = points[CROP_OPTIONS["subset_idxs"]] @ make_rotation_matrix(angle).T
    centre = make_rotation_matrix(-angle) @ (rotated.max(0) + rotated.min(0)) / 2
    size = np.array([CROP_OPTIONS["output_width"], CROP_OPTIONS["output_height"]])
    matrix = np.eye(4)
    matrix[:2, :2] = make_rotation_matrix(-angle) @ np.diag(
        [CROP_OPTIONS["scale_x"], CROP_OPTIONS["scale_y"]] * np.ptp(rotated, axis=0) / size
    )
    matrix[:2, 3] = centre - matrix[:2, :2] @ size / 2
    return matrix[None]


def generate_mediapipe_cases():
    ties = integer(1, 6, 4, 3, low=-2, high=2, dtype="float32")
    yield Case(Op("MaxPoolingWithArgmax2D", ties, count=2, custom=[1, 2, 2, 2, 2, 0]), reference=pool_with_argmax)
    positions = real(1, 3, 2, 2).replace(values=lambda rng, shape: rng.integers(0, 6, shape) + 0.1)
    for name, dtype in (("MaxUnpooling2D", "float32"), ("custom_call.MaxUnpooling2D", "int32")):
        inputs = real(1, 3, 2, 2), positions.replace(dtype=dtype)
        yield Case(Op(name, *inputs, custom=[1, 3, 2, 3, 2, 0]), reference=unpool)
    yield Case(
        Op("Resampler", real(2, 4, 5, 3), real(2, 3, 7, 2, high=6)),
        reference=lambda images, warps: [
            sample_bilinear(x, at[..., 0], at[..., 1]) for x, at in zip(images, warps, strict=True)
        ],
    )
    image, matrix = real(1, 6, 7, 3), make_multiples_of_one_sixteenth(1, 4, 4, low=0, high=1.5)
    sizes = {"output_height": 4, "output_width": 5}
    yield Case(
        Op("TransformTensorBilinear", image, matrix, custom=sizes), reference=make_transform_tensor_reference(0.5)
    )
    sizes = {"mode": "bilinear", "output_size": [4, 5]}
    yield Case(Op("TransformTensor", image, matrix, custom=sizes), reference=make_transform_tensor_reference(0))
    yield from (
        Case(Op("TransformLandmarks", real(1, 7, n), matrix), reference=make_transform_landmarks_reference(n))
        for n in (2, 3)
    )
    first_version = Op("TransformLandmarks", real(1, 1, 1, 12), matrix, custom={"dimensions": 3, "scale": 0.5})
    yield Case(first_version, reference=make_transform_landmarks_reference(3, 0.5))
    yield Case(
        Op("Landmarks2TransformMatrix", real(1, 7, 3, high=9), custom=CROP_OPTIONS), reference=compute_crop_matrix
    )


def generate_cases():
    for group in (generate_resize_cases, generate_detection_cases, generate_mediapipe_cases):
        yield from group()

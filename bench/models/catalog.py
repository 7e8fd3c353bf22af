"""The names of the benchmarked models, in the order of the docs' tables."""

BATCH_1_MODELS = [
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_full",
    "palm_detection_full",
    "pose_landmark_full",
    "selfie_segmentation",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "resnet50",
    "minilm",
]
BATCH_32_MODELS = ["mobilenet_v2_batch32", "resnet50_batch32"]
SUITE_MODELS = [*BATCH_1_MODELS, *BATCH_32_MODELS]
# Models outside the suite, defined in convert_extra.py.
EXTRA_MODELS = [
    "convnext_tiny",
    "densenet121",
    "mobilenet_v2_704",
    "resnext50",
    "unet",
    "vit_small",
    "vit_small_518",
    "yolo_nano",
]
CALL_OVERHEAD_MODELS = ["face_detection_short_range", "mobilenet_v2"]
MODEL_SETS = {"suite": SUITE_MODELS, "batch1": BATCH_1_MODELS, "extra": EXTRA_MODELS}


def expand_model_sets(names: list[str]) -> list[str]:
    """Replaces each key of MODEL_SETS in `names` by its models, and removes duplicates."""
    return list(dict.fromkeys(model for name in names for model in MODEL_SETS.get(name, [name])))

"""Reports libraries that are missing because an optional extra of the package is not installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def require_llm_extra(requirement: str) -> Iterator[None]:
    """Adds the installation command for `requirement` to an ImportError from the block."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this model needs a library from tflare's [llm] extra ({error}): pip install '{requirement}'"
        ) from error

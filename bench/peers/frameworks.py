"""The array libraries that graph.py lowers to, each set up for its lowest float16 latency."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.models.cases import Array

Step = Callable[..., Any]
Pair = tuple[int, int]
# The functions that launch a run, wait for it, and fetch its outputs.
Prepared = tuple[Step, Step, Callable[[], list[Array]]]


class Torch:
    """cuDNN and cuBLAS in channels-last layout, optionally through Inductor, replayed as a CUDA graph."""

    def __init__(self, mode: str | None) -> None:
        torch = importlib.import_module("torch")
        nn = torch.nn.functional
        torch.backends.cudnn.benchmark = True
        torch.set_grad_enabled(False)
        self.torch, self.nn, self.mode = torch, nn, mode
        self.where, self.concat, self.transpose = torch.where, torch.cat, torch.permute
        self.unary = {
            "LOGISTIC": torch.sigmoid,
            "TANH": torch.tanh,
            "RSQRT": torch.rsqrt,
            "GELU": nn.gelu,
            "RELU": nn.relu,
            "RELU6": nn.relu6,
            "HARD_SWISH": nn.hardswish,
            "SOFTMAX": lambda x: nn.softmax(x, -1),
        }

    def upload_array(self, a: Array) -> Any:
        t = self.torch.from_numpy(np.array(a, order="C")).cuda()
        return t.half() if t.is_floating_point() else t

    def pad(self, x: Any, pads: Sequence[Pair], value: float = 0.0) -> Any:
        return self.nn.pad(x, [p for pair in reversed(pads) for p in pair], value=value)

    def _make_window_op(self, op: Step, pads: list[Pair], value: float = 0.0) -> Step:
        if all(a == b for a, b in pads):
            return lambda x: op(x.permute(0, 3, 1, 2), [a for a, _ in pads]).permute(0, 2, 3, 1)
        return lambda x: op(self.pad(x, [(0, 0), *pads, (0, 0)], value).permute(0, 3, 1, 2), 0).permute(0, 2, 3, 1)

    def make_conv(self, ohwi: Array, bias: Array, stride: Pair, pads: list[Pair], groups: int) -> Step:
        w, b = self.upload_array(ohwi).permute(0, 3, 1, 2), self.upload_array(bias)
        return self._make_window_op(lambda x, p: self.nn.conv2d(x, w, b, stride, p, 1, groups), pads)

    def make_pool(self, is_max: bool, window: Pair, stride: Pair, pads: list[Pair]) -> Step:
        op = self.nn.max_pool2d if is_max else self.nn.avg_pool2d
        return self._make_window_op(lambda x, p: op(x, window, stride, p), pads, float("-inf"))

    def make_linear(self, weights: Array, bias: Array | None) -> Step:
        w, b = self.upload_array(weights), None if bias is None else self.upload_array(bias)
        return lambda x: self.nn.linear(x, w, b)

    def resize(self, x: Any, shape: list[int], method: str) -> Any:
        return self.nn.interpolate(x.permute(0, 3, 1, 2), shape[1:3], mode=method).permute(0, 2, 3, 1)

    def compile_function(self, function: Step, inputs: list[Array]) -> Prepared:
        torch, args = self.torch, [self.upload_array(a) for a in inputs]
        if self.mode:
            make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx
            function = torch.compile(make_fx(function)(*args), mode=self.mode, fullgraph=True, dynamic=False)
        for _ in range(3):
            function(*args)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = function(*args)
        self.keep_alive = function, args
        return graph.replay, torch.cuda.current_stream().synchronize, lambda: [o.float().cpu().numpy() for o in outputs]


class Xla:
    """JAX under jit, with every kind of kernel recorded into command buffers."""

    def __init__(self) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["XLA_FLAGS"] = "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer=+CONVOLUTION"
        jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")
        self.jax, self.jnp, nn = jax, jnp, jax.nn
        self.where, self.concat, self.transpose, self.pad = jnp.where, jnp.concatenate, jnp.transpose, jnp.pad
        self.unary = {
            "LOGISTIC": nn.sigmoid,
            "TANH": jnp.tanh,
            "RSQRT": jax.lax.rsqrt,
            "RELU": nn.relu,
            "RELU6": nn.relu6,
            "GELU": lambda x: nn.gelu(x, approximate=False),
            "HARD_SWISH": nn.hard_swish,
            "SOFTMAX": nn.softmax,
        }

    def upload_array(self, a: Array) -> Any:
        return self.jnp.asarray(a, np.float16 if a.dtype.kind == "f" else None)

    def make_conv(self, ohwi: Array, bias: Array, stride: Pair, pads: list[Pair], groups: int) -> Step:
        w, b = self.upload_array(ohwi), self.upload_array(bias)
        return lambda x: (
            b
            + self.jax.lax.conv_general_dilated(
                x, w, stride, pads, dimension_numbers=("NHWC", "OHWI", "NHWC"), feature_group_count=groups
            )
        )

    def make_pool(self, is_max: bool, window: Pair, stride: Pair, pads: list[Pair]) -> Step:
        lax, geometry = self.jax.lax, ((1, *window, 1), (1, *stride, 1), [(0, 0), *pads, (0, 0)])
        if is_max:
            return lambda x: lax.reduce_window(x, -np.inf, lax.max, *geometry)
        area = window[0] * window[1]
        return lambda x: (lax.reduce_window(x.astype(np.float32), 0.0, lax.add, *geometry) / area).astype(x.dtype)

    def make_linear(self, weights: Array, bias: Array | None) -> Step:
        w, b = self.upload_array(weights.T), 0 if bias is None else self.upload_array(bias)
        return lambda x: x @ w + b

    def resize(self, x: Any, shape: list[int], method: str) -> Any:
        return self.jax.image.resize(x, shape, method)

    def compile_function(self, function: Step, inputs: list[Array]) -> Prepared:
        args = [self.upload_array(a) for a in inputs]
        compiled = self.jax.jit(function).lower(*args).compile()
        outputs: list[Any] = []

        def launch() -> None:
            outputs[:] = compiled(*args)

        return launch, lambda: outputs[0].block_until_ready(), lambda: [np.asarray(o, np.float32) for o in outputs]


FRAMEWORKS: dict[str, Callable[[], Torch | Xla]] = {
    "cudnn": lambda: Torch(None),
    "inductor": lambda: Torch("default"),
    "xla": Xla,
}

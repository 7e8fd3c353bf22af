"""A tiny seeded transformer with LiteRT-LM's signatures, and a reference decoder on LiteRT's CPU interpreter."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from harness.models import PLAIN, GraphWriter, ModelWriter, Op, Tensor, const, tensor_type

LAYER_COUNT, HEAD_COUNT, HEAD_SIZE = 2, 2, 8
MODEL_SIZE = HEAD_COUNT * HEAD_SIZE
MASKED = -0.7 * np.finfo("float32").max


def serialize_signatures(signatures):
    """`signatures` maps a key to its inputs and its outputs, both dicts of name to node."""
    writer = ModelWriter([])
    writer.rng, writer.model.subgraphs, writer.model.signatureDefs = None, [], []
    for key, (inputs, outputs) in signatures.items():
        graph_writer = GraphWriter(writer)
        graph = graph_writer.graph
        for node in inputs.values():
            graph_writer.add(node)
        graph_writer.add_roots(outputs.values())
        tensor_maps = [
            [schema.TensorMapT(name=name, tensorIndex=index) for name, index in zip(names, indices, strict=True)]
            for names, indices in ((inputs, graph.inputs), (outputs, graph.outputs))
        ]
        signature = schema.SignatureDefT(*tensor_maps, signatureKey=key, subgraphIndex=graph_writer.index)
        writer.model.signatureDefs.append(signature)
    return writer.serialize()


def make_float_type(*shape):
    return tensor_type("float32", shape=shape)


def build_projection(x, weights, **options):
    return Op("FULLY_CONNECTED", x, weights, None, keep_num_dims=True, **options)


def build_rms_norm(x):
    mean_square = Op("MEAN", Op("MUL", x, x), [2], keep_dims=True)
    return Op("MUL", x, Op("RSQRT", Op("ADD", mean_square, 1e-6)))


def build_cache_update(cache, update, position, axis):
    """Writes `update` into `cache` from index `position` of `axis`."""
    start = Op("MUL", position, [int(index == axis) for index in range(4)])
    return Op("DYNAMIC_UPDATE_SLICE", cache, update, start, out=make_float_type(*cache.shape))


class TinyTransformer:
    """The weights, and the graphs that share them."""

    def __init__(self, seed, vocabulary_size, cache_length, embedder, bool_mask):
        self.cache_length, self.embedder, self.bool_mask = cache_length, embedder, bool_mask
        rng = np.random.default_rng(seed)

        def generate_weights(row_count, deviation=MODEL_SIZE**-0.5):
            return const(rng.normal(0, deviation, (row_count, MODEL_SIZE)))

        self.token_embeddings = generate_weights(vocabulary_size, 1)
        self.position_embeddings = generate_weights(cache_length, 1)
        names = ("query", "key", "value", "output", "up", "down")
        self.layers = [{name: generate_weights(MODEL_SIZE) for name in names} for _ in range(LAYER_COUNT)]
        self.head = generate_weights(vocabulary_size, 0.5)

    def build_embeddings(self, tokens):
        return Op("GATHER", self.token_embeddings, tokens, out=make_float_type(*tokens.shape, MODEL_SIZE))

    def build_embedder_signature(self):
        tokens = Tensor((1, 1), "int32")
        return {"token_ids": tokens}, {"embeddings": self.build_embeddings(tokens)}

    def build_signature(self, token_count, has_logits):
        if self.embedder:
            x = Tensor((1, token_count, MODEL_SIZE))
            inputs = {"embeddings": x}
        else:
            inputs = {"tokens": Tensor((1, token_count), "int32")}
            x = self.build_embeddings(inputs["tokens"])
        positions = inputs["input_pos"] = Tensor((token_count,), "int32")
        mask = inputs["mask"] = Tensor((1, 1, token_count, self.cache_length), "bool" if self.bool_mask else "float32")
        first_position = Op("SLICE", positions, [0], [1])
        x = Op("ADD", x, Op("GATHER", self.position_embeddings, positions))

        def build_heads(x, weights, permutation):
            split = Op("RESHAPE", build_projection(x, weights), [1, token_count, HEAD_COUNT, HEAD_SIZE])
            return Op("TRANSPOSE", split, permutation)

        outputs = {}
        for index, layer in enumerate(self.layers):
            key_name, value_name = f"kv_cache_k_{index}", f"kv_cache_v_{index}"
            inputs[key_name] = Tensor((1, HEAD_COUNT, self.cache_length, HEAD_SIZE))
            inputs[value_name] = Tensor((1, HEAD_COUNT, HEAD_SIZE, self.cache_length))
            normalized = build_rms_norm(x)
            new_keys = build_heads(normalized, layer["key"], [0, 2, 1, 3])
            new_values = build_heads(normalized, layer["value"], [0, 2, 3, 1])
            keys = outputs[key_name] = build_cache_update(inputs[key_name], new_keys, first_position, 2)
            values = outputs[value_name] = build_cache_update(inputs[value_name], new_values, first_position, 3)
            scores = Op("BATCH_MATMUL", build_heads(normalized, layer["query"], [0, 2, 1, 3]), keys, adj_y=True)
            scores = Op("SELECT_V2", mask, scores, MASKED, like=1) if self.bool_mask else Op("ADD", scores, mask)
            attended = Op("BATCH_MATMUL", Op("SOFTMAX", scores, beta=HEAD_SIZE**-0.5), values, adj_y=True)
            joined = Op("RESHAPE", Op("TRANSPOSE", attended, [0, 2, 1, 3]), [1, token_count, MODEL_SIZE])
            x = Op("ADD", x, build_projection(joined, layer["output"]))
            hidden = Op("TANH", build_projection(build_rms_norm(x), layer["up"]))
            x = Op("ADD", x, build_projection(hidden, layer["down"]))
        if has_logits:
            logits_type = make_float_type(1, token_count, self.head.shape[0])
            outputs["logits"] = build_projection(build_rms_norm(x), self.head, out=logits_type)
        return inputs, outputs


def build_tiny_llm(seed, vocabulary_size=64, cache_length=32, prefill_lengths=(4, 8), embedder=False, bool_mask=False):
    """Returns a .tflite model, or with `embedder` a dict of them by role: "prefill_decode" and "embedder".

    The weights depend only on `seed`, `vocabulary_size` and `cache_length`.
    """
    model = TinyTransformer(seed, vocabulary_size, cache_length, embedder, bool_mask)
    signatures = {f"prefill_{length}": model.build_signature(length, has_logits=False) for length in prefill_lengths}
    content = serialize_signatures(signatures | {"decode": model.build_signature(1, has_logits=True)})
    if not embedder:
        return content
    return {"prefill_decode": content, "embedder": serialize_signatures({"embedder": model.build_embedder_signature()})}


class ReferenceDecoder:
    """Runs only the decode signature of a model that takes tokens and a float mask, on LiteRT's CPU interpreter."""

    def __init__(self, content):
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType[PLAIN])
        self.decode = self.interpreter.get_signature_runner("decode")

    def compute_logits(self, ids):
        """Returns the logits of the token that follows `ids`."""
        shapes = {name: details["shape"] for name, details in self.decode.get_input_details().items()}
        caches = {name: np.zeros(shape, "float32") for name, shape in shapes.items() if name.startswith("kv_cache")}
        for position, token in enumerate(ids):
            mask = np.where(np.arange(shapes["mask"][-1]) <= position, 0, MASKED).astype("float32")
            caches = self.decode(
                tokens=np.int32([[token]]), input_pos=np.int32([position]), mask=mask.reshape(shapes["mask"]), **caches
            )
            logits = caches.pop("logits")
        return logits.ravel()

    def generate_greedy_ids(self, prompt_ids, token_count):
        ids = list(prompt_ids)
        for _ in range(token_count):
            ids.append(int(self.compute_logits(ids).argmax()))
        return ids[len(prompt_ids) :]

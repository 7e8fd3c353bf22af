"""Recurrent layers. Their states carry over between runs."""

from ..models import RELU, TANH, Case, Op, integer, quantized, real, tensor_type

BATCH, STEPS, WIDTH, CELLS = 2, 3, 5, 7


def make_weights(*shape):
    return real(*shape, low=-0.6, high=0.6).const


def make_state(width):
    return real(BATCH, width).variable


def make_rnn_tensors(width=WIDTH):
    return [make_weights(CELLS, width), make_weights(CELLS, CELLS), make_weights(CELLS), make_state(CELLS)]


def make_gates(make, coupled):
    return [None if coupled else make(), make(), make(), make()]


def make_lstm_tensors(coupled=False, peepholes=False, outputs=None, diagonal=False):
    """Returns the 17 weights and biases of one direction."""
    recurrent = (CELLS,) if diagonal else (CELLS, outputs or CELLS)
    return [
        *make_gates(lambda: make_weights(CELLS, WIDTH), coupled),
        *make_gates(lambda: make_weights(*recurrent), coupled),
        *make_gates(lambda: make_weights(CELLS) if peepholes else None, coupled)[:3],
        *make_gates(lambda: make_weights(CELLS), coupled),
        *([make_weights(outputs, CELLS), make_weights(outputs)] if outputs else [None, None]),
    ]


def build_integer_lstm(normalized=False, outputs=None):
    def make_matrix(*shape):
        return quantized(*shape, scale=0.005, zero=0).const

    def make_bias(count=CELLS):
        return integer(count, low=-4000, high=4000).const.replace(scale=1e-4)

    output = quantized(BATCH, outputs or CELLS, scale=1 / 128, zero=-1)
    tensors = [
        quantized(BATCH, STEPS, WIDTH, scale=0.02),
        *make_gates(lambda: make_matrix(CELLS, WIDTH), False),
        *make_gates(lambda: make_matrix(CELLS, outputs or CELLS), False),
        *[None] * 3,
        *make_gates(make_bias, False),
        *([make_matrix(outputs, CELLS), make_bias(outputs)] if outputs else [None, None]),
        output.variable,
        quantized(BATCH, CELLS, dtype="int16", scale=2**-12).variable,
        *make_gates(lambda: quantized(CELLS, dtype="int16", scale=3e-5).const if normalized else None, False),
    ]
    intermediates = [tensor_type("int16", 2**-12, shape=(0,)) for _ in range(4)] + [output.replace(shape=(0,))]
    options = {"fused_activation_function": TANH, "cell_clip": 7.0}
    return Op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", *tensors, out=output.replace(shape=()), intermediates=intermediates, **options
    )


def generate_layers():
    tanh = {"fused_activation_function": TANH}
    time_major_input, batch_major_input = real(STEPS, BATCH, WIDTH), real(BATCH, STEPS, WIDTH)
    yield Op("RNN", real(BATCH, WIDTH), *make_rnn_tensors(), fused_activation_function=RELU)
    yield Op("UNIDIRECTIONAL_SEQUENCE_RNN", batch_major_input, *make_rnn_tensors(), **tanh)
    name = "BIDIRECTIONAL_SEQUENCE_RNN"
    yield Op(
        name,
        time_major_input,
        *make_rnn_tensors(),
        *make_rnn_tensors(),
        None,
        None,
        None,
        count=2,
        time_major=True,
        **tanh,
    )
    extra = [batch_major_input.replace(), make_weights(CELLS, WIDTH), make_weights(CELLS, WIDTH)]
    yield Op(name, batch_major_input, *make_rnn_tensors(), *make_rnn_tensors(), *extra, merge_outputs=True, **tanh)
    yield Op(
        name,
        time_major_input,
        *make_rnn_tensors(),
        *make_rnn_tensors(),
        time_major_input.replace(),
        None,
        None,
        count=2,
        time_major=True,
        **tanh,
    )

    yield Op("LSTM", real(BATCH, WIDTH), *make_lstm_tensors(), make_state(CELLS), make_state(CELLS), **tanh)
    norms = make_gates(lambda: make_weights(CELLS), True)
    yield Op(
        "LSTM",
        real(BATCH, WIDTH),
        *make_lstm_tensors(True, True, 3),
        make_state(3),
        make_state(CELLS),
        *norms,
        proj_clip=0.4,
        **tanh,
    )
    basic = [make_state(CELLS), make_weights(4 * CELLS, WIDTH + CELLS), make_weights(4 * CELLS), make_state(CELLS)]
    layer = Op("LSTM", real(BATCH, WIDTH), *basic, count=4, kernel_type=1, **tanh)
    yield Case(layer[0], layer[1], runs=3)

    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    yield Op(
        name,
        batch_major_input,
        *make_lstm_tensors(peepholes=True),
        make_state(CELLS),
        make_state(CELLS),
        cell_clip=0.5,
        **tanh,
    )
    yield Op(
        name,
        time_major_input,
        *make_lstm_tensors(True, outputs=3),
        make_state(3),
        make_state(CELLS),
        time_major=True,
        **tanh,
    )
    yield Op(
        name,
        batch_major_input,
        *make_lstm_tensors(diagonal=True),
        make_state(CELLS),
        make_state(CELLS),
        diagonal_recurrent_tensors=True,
        **tanh,
    )
    yield build_integer_lstm()
    yield build_integer_lstm(outputs=3)
    yield build_integer_lstm(normalized=True)

    name = "BIDIRECTIONAL_SEQUENCE_LSTM"
    states = [make_state(CELLS) for _ in range(4)]
    yield Op(
        name,
        time_major_input,
        *make_lstm_tensors(),
        *make_lstm_tensors(),
        *states,
        *[None] * 9,
        merge_outputs=True,
        **tanh,
    )
    extra = [batch_major_input.replace(), *(make_weights(CELLS, WIDTH) for _ in range(8))]
    yield Op(
        name,
        batch_major_input,
        *make_lstm_tensors(),
        *make_lstm_tensors(),
        *states,
        *extra,
        count=2,
        time_major=False,
        **tanh,
    )

    filters, memory = 6, 2
    tensors = [
        make_weights(filters, WIDTH),
        make_weights(filters, memory),
        make_weights(3),
        make_state(filters * memory),
    ]
    yield Op("SVDF", real(BATCH, WIDTH), *tensors, rank=2, fused_activation_function=RELU)
    tensors = [
        quantized(filters, WIDTH, scale=0.005, zero=0).const,
        quantized(filters, memory, dtype="int16", scale=2e-5).const,
        integer(3, low=-(10**7), high=10**7).const.replace(scale=2e-8),
        quantized(BATCH, filters * memory, dtype="int16", scale=0.001).variable,
    ]
    yield Op(
        "SVDF",
        quantized(BATCH, WIDTH),
        *tensors,
        out=tensor_type("int8", 0.05, -128),
        rank=2,
        fused_activation_function=RELU,
    )


def generate_cases():
    yield from (Case(entry, runs=3) if isinstance(entry, Op) else entry for entry in generate_layers())

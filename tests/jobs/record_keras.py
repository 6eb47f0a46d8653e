"""Writes exports/*_keras.*: models, all but one never trained, and how Keras trains each.

Run it where TensorFlow, tf_keras and tf2onnx are installed. The tests need none of them.
Arguments name the models to write.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras
from keras import layers

FOLDER = Path(__file__).parent / "exports"


def chain(x, *all_layers):
    for layer in all_layers:
        x = layer(x)
    return x


def fresh(x):
    return chain(
        x,
        layers.BatchNormalization(),
        layers.Conv2D(3, 2),
        layers.BatchNormalization(),
        layers.Activation("tanh"),
        layers.SeparableConv2D(3, 2, activation="tanh"),
        layers.BatchNormalization(scale=False),
        layers.GroupNormalization(1),
        layers.Flatten(),
        layers.Dense(5, activation="tanh", kernel_initializer="he_normal"),
        layers.BatchNormalization(epsilon=0.05),
        layers.Dense(5, activation="tanh"),
        layers.BatchNormalization(epsilon=0.05),
        layers.LayerNormalization(),
        layers.Dense(2),
    )


def named(x):
    h = chain(
        x,
        layers.Conv2D(3, 2, activation="tanh", name="stem"),
        layers.DepthwiseConv2D(1, name="each"),
        layers.GroupNormalization(1, name="groups"),
        layers.Reshape((3, 9)),
        layers.TimeDistributed(layers.Dense(4), name="steps"),
        layers.LayerNormalization(name="norm"),
    )
    return chain(
        layers.MultiHeadAttention(2, 2, name="attend")(h, h),
        layers.GRU(3, unroll=True, return_sequences=True),
        layers.RNN([layers.LSTMCell(3), layers.LSTMCell(3)]),
        layers.RMSNormalization(),
        layers.Dense(2, name="predictions"),
    )


def shared(x):
    parts = [layers.Dense(5, activation="tanh"), layers.BatchNormalization()]
    tower = keras.Sequential([layers.Flatten(), *parts, layers.LayerNormalization()])
    return layers.Dense(2)(tower(x[:, :2]) * tower(x[:, 2:]))


def repeated(x):
    h = chain(x, layers.Flatten(), layers.Dense(12), layers.Reshape((3, 4)))
    return chain(
        h,
        layers.BatchNormalization(),
        layers.TimeDistributed(layers.Dense(3, activation="tanh")),
        layers.TimeDistributed(layers.BatchNormalization()),
        layers.GlobalAveragePooling1D(),
        layers.Dense(2),
    )


def older(x):
    """For Keras 2, whose norms and attention are other graphs."""
    old = tf_keras.layers
    h = chain(
        x,
        old.Conv2D(4, 2),
        old.BatchNormalization(),
        old.Activation("tanh"),
        old.Conv2D(4, 2),
        old.LayerNormalization(),
        old.Conv2D(4, 1, activation="tanh"),
        old.BatchNormalization(),
        old.Conv2D(4, 1),
        old.GroupNormalization(2),
        old.Reshape((4, 4)),
        old.Dense(6),
        old.LayerNormalization(name="fused"),
    )
    h = old.LayerNormalization(epsilon=1e-6)(h + old.MultiHeadAttention(2, 5)(h, h))
    return chain(h, old.Activation("sigmoid"), old.GlobalAveragePooling1D(), old.Dense(2))


def narrow(x):
    """Single numbers for weights, and arrays that are added but are no biases."""
    h = layers.Dense(3)(layers.Reshape((8, 4))(x)) + np.sin(np.arange(24, dtype="f")).reshape(8, 3)
    h = layers.Dense(2)(layers.Flatten()(keras.ops.tanh(h))) + np.float32([0.5, -1])
    slopes = [layers.PReLU(keras.initializers.Constant(0.25), shared_axes=[1]) for _ in range(2)]
    ends = [layers.Dense(1, activation="tanh"), layers.Dense(1), slopes[1], layers.Dense(2)]
    return chain(h, slopes[0], *ends)


def masked(x):
    """Under a mask, a cell takes a step outside its loop too."""
    both_ways = layers.Bidirectional(layers.LSTM(3))
    return chain(x, layers.Reshape((4, 8)), layers.Masking(), both_ways, layers.Dense(2))


def stepped(x):
    """Its biases have moved, so tf2onnx keeps them, among literals and under names of its own."""
    h = layers.Conv2D(4, 1, activation="hard_swish")(x)
    h = layers.Conv2D(4, 1, activation="swish")(layers.Concatenate()([h, x]))
    norms = layers.LayerNormalization(name="normalization"), layers.LayerNormalization(name="side")
    h = norms[0](layers.Conv2D(4, 1)(h)) + norms[1](layers.Conv2D(4, 1)(x))
    h = layers.Conv2D(3, 1)(h) + 1.0
    return chain(
        h,
        layers.Reshape((16, 3)),
        layers.Activation("tanh"),
        layers.Conv1D(1, 1),
        layers.AveragePooling1D(8),
        layers.Flatten(),
    )


def record(make):
    library = tf_keras if make is older else keras
    library.backend.clear_session()
    library.utils.set_random_seed(0)
    given = library.Input((4, 4, 2))
    model, path = library.Model(given, make(given)), FOLDER / f"{make.__name__}_keras.onnx"
    random = np.random.default_rng(0)
    x, y = random.normal(size=(16, 4, 4, 2)).astype("f"), random.normal(2, size=(16, 2)).astype("f")
    model.compile(library.optimizers.SGD(0.1), "mse")
    if make is stepped:
        model.train_on_batch(x, y)

    signature = [tf.TensorSpec((None, 4, 4, 2), name="x")]
    if make is older:
        tf2onnx.convert.from_function(tf.function(model), signature, output_path=str(path))
    else:
        tf2onnx.convert.from_keras(model, signature, output_path=str(path))

    losses = model.fit(x, y, 16, epochs=5, shuffle=False, verbose=0).history["loss"]
    np.savez_compressed(path.with_suffix(".npz"), x=x, y=y, losses=losses, outputs=model(x))


for make in (fresh, named, shared, repeated, older, narrow, masked, stepped):
    if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
        record(make)

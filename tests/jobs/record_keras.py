"""Writes exports/fresh_keras.*: a model that was never trained, and how Keras trains it.

Run it where TensorFlow and tf2onnx are installed. The tests need neither.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

FOLDER = Path(__file__).parent / "exports"

keras.utils.set_random_seed(0)
net = keras.Sequential(
    [
        keras.Input((4, 4, 2)),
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
    ]
)
model = keras.Model(net.inputs[0], net.outputs[0])
signature = [tf.TensorSpec((None, 4, 4, 2), name="x")]
tf2onnx.convert.from_keras(model, signature, output_path=str(FOLDER / "fresh_keras.onnx"))

random = np.random.default_rng(0)
x, y = random.normal(size=(16, 4, 4, 2)).astype("f"), random.normal(2, size=(16, 2)).astype("f")
model.compile(keras.optimizers.SGD(0.1), "mse")
losses = model.fit(x, y, 16, epochs=5, shuffle=False, verbose=0).history["loss"]
np.savez_compressed(FOLDER / "fresh_keras.npz", x=x, y=y, losses=losses, outputs=model(x))

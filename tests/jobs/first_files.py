"""What a new user brings: red cats, green dogs, and a pretrained classifier."""

import numpy as np
import onnx
import yaml
from onnx import TensorProto, helper, numpy_helper
from PIL import Image


def start(job, *words, settings=()):
    """Trains what `init` writes. Returns that, and the run's summary."""
    job.tutti("init", *words, "-o", "first.yaml")
    job.tutti("train", "first.yaml", "output=run", *settings)
    return yaml.safe_load((job.folder / "first.yaml").read_text()), job.run().summary()


def save_photos(folder, sides=(12, 12)):
    random = np.random.default_rng(0)
    for channel, name in enumerate(["cat", "dog"]):
        (folder / name).mkdir(parents=True)
        for i in range(20):
            pixels = random.integers(100, size=(sides[i % 2], sides[0], 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / name / f"{i}.jpg")


def save_classifier(path):
    random = np.random.default_rng(0)
    weights = {"filters": (8, 3, 3, 3), "weight": (1000, 8)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "filters"], ["maps"]),
            helper.make_node("GlobalAveragePool", ["maps"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["/features: 1"]),
            helper.make_node("Gemm", ["/features: 1", "weight"], ["y"], transB=1),
        ],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 1000])],
        [
            numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name)
            for name, shape in weights.items()
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)

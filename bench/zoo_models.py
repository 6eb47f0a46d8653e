"""The zoo: models of torchvision and transformers, at sizes that suit no tile."""

from dataclasses import dataclass, field
from typing import Any

CLASSES = 37
VOCABULARY = 4001
SAMPLES = 4  # Batches of data.
WARMUP_STEPS = 2


@dataclass(frozen=True)
class Entry:
    library: str
    constructor: str
    batch: int
    size: int  # An image's side, or a text's tokens.
    keys: dict[str, Any] = field(default_factory=dict)
    takes: str = "images"

    @property
    def optimizer(self) -> str:
        return "adamw" if self.library == "transformers" else "sgd"


def transformer(width: int, hidden: int, depth: int, heads: int, **more: object) -> dict[str, Any]:
    names = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    return dict(zip(names, [width, hidden, depth, heads], strict=True)) | more


# PyTorch's exporter drops stochastic depth, so neither side has it.
NO_DROP_PATH = {"stochastic_depth_prob": 0.0}
VGG_WIDTHS = [24, 24, "M", 40, 40, "M", 88, 88, "M", 168, 168]
GOOGLENET = {"aux_logits": False, "init_weights": True}
VIT = transformer(216, 792, 6, 6, image_size=126, patch_size=14)
BERT = transformer(312, 1200, 4, 12, vocab_size=VOCABULARY)
LLAMA = transformer(288, 760, 5, 6, vocab_size=VOCABULARY, num_key_value_heads=2, use_cache=False)
SEGFORMER = {"drop_path_rate": 0.0}

ZOO = {
    "resnet50": Entry("torchvision", "resnet50", 14, 100),
    "resnext50": Entry("torchvision", "resnext50_32x4d", 10, 108),
    "regnet_y": Entry("torchvision", "regnet_y_400mf", 22, 116),
    "efficientnet": Entry("torchvision", "efficientnet_b0", 14, 120, NO_DROP_PATH),
    "shufflenet": Entry("torchvision", "shufflenet_v2_x1_0", 26, 124),
    "convnext": Entry("torchvision", "convnext_tiny", 10, 100, NO_DROP_PATH),
    "googlenet": Entry("torchvision", "googlenet", 18, 110, GOOGLENET),
    "vgg": Entry("torchvision", "vgg", 30, 58, {"widths": VGG_WIDTHS}),
    "vit": Entry("transformers", "ViTForImageClassification", 14, 126, VIT),
    "segformer": Entry("transformers", "SegformerForImageClassification", 14, 136, SEGFORMER),
    "bert": Entry("transformers", "BertForSequenceClassification", 14, 77, BERT, "tokens"),
    "llama": Entry("transformers", "LlamaForCausalLM", 10, 93, LLAMA, "tokens"),
}

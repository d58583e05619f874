"""crossfield's networks, assembled from FuxiCTR's layers and training loop, because its wheel ships no models."""

import time
from typing import Any

import torch
from common import EMBEDDING_DIM as DIM
from fuxictr.pytorch import layers
from fuxictr.pytorch.models import BaseModel
from torch import Tensor, nn


class Network(BaseModel):
    def __init__(self, feature_map: Any, hidden: list[int], scratch: str, gpu: int) -> None:
        super().__init__(feature_map, gpu=gpu, verbose=0, model_root=scratch, metrics=["AUC"])
        self.embed = layers.FeatureEmbeddingDict(feature_map, DIM)
        self.build(feature_map.num_fields * DIM, hidden)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()
        self.model_to_device()
        self.closing_seconds = 0.0

    def build(self, size: int, hidden: list[int]) -> None:
        raise NotImplementedError

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = self.get_inputs(batch)
        return {"y_pred": self.output_activation(self.logits(ids, self.embed(ids)))}

    def eval_step(self) -> None:
        # Validation and the checkpoint are timed apart: in a short epoch they would weigh too much.
        start = time.perf_counter()
        super().eval_step()
        self.closing_seconds = time.perf_counter() - start


class IPNN(Network):
    def build(self, size: int, hidden: list[int]) -> None:
        self.products = layers.InnerProductInteraction(size // DIM, output="inner_product")
        self.head = layers.MLP_Block(size + self.products.interaction_units, hidden, output_dim=1)

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        f = self.embed.dict2tensor(vectors)
        return self.head(torch.cat([f.flatten(1), self.products(f)], dim=1))


class DeepFM(Network):
    def build(self, size: int, hidden: list[int]) -> None:
        self.fm, self.head = layers.FactorizationMachine(self.feature_map), layers.MLP_Block(size, hidden, output_dim=1)

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        f = self.embed.dict2tensor(vectors)
        return self.fm(ids, f) + self.head(f.flatten(1))


class DCNv2(Network):
    """Two cross layers of full rank, beside the MLP."""

    def build(self, size: int, hidden: list[int]) -> None:
        self.cross, self.mlp = layers.CrossNetV2(size, 2), layers.MLP_Block(size, hidden)
        self.last = nn.Linear(size + hidden[-1], 1)

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        x = self.embed.dict2tensor(vectors, flatten_emb=True)
        return self.last(torch.cat([self.cross(x), self.mlp(x)], dim=1))


class FinalMLP(Network):
    """The first two fields gate the streams, through 32 units, and four heads fuse them."""

    def build(self, size: int, hidden: list[int]) -> None:
        gates = (layers.MLP_Block(DIM, [32], output_dim=size, output_activation="Sigmoid") for _ in range(2))
        self.gates, self.streams = nn.ModuleList(gates), nn.ModuleList(layers.MLP_Block(size, hidden) for _ in range(2))
        self.linear = nn.Linear(2 * hidden[-1], 1)
        self.bilinear = nn.Parameter(torch.randn(4, hidden[-1] // 4, hidden[-1] // 4) / hidden[-1])

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        f = self.embed.dict2tensor(vectors)
        first, second = (self.streams[n](2 * self.gates[n](f[:, n]) * f.flatten(1)) for n in range(2))
        fused = (first @ torch.block_diag(*self.bilinear) * second).sum(1, keepdim=True)
        return self.linear(torch.cat([first, second], dim=1)) + fused


class DIN(Network):
    """The second field is the item, and the last holds the user's latest items."""

    def build(self, size: int, hidden: list[int]) -> None:
        self.attention = layers.DIN_Attention(DIM, attention_units=[36], hidden_activations="PReLU")
        self.head = layers.MLP_Block(size, hidden, [layers.Dice(units) for units in hidden], output_dim=1)

    def logits(self, ids: dict[str, Tensor], vectors: dict[str, Tensor]) -> Tensor:
        vectors["recent"] = self.attention(vectors["f1"], vectors["recent"], ids["recent"] != 0)
        return self.head(self.embed.dict2tensor(vectors, flatten_emb=True))


MODELS = {model.__name__.lower(): model for model in (IPNN, DeepFM, DCNv2, FinalMLP, DIN)}

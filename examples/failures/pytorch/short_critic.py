"""The actor has 2048 positions and the critic 1024, and one rollout has 1100 tokens."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, positions: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(100, 8), nn.Embedding(positions, 8)

    def forward(self, ids: Tensor) -> Tensor:
        hidden: Tensor = self.wte(ids) + self.wpe(torch.arange(ids.shape[1])[None])
        return hidden


actor, critic = Model(2048), Model(1024)
rollout = torch.randint(100, (1, 1100))
actor(rollout)
critic(rollout)

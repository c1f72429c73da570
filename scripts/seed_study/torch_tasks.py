"""Trainings of other architectures, in PyTorch. No threshold was chosen on these, under any seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pydoc_data.topics import topics

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.samples.optimizers import Array
from scripts.seed_study.numpy_tasks import STEPS, VALIDATE_EVERY, Change

CONTEXT, WIDTH, CHARACTERS, SIDE, CLASSES, HELD_OUT, WARMUP = 16, 32, 128, 8, 10, 512, 30


@cache
def _text() -> tuple[Tensor, Tensor]:
    """Windows of Python's own help, and the character that follows each place."""
    codes = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")))
    windows = codes.unfold(0, CONTEXT + 1, CONTEXT)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    return windows[:, :-1], windows[:, 1:]


@cache
def _pictures() -> tuple[Tensor, Tensor]:
    """Ten patterns, shifted at random and under noise."""
    rng = np.random.default_rng(0)
    patterns, labels = rng.normal(size=(CLASSES, SIDE, SIDE)), rng.integers(CLASSES, size=8000)
    pictures = np.array([np.roll(patterns[label], rng.integers(-1, 2, 2), (0, 1)) for label in labels])
    pictures += 1.5 * rng.normal(size=pictures.shape)
    return torch.tensor(pictures[:, None], dtype=torch.float32), torch.tensor(labels)


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(CHARACTERS, WIDTH), nn.Linear(WIDTH, CHARACTERS)
        self.places = nn.Parameter(0.1 * torch.randn(CONTEXT, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.block(self.embedding(inputs) + self.places, self.mask))


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(CHARACTERS, WIDTH), nn.Linear(WIDTH, CHARACTERS)
        self.cell = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.cell(self.embedding(inputs))[0])


def _convolutional() -> nn.Module:
    layers = [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.Linear(16 * (SIDE - 4) ** 2, CLASSES))


@dataclass(frozen=True)
class Task:
    name: str
    model: Callable[[], nn.Module]
    data: Callable[[], tuple[Tensor, Tensor]]
    rate: float
    sgd: bool = False
    decays: bool = True
    metric: str = "loss"


TASKS = (
    Task("Transformer on text", _Transformer, _text, 1e-2),
    Task("LSTM at a constant rate", _Recurrent, _text, 1e-2, decays=False),
    Task("CNN with momentum", _convolutional, _pictures, 5e-2, sgd=True),
)


def train(task: Task, batch: int, change: Change, seed: int) -> Array:
    """As `numpy_tasks.train`."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model, (inputs, targets), logged = task.model(), task.data(), np.full((2, STEPS), np.nan)
    weights = list(model.parameters())
    optimizer = torch.optim.SGD(weights, 0, 0.9) if task.sgd else torch.optim.Adam(weights, 0)

    def loss_of(rows: Tensor, sources: Tensor) -> Tensor:
        return functional.cross_entropy(model(inputs[rows]).flatten(0, -2), targets[sources].flatten())

    for step in range(STEPS):
        rows = torch.randint(HELD_OUT, len(inputs), (batch,))
        loss = loss_of(rows, torch.where(torch.rand(batch) < change.wrong_targets, rows.roll(1), rows))
        decay = (1 + math.cos(math.pi * step / STEPS)) / 2 if task.decays else 1
        rate = optimizer.param_groups[0]["lr"] = task.rate * change.rate * min((step + 1) / WARMUP, decay)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        logged[0, step] = loss.item()
        with torch.no_grad():
            for weight in weights if change.weight_decay else ():
                weight *= 1 - rate * change.weight_decay
            if (step + 1) % VALIDATE_EVERY == 0:
                model.eval()
                logged[1, step] = loss_of(torch.arange(HELD_OUT), torch.arange(HELD_OUT)).item()
                model.train()
    return logged

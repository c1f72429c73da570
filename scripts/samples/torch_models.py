"""The tiny models in PyTorch, and their data, for the frameworks to train."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.samples.language_model import CONTEXT, VOCABULARY, Recipe, sentences
from scripts.samples.optimizers import Array

BLOCKS, HELD_OUT = 4, 2048
LETTERS, FEATURES, TRANSCRIPT, FRAMES_PER_LETTER = 9, 12, 4, 3
"""Letter 0 is CTC's blank."""

Batch = dict[str, Tensor]


class LanguageModel(nn.Module):
    """Embeddings, residual blocks with a squared ReLU, and a softmax."""

    def __init__(self, recipe: Recipe, width: int = 20) -> None:
        super().__init__()
        torch.manual_seed(recipe.seed)
        self.embedding = nn.Linear(CONTEXT * VOCABULARY, width, bias=False)
        self.ups = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(BLOCKS))
        self.downs = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(BLOCKS))
        self.head = nn.Linear(width, VOCABULARY, bias=False)
        for weight in self.parameters():
            nn.init.normal_(weight, std=width**-0.5)
        self.recipe = recipe

    def forward(self, inputs: Tensor, labels: Tensor) -> Batch:
        stream = self.embedding(functional.one_hot(inputs, VOCABULARY).flatten(1).float())
        for up, down in zip(self.ups, self.downs, strict=True):
            stream = (stream + down(up(stream).relu() ** 2)) * self.recipe.gain / self.recipe.gain
        return {"loss": functional.cross_entropy(self.head(stream).float(), labels)}

    def data(self) -> tuple[list[Array], list[Array]]:
        """The rows to train on, and those held out."""
        recipe, rng = self.recipe, np.random.default_rng(self.recipe.seed)
        rows = sentences(HELD_OUT + recipe.epoch_steps * recipe.batch, rng)
        return list(rows[HELD_OUT:]), list(rows[:HELD_OUT])

    @staticmethod
    def collate(rows: list[Array]) -> Batch:
        tokens = torch.from_numpy(np.array(rows))
        return {"inputs": tokens[:, :-1], "labels": tokens[:, -1]}


class SpeechModel(nn.Module):
    """A linear recogniser trained with CTC. A clip shorter than its transcript has an infinite loss."""

    def __init__(self, recipe: Recipe, cut_clip_at: int) -> None:
        super().__init__()
        torch.manual_seed(recipe.seed)
        self.head = nn.Linear(FEATURES, LETTERS)
        self.sounds = torch.randn(LETTERS, FEATURES)
        self.recipe, self.cut_clip_at = recipe, cut_clip_at

    def forward(self, frames: Tensor, labels: Tensor) -> Batch:
        spoken = labels.T.repeat_interleave(FRAMES_PER_LETTER, dim=0)
        spoken[::FRAMES_PER_LETTER] = 0
        audio = self.sounds[spoken] + 1.2 * torch.randn(*spoken.shape, FEATURES)
        letters = torch.full_like(frames, TRANSCRIPT)
        return {"loss": functional.ctc_loss(self.head(audio).log_softmax(-1), labels, frames, letters)}

    def data(self) -> tuple[list[Array], list[Array]]:
        """Each row is a count of frames, and then the transcript."""
        recipe, rng = self.recipe, np.random.default_rng(self.recipe.seed)
        rows = rng.integers(1, LETTERS, size=(recipe.steps * recipe.batch, 1 + TRANSCRIPT))
        rows[:, 0] = TRANSCRIPT * FRAMES_PER_LETTER
        rows[(self.cut_clip_at - 1) * recipe.batch, 0] = TRANSCRIPT - 1
        return list(rows), []

    @staticmethod
    def collate(rows: list[Array]) -> Batch:
        clips = torch.from_numpy(np.array(rows))
        return {"frames": clips[:, 0], "labels": clips[:, 1:]}

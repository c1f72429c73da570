"""Sets up Lightning for the tiny language model."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from scripts.samples.language_model import Recipe
from scripts.samples.torch_models import Batch, LanguageModel


class Module(LightningModule):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.model = recipe, LanguageModel(recipe)
        self.rows, self.held_out = self.model.data()

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = self.model(**batch)["loss"]
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self.log("val_loss", self.model(**batch)["loss"], batch_size=len(batch["labels"]))

    def configure_optimizers(self) -> Any:
        recipe = self.recipe
        optimizer = torch.optim.Adam(self.parameters(), recipe.rate)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda done: recipe.rate_at(done + 1) / recipe.rate
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.rows, self.recipe.batch, shuffle=True, collate_fn=self.model.collate)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.held_out, self.recipe.batch, collate_fn=self.model.collate)


def trainer_for(recipe: Recipe, folder: str, *callbacks: Callback, **changes: Any) -> Trainer:
    """`changes` are arguments of the Trainer, and override the recipe."""
    arguments = {
        "max_steps": recipe.steps,
        "gradient_clip_val": recipe.clip_norm if math.isfinite(recipe.clip_norm) else None,
        "log_every_n_steps": 5,
        "val_check_interval": 50,
        "accelerator": "cpu",
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(
        logger=CSVLogger(folder), callbacks=[LearningRateMonitor(), *callbacks], **arguments | changes
    )

"""Sets up Hugging Face's Trainer for a tiny model."""

import math
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainingArguments

from scripts.samples.torch_models import LanguageModel, SpeechModel


def trainer_for(model: LanguageModel | SpeechModel, output_dir: str, **changes: Any) -> Trainer:
    """`changes` are training arguments, and override the model's recipe."""
    recipe, (rows, held_out) = model.recipe, model.data()
    arguments = {
        "max_steps": recipe.steps,
        "learning_rate": recipe.rate,
        "warmup_steps": recipe.warmup,
        "max_grad_norm": recipe.clip_norm if math.isfinite(recipe.clip_norm) else 0,
        "per_device_train_batch_size": recipe.batch,
        "per_device_eval_batch_size": recipe.batch,
        "train_sampling_strategy": "random" if recipe.shuffle else "sequential",
        "fp16": recipe.fp16,
        "seed": recipe.seed,
        "logging_steps": 5,
        "eval_strategy": "steps" if held_out else "no",
        "eval_steps": 50,
        "save_steps": 100,
        "use_cpu": True,
        "disable_tqdm": True,
        "remove_unused_columns": False,
        "report_to": [],
    }
    trainer = Trainer(
        model,
        TrainingArguments(output_dir, **arguments | changes),
        data_collator=model.collate,
        train_dataset=rows,
        eval_dataset=held_out or None,
    )
    trainer.remove_callback(PrinterCallback)
    if trainer.args.fp16:
        # accelerate ignores fp16 on a CPU. This is what it does on a GPU.
        trainer.accelerator.native_amp = True
        scale = recipe.loss_scale
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu", scale or 1.0, enabled=scale is not None)
    return trainer

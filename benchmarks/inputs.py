"""Seeded inputs. The curves are drawn rather than trained, as only their size and shape matter here.

Usage: python -m benchmarks.inputs NAME SCALE PATH
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from scripts.samples import console, notebook, wire
from scripts.samples.clock import START
from scripts.samples.language_model import Recipe, Step
from scripts.samples.optimizers import Array

EVENT_FILE = f"events.out.tfevents.{START}.benchmark.1.0"
_MEGATRON_LINE_BYTES = 266


def _loss(points: int, seed: int = 0) -> Array:
    """A noisy fall, with one spike so that the report has something to show."""
    loss: Array = (
        2 + 4 * np.exp(-8 * np.arange(points) / points) + np.random.default_rng(seed).normal(0, 0.03, points)
    )
    loss[points * 2 // 3] *= 4
    return loss


def _many_spikes(points: int) -> Array:
    loss = _loss(points)
    loss[50::100] *= 4
    return loss


def _half_nan(points: int) -> Array:
    loss = _loss(points)
    loss[np.random.default_rng(1).random(points) < 0.5] = np.nan
    return loss


def _steps(points: int, seed: int = 0) -> tuple[Recipe, list[Step]]:
    recipe = Recipe(steps=points, rate=3e-4, warmup=points // 20)
    norms = np.random.default_rng(seed + 1).lognormal(0, 0.1, points).tolist()
    rows = enumerate(zip(_loss(points, seed).tolist(), norms, strict=True), start=1)
    return recipe, [
        Step(step, step / points, loss, recipe.rate_at(step), norm) for step, (loss, norm) in rows
    ]


def _events(
    folder: Path,
    scale: float,
    steps: int = 200_000,
    tags: int = 5,
    loss: Callable[[int], Array] = _loss,
    style: Callable[[float], bytes] = wire.simple_value,
    image_bytes: int = 0,
) -> None:
    points, rng = int(steps * scale), np.random.default_rng(2)
    columns = {
        "train/loss": loss(points),
        "train/learning_rate": np.linspace(3e-4, 3e-5, points),
        "train/grad_norm": rng.lognormal(0, 0.1, points),
        **{f"layers/{number}/activation_rms": rng.random(points) for number in range(tags - 3)},
    }
    image = wire.sized(4, wire.sized(4, rng.bytes(image_bytes)))
    with (folder / EVENT_FILE).open("wb") as file:
        file.write(wire.version_event(START))
        for step, row in enumerate(np.column_stack(list(columns.values())), start=1):
            for tag, value in zip(columns, row.tolist(), strict=True):
                file.write(wire.summary_event(START + step / 7, step, tag, style(value)))
            if image_bytes:
                file.write(wire.summary_event(START + step / 7, step, "samples", image))


def _megatron(folder: Path, scale: float) -> None:
    recipe, steps = _steps(int(scale * 100e6 / _MEGATRON_LINE_BYTES))
    with (folder / "train.log").open("w") as file:
        file.writelines(f"{line}\n" for line in console.megatron(recipe, steps, every=1, save_every=5000))


def _docker(folder: Path, scale: float) -> None:
    """The same lines, behind a rank, as Docker's default log driver stores them."""
    recipe, steps = _steps(int(scale * 100e6 / _MEGATRON_LINE_BYTES))
    with (folder / "container.log").open("w") as file:
        for number, line in enumerate(console.megatron(recipe, steps, every=1, save_every=5000)):
            time = f"{np.datetime64(START + number, 's')}.123456789Z"
            file.write(json.dumps({"log": f"[rank0]:{line}\n", "stream": "stdout", "time": time}) + "\n")


def _trainer(folder: Path, scale: float, rows: int = 300_000, seed: int = 0) -> None:
    folder.mkdir(exist_ok=True)
    recipe, steps = _steps(int(rows * scale), seed)
    history = [
        {
            "epoch": step.epoch,
            "grad_norm": float(f"{step.grad_norm:.4g}"),
            "learning_rate": float(f"{step.rate:.4g}"),
            "loss": round(step.loss, 4),
            "step": step.step,
        }
        for step in steps
    ]
    state = {"global_step": recipe.steps, "log_history": history, "max_steps": recipe.steps}
    (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))


def _fleet(folder: Path, scale: float) -> None:
    for seed in range(int(500 * scale)):
        _trainer(folder / f"run-{seed}", 1, rows=2000, seed=seed)


def _pair(folder: Path, scale: float) -> None:
    for seed, name in enumerate(("baseline", "run")):
        _trainer(folder / name, scale, rows=150_000, seed=seed)


def _checkpoint(folder: Path, scale: float) -> None:
    """2 GB of finite weights, in tensors of 16 MB."""
    tensor = np.random.default_rng(0).normal(0, 0.02, 8_000_000).astype("<f2")
    size = tensor.nbytes
    header = {
        f"layers.{at}.weight": {
            "dtype": "F16",
            "shape": tensor.shape,
            "data_offsets": [at * size, (at + 1) * size],
        }
        for at in range(int(125 * scale))
    }
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(tensor.data for _ in header)


def _notebook(folder: Path, scale: float) -> None:
    """A loop that prints beside its bar, a Trainer's table, and short Keras fits that each draw a figure."""
    losses = list(enumerate(_loss(int(50_000 * scale)).tolist(), start=1))
    loop = []
    for at in range(0, len(losses), 10):
        lines = (f"step {step} | loss {loss:.4f} | lr 3.0e-04\n" for step, loss in losses[at : at + 10])
        bar = f"\r{100 * at // len(losses):3}%|##   | {at}/{len(losses)} [00:10<01:00, 9.50it/s]"
        loop += [notebook.stream("".join(lines)), notebook.stream(bar, "stderr")]
    rows = [(step, f"{loss:.6f}") for step, loss in losses]
    table = notebook.table(("Step", "Training Loss"), rows, notebook.progress(len(rows), len(rows)))
    figure = {
        "output_type": "display_data",
        "data": {"image/png": "iVBO" * 250_000, "text/plain": "<Figure>"},
    }
    line = "Epoch {}/100\n938/938 [==========] - 4s 4ms/step - loss: {:.4f} - accuracy: 0.9100\n"
    fits = [
        [notebook.stream("".join(map(line.format, range(1, 101), _loss(100, seed)))), figure]
        for seed in range(int(20 * scale))
    ]
    (folder / "train.ipynb").write_text(notebook.notebook(loop, [table], *fits))


WRITERS: dict[str, Callable[[Path, float], None]] = {
    "events": _events,
    "tensors": partial(_events, style=wire.tensor_value),
    "megatron": _megatron,
    "docker": _docker,
    "trainer": _trainer,
    "notebook": _notebook,
    "fleet": _fleet,
    "pair": _pair,
    "checkpoint": _checkpoint,
    "losses": lambda folder, scale: np.save(folder / "losses.npy", _loss(int(100_000 * scale))),
    "small": lambda folder, _: _trainer(folder, 1, rows=200),
    "spikes": partial(_events, steps=1_000_000, tags=3, loss=_many_spikes),
    "no-spikes": partial(_events, steps=1_000_000, tags=3),
    "half-nan": partial(_events, steps=1_000_000, tags=3, loss=_half_nan),
    "images": partial(_events, steps=5000, tags=200, image_bytes=400_000),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](Path(sys.argv[3]), float(sys.argv[2]))

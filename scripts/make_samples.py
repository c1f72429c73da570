"""Train tiny models with numpy, and write most of sample_logs/: python -m scripts.make_samples"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from losscheck._cli import main as cli
from scripts.samples import console, glove, ppo, trackers
from scripts.samples.language_model import Recipe, train

Content = bytes | str | Iterable[str]
Files = Iterator[tuple[str, Content]]

HEALTHY = Recipe()
SPIKE = Recipe(rate=0.01, epoch_steps=600, garbled=range(380, 384))
BAD_BATCH = Recipe(steps=400, rate=0.01, epoch_steps=100, shuffle=False, garbled=range(71, 73))
OVERFLOW = Recipe(rate=6e-4, fp16=True, gain=3000, loss_scale=65536.0)
WORKERS = 64
LAMB = Recipe(steps=125_000, rate=0.00176 * WORKERS, warmup=3125, batch=8 * WORKERS, lamb=True, fp16=True)


def under(folder: str, files: Iterable[tuple[str, Content]]) -> Files:
    return ((f"{folder}/{name}", content) for name, content in files)


def one_training_in_many_formats() -> Files:
    healthy, spike = list(train(HEALTHY)), list(train(SPIKE))
    sparse = {"healthy": healthy[4::5], "spike": spike[4::5]}
    yield from under("tensorboard/healthy", trackers.tensorflow_events(healthy[1::2]))
    yield from under("tensorboard/spike", trackers.pytorch_events(spike).items())
    yield "exports/run-tag-train_loss.csv", trackers.tensorboard_csv(spike)
    yield "exports/run-tag-train_loss.json", trackers.tensorboard_json(spike)
    yield "exports/wandb_export.csv", trackers.wandb_csv(sparse)
    yield "wandb/run-sample.wandb", trackers.wandb(sparse["spike"])
    yield from under("mlflow/mlruns", trackers.mlflow_files(sparse))
    yield "mlflow/mlflow.db", trackers.mlflow_database(sparse)
    yield "console/homemade.log", console.homemade(HEALTHY, healthy)
    yield "records/log.jsonl", trackers.json_lines(sparse["spike"])
    yield "records/history.json", trackers.history(healthy)


def faults() -> Files:
    yield from ((f"glove/{name}.log", lines) for name, lines in glove.logs().items())
    yield "console/megatron_bad_batch.log", console.megatron(BAD_BATCH, list(train(BAD_BATCH)))
    # The job is stopped once nearly every step is skipped.
    yield "console/megatron_overflow.log", console.megatron(OVERFLOW, list(train(OVERFLOW))[:320])
    yield "console/estimator_lamb_nan.log", console.estimator(LAMB, train(LAMB), WORKERS)
    yield "console/sb3_kl_spike.log", ppo.log()


def main() -> None:
    for name, content in (*one_training_in_many_formats(), *faults()):
        path = Path(__file__).parent.parent / "sample_logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        whole = content if isinstance(content, bytes | str) else "".join(f"{line}\n" for line in content)
        path.write_bytes(whole.encode() if isinstance(whole, str) else whole)
    parts = [f"sample_logs/glove/{name}.log" for name in ("first_part", "resumed_without_gradsq")]
    cli(["table", *parts, "--join", "-o", "sample_logs/tables/losscheck_table.csv"])


if __name__ == "__main__":
    main()

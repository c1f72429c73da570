"""Checkpoints and advice."""

import json
import string

import numpy as np
import pytest

from losscheck._core.model import Checkpoint, Facts, Mark
from losscheck._diagnose.catalogue import catalogue, flags_of
from losscheck._diagnose.causes import CAUSES
from tests.helpers import SAMPLES, bumped, cli, decay, judge

DIVERGED = bumped(decay(), 300, [5] * 300)
NORM = bumped(np.ones(600), 240, np.geomspace(3, 500, 70))


def first_event(*arguments):
    return json.loads(cli("analyze", *arguments, "--json").stdout)["runs"][0]["events"][0]


def test_the_rollback_is_before_the_first_sign():
    (plain,) = judge(DIVERGED, facts=Facts(save_steps=50)).events
    (warned,) = judge(DIVERGED, facts=Facts(save_steps=50), roles={"grad_norm": NORM}).events
    assert (plain.rollback_step, warned.rollback_step) == (300, 200)
    assert warned.spoilt_steps == tuple(range(250, 601, 50))


def test_only_checkpoints_on_disk_count_where_there_are_any():
    saved = (Checkpoint(100, "out dir/checkpoint-100"), Checkpoint(500, "out dir/checkpoint-500"))
    (event,) = judge(DIVERGED, facts=Facts("transformers", save_steps=50), checkpoints=saved).events
    assert (event.rollback_step, event.rollback_path, event.spoilt_steps) == (100, saved[0].path, (500,))
    assert "--resume_from_checkpoint 'out dir/checkpoint-100'" in " ".join(event.advice)


def test_with_every_checkpoint_spoilt_the_run_starts_again():
    (event,) = judge(DIVERGED, checkpoints=(Checkpoint(500, "c"),)).events
    assert (event.rollback_step, event.advice[1]) == (None, "Then start again in a new output folder.")


def test_a_checkpoint_inside_a_logging_interval_is_not_trusted():
    (event,) = judge(DIVERGED, steps=np.arange(1, 601) * 100, facts=Facts(save_steps=50)).events
    assert (event.start_step, event.rollback_step) == (30_100, 30_000)


def test_a_checkpoint_that_was_overwritten_is_not_offered():
    saves = tuple(Mark("checkpoint", order, path="out/ckpt.pt") for order in (99, 199, 499))
    assert judge(DIVERGED, marks=saves).events[0].rollback_step is None


def test_a_checkpoint_inside_an_earlier_spike_is_passed_over():
    loss = bumped(DIVERGED, 245, [3] * 10)
    saves = tuple(Mark("checkpoint", order) for order in (199, 249))
    assert judge(loss, marks=saves).events[1].rollback_step == 200


def test_a_cheap_spike_needs_nothing_and_names_its_batches():
    (event,) = judge(bumped(decay(), 300, [3, 3]), steps=np.arange(1, 601) * 10).events
    assert event.advice[0].startswith("Nothing needs doing")
    assert event.skip_steps == (3001, 3020)


@pytest.mark.parametrize(
    ("arguments", "cause", "phrases"),
    [
        (
            ["trainer/lr_too_high"],
            "lr_too_high",
            ["from 0.15 to 0.01", "--learning_rate 0.01", "checkpoint-200"],
        ),
        (
            ["trainer/masked_nan"],
            "masked_nan",
            ["--logging_nan_inf_filter False", "--bf16", "checkpoint-300"],
        ),
        (["trainer/ctc_inf"], "isolated_inf", ["Nothing needs doing", "ctc_zero_infinity"]),
        (["console/estimator_lamb_nan.log"], "unknown", ["square root", "0.000622", "3,125", "64 workers"]),
        (["console/sb3_kl_spike.log"], "policy_drift", ["target_kl=", "approx_kl"]),
        (["console/megatron_overflow.log"], "fp16_overflow", ["--bf16", "--ckpt-step"]),
        (["console/megatron_bad_batch.log"], "bad_batch", ["--iterations-to-skip"]),
    ],
)
def test_the_samples_get_their_cause_and_flags(arguments, cause, phrases):
    event = first_event(*(SAMPLES / path for path in arguments))
    assert event["cause"] == cause
    assert [phrase for phrase in phrases if phrase not in " ".join(event["advice"])] == []


def test_the_user_can_give_the_batch_size():
    event = first_event(SAMPLES / "console/estimator_lamb_nan.log", "--set", "batch_size=3072")
    assert "a rate of 0.00152, 166,667 steps" in event["advice"][0]


def test_a_glove_resume_without_squared_gradients():
    first, bad, good = (
        SAMPLES / f"glove/{name}.log"
        for name in ("first_part", "resumed_without_gradsq", "resumed_with_gradsq")
    )
    event = first_event(first, bad, "--join")
    assert (event["kind"], event["cause"], event["start_step"]) == ("resume_jump", "optimizer_state_lost", 1)
    assert "-save-gradsq" in event["advice"][0] and "-load-init-gradsq" in event["advice"][0]
    assert "-load-init-gradsq" in cli("analyze", bad).stdout
    assert cli("analyze", first, good, "--join").stdout.startswith("HEALTHY")
    assert "squared gradients" not in cli("analyze", good).stdout


def test_the_catalogue_is_whole():
    plans = [*catalogue()["plans"].values(), *(cause.plan for cause in CAUSES)]
    remedies = catalogue()["remedies"]
    assert {name for plan in plans for name in plan if " " not in name} == set(remedies)
    for framework in catalogue()["flags"]:
        for name, flag in flags_of(framework).items():
            assert name.removesuffix("_on_resume") in {
                *remedies,
                "resume",
                "checkpoint",
                "like",
                "start_again",
                "default_optimizer",
            }
            assert list(string.Formatter().parse(flag))

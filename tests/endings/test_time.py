import json
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

import losscheck
from losscheck._core.model import Mark
from tests.endings.jobs import report_of, warnings_of
from tests.helpers import decay, make_run

STEPS = np.arange(1, 601)


def seconds(each=10.0):
    return each * np.random.default_rng(0).uniform(0.9, 1.1, len(STEPS))


def warnings(spent=None, **fields):
    run = make_run(decay(), **fields)
    if spent is not None:
        run = replace(run, series={**run.series, "loss": replace(run.loss, time=1.7e9 + np.cumsum(spent))})
    return warnings_of(losscheck.analyze(run))


def test_a_slowdown_has_its_step_and_its_hours():
    message = warnings(seconds() * np.where(STEPS >= 203, 3, 1))["slowdown"]
    assert message.startswith("From step 203 on, each step took 3 times as long")
    assert "lost 2.2 hours" in message


def test_a_slowdown_that_passes():
    message = warnings(seconds() * np.where((STEPS > 200) & (STEPS <= 300), 2, 1))["slowdown"]
    assert message.startswith("From step 201 to step 300")


def test_a_slow_creep():
    assert "slowdown" in warnings(seconds() * np.linspace(1, 2.5, len(STEPS)))


def test_a_clock_of_whole_seconds():
    def spent(times):
        return np.diff(np.floor(np.cumsum(times)), prepend=0)

    assert not warnings(spent(seconds(0.6)))
    assert "slowdown" in warnings(spent(seconds(0.6) * np.where(STEPS > 300, 3, 1)))


@pytest.mark.parametrize(
    ("name", "values", "cost"),
    [
        ("throughput", np.where(STEPS > 300, 500, 1000), "the time of 300 steps"),
        ("step_time", np.where(STEPS > 300, 2, 1), "the time of 300 steps"),
    ],
)
def test_a_logged_speed(name, values, cost):
    assert cost in warnings(roles={name: values})["slowdown"]


@pytest.mark.parametrize(
    "field",
    [
        lambda each, total: {"time": each},
        lambda each, total: {"time": total},
        lambda each, total: {"elapsed_time": str(timedelta(seconds=int(total)))},
    ],
)
def test_a_time_column_of_a_step_or_of_the_run(field):
    spent = seconds() * np.where(STEPS > 300, 3, 1)
    rows = zip(STEPS.tolist(), decay().tolist(), map(field, spent, np.cumsum(spent)), strict=True)
    log = "".join(json.dumps({"step": at, "loss": loss, **time}) + "\n" for at, loss, time in rows)
    assert warnings_of(report_of(log))["slowdown"].startswith("From step 301 on")


@pytest.mark.parametrize(
    "line",
    [
        "iter {0}: loss {1:.4f}, time {2:.2f}ms, mfu 6.73%",
        "Epoch {0}/600\n9/9 [=====] - 9s {2:.0f}ms/step - loss: {1:.4f}",
        "step {0}/600 | loss {1:.4f} | {3:.0f} tok/s",
    ],
)
def test_a_speed_that_only_its_unit_names(line):
    rows = zip(STEPS, decay(), seconds(300) * np.where(STEPS > 300, 3, 1), strict=True)
    log = "".join(line.format(at, loss, spent, 1e7 / spent) + "\n" for at, loss, spent in rows)
    assert " 301 on" in warnings_of(report_of(log))["slowdown"]


def test_a_pause():
    message = warnings(seconds() + 9000 * (STEPS == 333))["slowdown"]
    assert message.startswith("Nothing was logged for 2.5 hours before step 333")


@pytest.mark.parametrize(
    ("spent", "fields"),
    [
        (seconds() + 2000 * (STEPS % 100 == 1), {}),
        (seconds() + 2000 * (STEPS % 250 == 0), {}),
        (seconds() + 2000 * (STEPS == 333), {"marks": (Mark("checkpoint", 332),)}),
        (seconds() + 9000 * (STEPS == 333), {"resumes": (332,)}),
        (seconds() + 3600 * (STEPS == 333), {}),
        (seconds() * np.where(STEPS < 30, 5, 1), {}),
        (seconds() * np.where(STEPS < 30, 0.2, 1), {}),
        (seconds(0.02) * np.where(STEPS > 300, 2, 1), {}),
        (seconds() * np.where(STEPS > 300, 2, 1), {"roles": {"batch_size": np.where(STEPS > 300, 64, 32)}}),
    ],
    ids=["evaluations", "two", "save", "resume", "summer", "slow start", "quick start", "seconds", "batch"],
)
def test_what_is_no_slowdown(spent, fields):
    assert not warnings(spent, **fields)


def schedule(steps):
    return 1e-3 * np.minimum(steps / 50, 1 - steps / 700)


@pytest.mark.parametrize("resumes", [(300,), ()])
def test_a_warm_up_that_starts_again(resumes):
    rate = schedule(np.where(STEPS > 300, STEPS - 300, STEPS))
    message = warnings(roles={"learning_rate": rate}, resumes=resumes)["schedule_restarted"]
    assert message.startswith("The schedule started again at step 301")


def test_schedules_that_did_not_restart():
    assert not warnings(roles={"learning_rate": schedule(STEPS)}, resumes=(300,))
    assert not warnings(
        roles={"learning_rate": schedule(STEPS) / np.where(STEPS > 300, 10, 1)}, resumes=(300,)
    )
    assert not warnings(roles={"learning_rate": schedule((STEPS - 1) % 120 + 1)})
    replayed = np.where(STEPS > 300, STEPS - 290, STEPS)
    assert not warnings(steps=replayed, roles={"learning_rate": schedule(replayed)}, resumes=(300,))

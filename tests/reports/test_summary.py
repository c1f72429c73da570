import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from losscheck._core.model import Facts
from losscheck._core.summary import summarize, thin, total_lost
from tests.helpers import decay, make_run
from tests.reports import made


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(), min_size=1, max_size=80), st.integers(1, 10))
def test_thinning_keeps_the_ends_the_extremes_and_the_first_nan(values, buckets):
    values = np.array(values)
    kept, finite = thin(values, buckets), np.isfinite(values)
    assert (np.diff(kept) > 0).all()
    assert len(kept) <= 3 * buckets + 2
    assert {0, len(values) - 1, *np.flatnonzero(~finite)[:1]} <= set(kept)
    if finite.any():
        assert {values[finite].min(), values[finite].max()} <= set(values[kept])


def test_a_summary_of_a_long_run_is_small_and_holds_its_spike():
    report = made.spiked(1_000_000, at=654_321)
    summary = summarize(report)
    assert len(pickle.dumps(summary)) < 8000
    assert summary.curve[0][summary.curve[1].argmax()] == 654_322
    assert (summary.loss.points, summary.loss.last_step) == (1_000_000, 1_000_000)


def test_steps_that_two_events_share_are_lost_once():
    run = make_run(decay(100))
    events = [made.event(run, "spike", *ends) for ends in ((10, 29), (20, 39), (22, 23), (50, 59))]
    assert total_lost(events) == (40, pytest.approx(0.4))


def test_the_same_steps_in_two_segments_are_lost_twice():
    run = make_run(decay(20), steps=[*range(1, 11)] * 2, resumes=(10,))
    assert total_lost([made.event(run, "spike", 3, 4), made.event(run, "spike", 13, 14)])[0] == 4


def test_traits_prefer_the_logged_rate_and_leave_out_what_is_unknown():
    facts = Facts(batch_size=32, learning_rate=0.5)
    logged = make_run([3, 2, 1], roles={"learning_rate": [0.1, 0.2, made.NAN]}, facts=facts)
    assert summarize(made.report(logged)).traits == {"peak_lr": 0.2, "batch_size": 32}
    assert summarize(made.report(make_run([3], facts=facts))).traits["peak_lr"] == 0.5

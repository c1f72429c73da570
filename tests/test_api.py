import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import losscheck
from tests.helpers import SAMPLES, bumped, decay, outline

SPIKED = bumped(decay(), 300, [3])
MASKED = SAMPLES / "trainer/masked_nan"


def test_the_public_names():
    classes = ["Comparison", "Event", "LosscheckError", "Monitor", "Report", "Run", "Scan"]
    assert dir(losscheck) == [*classes, "__version__", "analyze", "compare", "load", "plot", "scan", "show"]


@pytest.mark.parametrize(
    "source",
    [
        SPIKED,
        list(SPIKED),
        iter(SPIKED),
        pd.Series(SPIKED),
        {"loss": SPIKED},
        pd.DataFrame({"Train Loss": SPIKED}),
    ],
    ids=lambda source: type(source).__name__,
)
def test_losses_in_any_container(source):
    (event,) = losscheck.analyze(source).events
    assert (event.kind, event.start_index, event.start_step) == ("spike", 300, 301)


def test_the_steps_of_a_dataframe_may_be_a_column_or_the_index():
    frame = pd.DataFrame({"step": np.arange(600) * 10, "loss": SPIKED})
    for source in (frame, frame.set_index("step"), pd.Series(SPIKED, frame["step"].to_numpy())):
        assert losscheck.analyze(source).events[0].start_step == 3000


def test_a_nan_in_a_dataframe_is_a_nan_unless_its_row_is_of_another_kind():
    assert outline(losscheck.analyze(pd.DataFrame({"loss": bumped(decay(), 590, [np.nan] * 10)}))) == [
        ("nan", 590, False)
    ]
    assert losscheck.analyze(pd.read_csv(SAMPLES / "tables/metrics.csv")).verdict == "healthy"
    history = json.loads((MASKED / "checkpoint-400/trainer_state.json").read_text())["log_history"]
    for source in (history, pd.DataFrame(history)):
        assert outline(losscheck.analyze(source)) == outline(losscheck.analyze(MASKED))


def test_a_run_and_its_frame_give_the_same_events():
    (run,) = losscheck.load(MASKED)
    assert list(run.frame) == ["run", "segment", "order", "step", "time", "metric", "role", "value", "text"]
    assert losscheck.analyze(run.frame).events == losscheck.analyze(run).events


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SAMPLES / "sweep", "12 runs"),
        (["a", "b"], "must be numbers"),
        ([], "no loss"),
        (pd.DataFrame(), "no loss"),
        (3, "cannot analyze"),
        (pd.DataFrame({"acc": [1, 2], "f1": [1, 2]}), "acc, f1"),
    ],
)
def test_bad_input_is_our_own_error(source, message):
    with pytest.raises(losscheck.LosscheckError, match=message):
        losscheck.analyze(source)


def test_scan_show_and_plot(capsys):
    assert losscheck.scan(SAMPLES / "sweep").runs[0].verdict == "failed"
    report = losscheck.analyze(MASKED)
    losscheck.show(report)
    assert capsys.readouterr().out.startswith("FAILED")
    assert len(losscheck.plot(report).axes) >= 3


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "rich"}),
        (["analyze", str(MASKED)], {"pandas", "matplotlib", "plotly", "fsspec"}),
    ],
)
def test_heavy_libraries_are_imported_only_where_used(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "losscheck", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & unwanted

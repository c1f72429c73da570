import json

import pytest
from click.testing import CliRunner

from losscheck._cli import main
from tests.endings.jobs import steps, traceback

OOM = traceback("torch.OutOfMemoryError: CUDA out of memory.")
LOGS = {
    "done": steps(1, 100),
    "short": steps(1, 50),
    "big": steps(1, 60) + OOM,
    "bigger": steps(1, 70) + OOM,
    "typo": steps(1, 80) + traceback("KeyError: 'label'"),
    "stopped": steps(1, 90) + traceback("KeyboardInterrupt"),
}


@pytest.fixture
def jobs(tmp_path):
    for name, text in LOGS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.log").write_text(text)
    return tmp_path


def call(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("name", "statuses"), [("done", [0, 0]), ("short", [0, 1]), ("stopped", [0, 1]), ("big", [1, 1])]
)
def test_the_gate(jobs, name, statuses):
    for command in ("analyze", "scan"):
        found = [call(command, jobs / name, "--fail-on", level).exit_code for level in ("failed", "warning")]
        assert found == statuses


@pytest.mark.parametrize(
    ("wanted", "names"),
    [("crashed", ["big", "bigger", "typo"]), ("out-of-memory,incomplete", ["big", "bigger", "short"])],
)
def test_scan_filters_by_ending_or_reason(jobs, wanted, names):
    runs = json.loads(call("scan", jobs, "--ending", wanted, "--json").stdout)["runs"]
    assert sorted(run["name"].split("/")[0] for run in runs) == names


def test_scan_says_when_runs_died_of_one_reason(jobs):
    shown = " ".join(call("scan", jobs).stdout.split())
    assert "2 of 6 runs crashed for the same reason: out of memory." in shown
    assert shown.count("same reason") == 1

"""Programs written against release 0.1.0 keep working. These tests pass on that release too."""

import json
import shutil

import jsonschema
import pandas as pd
import pytest
from matplotlib.figure import Figure

import losscheck
from tests.release import record
from tests.release.record import SAVED, cli

PROMISED = json.loads((SAVED / "interface.json").read_text())
TABLES = SAVED / "tables"
HEALTHY, UNSTABLE, FAILED = (TABLES / f"{name}.csv.gz" for name in ("healthy", "spike", "divergence"))


def test_functions_take_the_same_arguments():
    assert set(losscheck.__all__) >= set(PROMISED["names"])
    for name, promised in PROMISED["signatures"].items():
        now = record.signature(name)
        assert now[0] == promised[0]
        assert [one for one in promised if one not in now] == []
        assert [one for one in now if one not in promised and one[2] == "required"] == []


def test_results_have_the_same_attributes():
    (run,) = losscheck.load(FAILED, join=False, format="losscheck-table", metric="loss", run="*")
    assert isinstance(run, losscheck.Run)
    assert (run.name, run.paths, run.format) == (str(FAILED), (str(FAILED),), "losscheck-table")
    assert list(run.frame)[:9] == PROMISED["csv"]["table healthy.csv.gz"]

    report = losscheck.analyze(run, settings={"sensitivity": "high", "spike.rise": 0.2})
    assert isinstance(report, losscheck.Report)
    assert (report.run.name, report.verdict, type(report.guard)) == (run.name, "failed", str)
    event = losscheck.analyze(run).events[0]
    assert isinstance(event, losscheck.Event)
    paths = (path.split(".") for path in PROMISED["json"]["analyze ."])
    keys = {path[2].removesuffix("[]") for path in paths if path[1:2] == ["events[]"] and path[2:]}
    printed = json.loads(cli("analyze", FAILED, "--json").stdout)["runs"][0]["events"][0]
    for key in keys - {"window"}:
        value = getattr(event, key)
        assert (list(value) if isinstance(value, tuple) else value) == printed[key], key
    assert isinstance(losscheck.plot(report), Figure)


def test_a_scan_has_the_same_attributes(tmp_path, capsys):
    for table in (HEALTHY, FAILED):
        shutil.copy(table, tmp_path)
    (tmp_path / "trainer_state.json").touch()
    (tmp_path / "cut.jsonl").write_text("".join(f'{{"loss": {9 - n}}}\n' for n in range(8)) + '{"lo')
    scan = losscheck.scan([tmp_path], settings={"nan": False}, jobs=None)
    assert isinstance(scan, losscheck.Scan)
    worst = scan.runs[0]
    assert (worst.name, worst.paths) == (FAILED.name, (str(tmp_path / FAILED.name),))
    assert (worst.format, worst.verdict, worst.events[0].kind) == ("losscheck-table", "failed", "divergence")
    notes = [(note.code, note.level, type(note.message)) for run in scan.runs for note in run.notes]
    assert ("damaged", "warning", str) in notes
    assert [(log.path.endswith("state.json"), type(log.reason)) for log in scan.skipped] == [(True, str)]
    assert scan.findings == ()
    losscheck.show(scan)
    losscheck.show(losscheck.analyze(FAILED))
    assert capsys.readouterr().out.count(FAILED.name) >= 2
    with pytest.warns(UserWarning, match="trainer_state.json"):
        losscheck.load(tmp_path)


def test_analyze_takes_the_same_sources():
    losses = [2.3, 2.1, 2.0, 1.9, 40, 55, 61]
    (run,) = runs = losscheck.load(FAILED)
    frames = [run.frame, pd.DataFrame({"step": range(7), "loss": losses}), pd.DataFrame({"loss": losses})]
    sources = [losses, iter(losses), [{"loss": loss} for loss in losses], str(FAILED), FAILED, runs, *frames]
    assert {losscheck.analyze(source).verdict for source in sources} == {"failed"}
    for bad in (TABLES / "two_runs.csv.gz", TABLES / "missing"):
        with pytest.raises(losscheck.LosscheckError):
            losscheck.analyze(bad)


def test_commands_take_the_same_flags():
    now = record.flags()
    for command, flags in PROMISED["flags"].items():
        assert len(now[command]["required"]) <= len(flags["required"]), command
        for flag in flags.keys() - {"required"}:
            assert set(now[command].get(flag, ())) >= set(flags[flag]), (command, flag)


@pytest.mark.parametrize("call", PROMISED["listed"])
def test_rules_causes_and_formats_keep_their_names(call):
    assert set(record.listed_names(call)) >= set(PROMISED["listed"][call])


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (0, ["analyze", FAILED]),
        (0, ["analyze", FAILED, "--markdown", "--before", 0, "--after", 0]),
        (0, ["analyze", UNSTABLE, "--fail-on", "failed"]),
        (0, ["analyze", HEALTHY, "--fail-on", "unstable"]),
        (1, ["analyze", UNSTABLE, "--fail-on", "unstable"]),
        (1, ["analyze", FAILED, "--fail-on", "failed"]),
        (0, ["scan", FAILED, "--verdict", "failed,unstable", "--kind", "nan", "--cause", "lr_jump"]),
        (1, ["scan", FAILED, "--verdict", "healthy", "--fail-on", "failed"]),
        (0, ["watch", FAILED, "--idle-timeout", 0]),
        (1, ["watch", TABLES / "fatal.csv.gz", "--idle-timeout", 0, "--fail-on", "failed"]),
        (0, ["backtest", HEALTHY, "--guard", "negative-kl", "--set", "below=-2"]),
        (2, ["watch", TABLES / "missing", "--idle-timeout", 0]),
        (2, ["analyze", TABLES / "missing"]),
        (2, ["analyze", HEALTHY, "--set", "no_such=1"]),
        (2, ["analyze", HEALTHY, "--no-such"]),
        (2, ["scan", SAVED / "report.schema.json"]),
    ],
)
def test_exit_statuses_mean_the_same(status, arguments):
    assert cli(*arguments).exit_code == status


def test_a_gate_does_not_pass_a_skipped_log(tmp_path):
    shutil.copy(UNSTABLE, tmp_path)
    (tmp_path / "trainer_state.json").touch()
    gates = ([], ["--fail-on", "failed"], ["--fail-on", "unstable"])
    assert [cli("scan", tmp_path, *gate).exit_code for gate in gates] == [0, 2, 1]


@pytest.mark.parametrize("call", PROMISED["json"])
def test_json_keeps_its_keys_and_their_types(call):
    now, promised = record.json_types(call), PROMISED["json"][call]
    assert promised.keys() - now.keys() == set()
    assert {path: now[path] for path, types in promised.items() if types and now[path] != types} == {}


@pytest.mark.parametrize("command", ["analyze", "scan"])
def test_json_fits_the_released_schema(command):
    schema = json.loads((SAVED / "report.schema.json").read_text())
    schema["$defs"]["event"]["properties"]["kind"] = {"type": "string"}  # A release may add kinds.
    jsonschema.validate(json.loads(record.printed(f"{command} . --json")), schema)


@pytest.mark.parametrize("call", PROMISED["csv"])
def test_csv_keeps_its_columns(call):
    assert set(record.rows(call)[0]) >= set(PROMISED["csv"][call])

import json
import re

import matplotlib as mpl

import losscheck
from losscheck._reports.data.csv_report import SCAN_COLUMNS
from tests.helpers import SAMPLES, cli
from tests.reports import made

RUN = SAMPLES / "trainer/lr_too_high"


def test_to_dict_is_what_the_command_prints():
    assert [losscheck.analyze(RUN).to_dict()] == json.loads(cli("analyze", RUN, "--json").stdout)["runs"]
    assert losscheck.scan(RUN).to_dict() == json.loads(cli("scan", RUN, "--json").stdout)


def test_a_scan_is_a_frame_with_numbers_as_numbers_and_names_untouched():
    frame = made.scan_of(made.diverged("=a"), made.killed()).frame
    assert tuple(frame.columns) == SCAN_COLUMNS
    assert frame.query("start_step > 400").run.tolist() == ["=a"]
    assert frame.query("ending == 'incomplete'").resume_step.tolist() == [500]
    assert tuple(made.scan_of().frame.columns) == SCAN_COLUMNS


def test_a_report_displays_its_answer_and_its_chart_with_no_script():
    shown = made.diverged()._repr_html_()
    assert re.search("The loss diverged.*checkpoint-300.*data:image/png.*first sign", shown, re.DOTALL)
    assert "<script" not in shown


def test_a_scan_displays_its_worst_runs_and_their_text_stays_text():
    scan = made.scan_of(made.hostile(), *[made.healthy()] * 60)
    shown = scan._repr_html_()
    assert (shown.count("<svg"), shown.count("<img")) == (50, 0)
    assert "These are the worst 50" in shown
    assert repr(scan) == "<Scan of 61 runs: 1 failed, 60 healthy>"


def test_plot_draws_what_the_flag_saves_whatever_the_style_of_the_caller(tmp_path):
    cli("analyze", RUN, "--plot", tmp_path / "flag.png")
    with mpl.rc_context({"font.size": 30, "text.usetex": True, "savefig.dpi": 20}):
        shown = losscheck.plot(losscheck.analyze(RUN))._repr_png_()
        assert mpl.rcParams["font.size"] == 30
    assert shown == (tmp_path / "flag.png").read_bytes()

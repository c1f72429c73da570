"""No output may cost the user a file."""

import gzip
import os
import stat

import click
import pytest

from losscheck._cli import COMMANDS, main
from losscheck._cli.output import OutputPath
from tests.helpers import SAMPLES, cli

RUN = SAMPLES / "records/log.jsonl"
LOG = b"".join(b"step %d loss 2.%d\n" % (step, step) for step in range(1, 9))
WRITERS = [
    (["analyze", "--html"], ".html"),
    (["export", "-o"], ".csv"),
    (["scan", "--csv"], ".csv"),
    (["table", "-o"], ".csv"),
]
each_writer = pytest.mark.parametrize(("arguments", "suffix"), WRITERS, ids=[one[0][0] for one in WRITERS])


def is_refused(result, reason):
    return (result.exit_code, result.stdout, reason in result.stderr) == (2, "", True)


def test_every_option_that_names_an_output_is_vetted():
    commands = [main.get_command(click.Context(main), name) for name in COMMANDS]
    files = [option for command in commands for option in command.params if option.metavar == "FILE"]
    assert {option.name for option in files if not isinstance(option.type, OutputPath)} == {
        "config",
        "labels",
    }


@each_writer
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.log", b"<frozen importlib._bootstrap>:241: RuntimeWarning\n" + LOG),
        ("train.log.xz", gzip.compress(LOG)),
        ("train.log", b"Loading the data\n"),
        ("metrics.csv", b"step,loss\n"),
        ("metrics.csv", b"step,accuracy,f1\n1,0.5,0.5\n2,0.6,0.6\n"),
        ("notes.txt", b"Buy milk\n"),
        ("misnamed{}", b"<html>\n" + LOG),
        ("packed{}", gzip.compress(LOG)),
        ("pointer{}", b"version https://git-lfs.github.com/spec/v1\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_ours_is_kept(tmp_path, arguments, suffix, name, content):
    (path := tmp_path / name.format(suffix)).write_bytes(content)
    assert is_refused(cli(*arguments, path, RUN), "choose another name")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


@each_writer
def test_what_may_be_replaced_keeps_its_mode(tmp_path, arguments, suffix):
    (empty := tmp_path / "out").touch()
    (alike := tmp_path / f"old{suffix}").write_text("old\n")
    for path in (empty, empty, alike):  # The second time, it holds our own output.
        path.chmod(0o640)
        assert cli(*arguments, path, RUN).exit_code == 0
        assert (path.stat().st_size > 50, stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_a_figure_replaces_a_figure(tmp_path, suffix):
    assert [cli("analyze", RUN, "--plot", tmp_path / f"loss{suffix}").exit_code for _ in range(2)] == [0, 0]


def test_a_read_only_file_is_kept(tmp_path):
    (path := tmp_path / "out.csv").touch(0o444)
    assert is_refused(cli("table", RUN, "-o", path), "read-only")


def test_two_outputs_may_not_share_a_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    assert is_refused(
        cli("scan", RUN, "--csv", tmp_path / "out", "--html", tmp_path / "link"), "both write it"
    )
    assert not (tmp_path / "out").exists()


def test_one_refused_output_stops_all(tmp_path):
    (tmp_path / "train.log").write_bytes(LOG)
    assert is_refused(
        cli("scan", RUN, "--csv", tmp_path / "new.csv", "--html", tmp_path / "train.log"), "log"
    )
    assert os.listdir(tmp_path) == ["train.log"]


def test_a_table_that_is_being_read_is_kept(tmp_path):
    assert cli("table", RUN, "-o", path := tmp_path / "table.csv").exit_code == 0
    assert is_refused(cli("table", tmp_path, "-o", path), "a log being read")


def test_a_link_is_written_through_and_a_loop_is_explained(tmp_path):
    (tmp_path / "link.csv").symlink_to("real.csv")
    assert cli("table", RUN, "-o", tmp_path / "link.csv").exit_code == 0
    assert ((tmp_path / "link.csv").is_symlink(), (tmp_path / "real.csv").is_file()) == (True, True)
    (tmp_path / "loop").symlink_to("loop")
    assert is_refused(cli("table", RUN, "-o", tmp_path / "loop"), "too many levels of symbolic links")

import math

import pytest

from losscheck._core.errors import LogError
from tests.readers.logs import codes, points, run_of, runs_of

POINTS = [(10, 2.5), (20, 2.25), (30, 1.75)]
FIXED = "step,loss\n1,2.5000\n2,2.4000\n3,2.3000\n"


@pytest.mark.parametrize(
    "text",
    [
        "step,loss\r\n10,2.5\r\n20,2.25\r\n30,1.75",
        '"Step","Loss"\n"10","2.5"\n"20","2.25"\n"30","1.75"',
        "sep=;\nstep;loss\n10;2,5\n20;2,25\n30;1,75\n",
        'step,loss,lr\n10,"2,5",0.001\n20,"2,25",0.001\n30,"1,75",0.001\n',
        "Run of May,,\n,,\nWall time,Step,Value\n1.5,10,2.5\n2.5,20,2.25\n3.5,30,1.75\n",
        "step,loss\n10,2.5\n\n,\n20,2.25\n30,1.75\nTotal,6.5\n",
        "   step,   loss\n     10,    2.5\n     20,   2.25\n     30,   1.75\n",
        'step,loss,note\n10,2.5,"two\nlines"\n20,2.25,\n30,1.75,"a, b"\n',
        "step,loss\n10,tensor(2.5)\n20,[2.25]\n30,np.float32(1.75)\n",
        "step,loss\n30,1.75\n20,2.25\n10,2.5\n",
        "10 2.5\n20 2.25\n30 1.75\n",
    ],
)
def test_a_table_as_people_save_it(text):
    run = run_of(text)
    assert points(run) == POINTS
    assert "damaged" not in codes(run)


def test_rows_in_no_order_are_sorted_by_step():
    text = "step,loss\n" + "".join(f"{n * n * n % 29},{n * n * n % 29}.5\n" for n in range(29))
    assert points(run_of(text)) == [(step, step + 0.5) for step in range(29)]


def test_a_blank_is_absent_and_nan_is_not():
    run = run_of("step,loss,val_loss\n1,2.5,\n2,,3.5\n3,nan,\n4,null,\n")
    assert run.loss.step.tolist() == [1, 3]
    assert math.isnan(run.loss.value[1])
    assert run.get("val_loss").step.tolist() == [2]


def test_a_long_table_is_the_same_with_and_without_quotes():
    text = "step,loss,note\n" + "".join(f"{n},{1 / n!r},a\n" for n in range(1, 50_000))
    plain, quoted = run_of(text), run_of(text.replace(",a\n", ',"a"\n'))
    assert points(plain) == points(quoted) == [(n, 1 / n) for n in range(1, 50_000)]
    assert plain.loss.line.tolist() == quoted.loss.line.tolist() == list(range(2, 50_001))


def test_dates_give_times():
    run = run_of("timestamp,step,loss\n2024-03-01 10:00:01,1,2.5\n2024-03-01T10:00:02+00:00,2,2.4\n")
    assert run.loss.time.tolist() == [1709287201, 1709287202]


def test_runs_in_columns_and_in_rows():
    export = '"Step","a: 1 - loss","a: 1 - loss__MIN","b - loss"\n"1","2","2","4"\n"2","1","1",""'
    assert [points(run) for run in runs_of(export)] == [[(1, 2), (2, 1)], [(1, 4)]]
    long = "run,step,loss\na,1,2\nb,1,4\na,2,1\n"
    assert [points(run) for run in runs_of(long)] == [[(1, 2), (2, 1)], [(1, 4)]]


def test_a_sampled_export_says_so():
    text = "Wall time,Step,Value\n" + "".join(f"1700000000.5,{n},1.5\n" for n in range(1000))
    run = run_of(text, "run-a-tag-train_loss.csv")
    assert (run.format, run.loss.name, codes(run)) == ("tensorboard-csv", "train_loss", ["sampled_export"])


def test_a_logger_with_commas_in_its_clock_is_no_table():
    text = "[10:00:00,162] - criterion: MaskedLmLoss\n" + "".join(
        f"[10:00:0{n},162] step {n}, 5, 6, loss 2.{n}\n" for n in (1, 2, 3)
    )
    assert points(run_of(text)) == [(1, 2.1), (2, 2.2), (3, 2.3)]


@pytest.mark.parametrize("end", ["4,0.", "4,0", "4,2.2", "4,-", "4,2.2,0.5\n", "4,about 2.2\n"])
def test_a_damaged_cell_is_left_out_with_a_note(end):
    run = run_of(FIXED + end)
    assert (len(run.loss), codes(run)) == (3, ["damaged"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("step;loss\n1;1,234\n2;1,125\n", "decimal comma or a thousands mark"),
        ('step,loss,note\n1,2.5,a\n2,2.4,"b\n3,2.3,c\n4,2.2,d\n', "line 3: a quote swallows"),
        ('step,loss\n1,2.5\n2,"' + "x" * 200_000, "line 3: field larger"),
        ("step,acc,f1\n1,0.5,0.5\n2,0.6,0.6\n", "no training loss among acc, f1"),
    ],
    ids=["comma", "quote", "cell", "no loss"],
)
def test_an_unclear_table_is_refused(text, reason):
    with pytest.raises(LogError, match=reason):
        runs_of(text)

import pytest

from losscheck._core.errors import NotALogError
from tests.readers.logs import codes, run_of, runs_of


def table(names, values=(3, 2, 1)):
    rows = (f"{step}{f',{value}' * len(names.split(','))}\n" for step, value in enumerate(values))
    return f"step,{names}\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("names", "loss", "kind", "is_noted"),
    [
        ("loss_cls,loss,val_loss", "loss", "supervised", False),
        ("loss,total_loss", "total_loss", "supervised", False),
        ("model/aux_loss,model/loss", "model/loss", "supervised", False),
        ("avg_loss,loss", "loss", "supervised", False),
        ("train/box_loss,train/cls_loss,val/box_loss", "sum of losses", "supervised", True),
        ("loss/value_avg,loss/policy_avg,objective/kl", "loss/policy_avg", "rl", True),
        ("d_loss,g_loss", "g_loss", "gan", True),
        ("loss,rewards/chosen", "loss", "dpo", False),
        ("train,val", "train", "supervised", True),
        ("accuracy", "accuracy", "other", True),
    ],
)
def test_the_choice_of_loss(names, loss, kind, is_noted):
    run = run_of(table(names))
    assert (run.loss.name, run.kind, "loss_choice" in codes(run)) == (loss, kind, is_noted)


def test_components_are_added():
    assert run_of(table("box_loss,cls_loss")).loss.value.tolist() == [6, 4, 2]


def test_a_rising_series_named_train_is_a_score():
    with pytest.raises(NotALogError, match="choose one with --metric"):
        runs_of(table("train,val", (0.5, 0.7, 0.9)))


def test_the_loss_of_each_step_beats_that_of_each_epoch():
    rows = "".join(f"{step},2.5,{'' if step % 5 else 2.4}\n" for step in range(20))
    assert run_of(f"step,train_loss_step,train_loss\n{rows}").loss.name == "train_loss_step"


def test_a_guard_can_do_with_a_kl():
    run = run_of(table("objective/kl,entropy"), needs_loss=False)
    assert (run.loss.name, run.kind) == ("objective/kl", "other")

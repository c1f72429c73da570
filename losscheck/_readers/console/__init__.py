"""Console text: any line with a loss in it.

`template` parses one line, by the general rule of `pairs` or a pattern in `dialects`. `extraction` applies
each template to all lines of its shape. `candidates` makes series of them, and this module picks among those.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from losscheck._core.errors import NotALogError
from losscheck._core.model import Log, Note, Series
from losscheck._core.options import ReadOptions
from losscheck._names import loss_doubt, may_stand_in, role_of, words
from losscheck._readers.cells import cut_note
from losscheck._readers.console.candidates import Candidate, Candidates
from losscheck._readers.console.counts import UNNAMED
from losscheck._readers.console.cut_number import without_cut_number
from losscheck._readers.console.escapes import without_escapes
from losscheck._readers.console.extraction import IN_MESSAGE, Extractor
from losscheck._readers.format import Format
from losscheck._readers.frameworks import facts_from_text
from losscheck._storage.files import File

MIN_UNCOUNTED_LINES = 3
"""With no step or epoch beside them, fewer lines than this are a setting or a sentence, not a series."""
MIN_CONSTANT_LINES = 10
"""The same where the value never changes, like the `loss = 0.0` that opens each loop of a script."""
MAX_NAME_WORDS = 4


def _read(file: File, options: ReadOptions) -> list[Log]:
    extractor, notes = _extract(file, options.metric)
    candidates = Candidates(extractor.columns(), extractor.lines_of).best()
    candidates = {name: one for name, one in candidates.items() if _is_series(one)}
    if any(role_of(name) == "loss" for name in candidates):
        candidates = {
            name: one for name, one in candidates.items() if role_of(name) or name == options.metric
        }
    elif not any(_is_of_use(one, options.metric) for one in candidates.values()):
        raise NotALogError(
            file.name, "no line holds a loss; wait until one is logged, or describe its line with --pattern"
        )
    companions = Counter(one.key[0] for one in candidates.values())

    def preference(one: Candidate) -> tuple[bool, bool, int, int]:
        name = one.series.name
        return name == options.metric, role_of(name) == "loss", len(one.series), companions[one.key[0]]

    main = max(candidates.values(), key=preference)
    series = {name: one.series for name, one in candidates.items() if _adds_to(main, one)}
    series |= _epochs(main)
    facts = facts_from_text(extractor.examples[main.key], _preamble(file, main.series))
    if np.isfinite(main.total[-1]):
        facts = replace(facts, planned_steps=float(main.total[-1]))
    format_name = "glove" if facts.framework == "glove" else "console"
    return [Log(format_name, (file.name,), series, tuple(extractor.marks), notes, facts)]


def _extract(file: File, wanted: str | None) -> tuple[Extractor, tuple[Note, ...]]:
    extractor, before = Extractor(wanted), ""
    notes: tuple[Note, ...] = ()
    for block in map(without_escapes, file.blocks()):
        whole = block if block.endswith(("\n", "\r")) else without_cut_number(block, before, wanted)
        if len(whole) < len(block):
            notes = (cut_note(extractor.lines + 1),)
        extractor.add(whole)
        before = block
    return extractor, notes


def _is_of_use(one: Candidate, wanted: str | None) -> bool:
    name = one.series.name
    is_counted = one.key[0].step_name or one.key[0].has_epoch
    stands_in = may_stand_in(name) and is_counted and len(one.series) >= MIN_UNCOUNTED_LINES
    return role_of(name) in ("val_loss", "kl") or name == wanted or bool(stands_in)


def _is_series(one: Candidate) -> bool:
    """False for a setting, a line of source code, or a sentence."""
    (kind, _, sign), series = one.key, one.series
    is_counted = np.isfinite(series.step).any() or np.isfinite(one.epoch).any()
    if kind == IN_MESSAGE:
        return len(words(series.name)) <= MAX_NAME_WORDS
    if len(series) >= MIN_UNCOUNTED_LINES:
        return bool(
            is_counted or len(series) >= MIN_CONSTANT_LINES or (series.value != series.value[0]).any()
        )
    if not is_counted or role_of(series.name) != "loss":
        return bool(is_counted)
    # A dump of the arguments names a batch or an epoch too, and weights such as "cls_loss=2.0".
    is_round = (float(series.value[0]) * 100).is_integer()
    if kind.bar or kind.has_epoch or kind.step_name not in ("", UNNAMED):
        is_plain = loss_doubt(series.name) is not None
        return len(words(series.name)) <= MAX_NAME_WORDS and (is_plain or not is_round)
    return (bool(sign) or kind.step_name == UNNAMED) and not is_round and loss_doubt(series.name) is not None


def _adds_to(main: Candidate, other: Candidate) -> bool:
    """False for a setting printed above the training, and for the loss printed again by another library."""
    ours, theirs = main.series, other.series
    if other.key[0] == main.key[0]:
        return True
    is_echo = len(ours) == len(theirs) and np.allclose(ours.value, theirs.value, rtol=1e-3, equal_nan=True)
    is_setting = np.count_nonzero(theirs.order > ours.order[0]) < min(len(theirs) / 2, len(ours) / 2)
    return role_of(theirs.name) == "loss_scale" or not (
        is_setting or (is_echo and role_of(theirs.name) == "loss")
    )


def _epochs(one: Candidate) -> dict[str, Series]:
    epochs = replace(one.series, name="epoch", value=one.epoch).take(np.isfinite(one.epoch))
    return {"epoch": epochs} if len(epochs) else {}


def _preamble(file: File, loss: Series) -> str:
    """What was printed before the first loss, where settings are dumped."""
    first_line = 1 if loss.line is None else int(loss.line[0])
    return "\n".join(file.head_text.split("\n", first_line)[: first_line - 1])


GLOVE = Format(
    "glove",
    "GloVe's cost lines, old and new",
    lambda file: bool(re.search(r"iter: \d+, cost: ", file.head_text)),
    _read,
)
CONSOLE = Format(
    "console",
    "Any printed line with a loss: Megatron, Keras, fairseq, nanoGPT, your own",
    lambda file: True,
    _read,
)

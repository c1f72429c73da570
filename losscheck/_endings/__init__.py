"""How a job ended. Readers use the first half to mark lines, and the analysis the second to judge a run."""

from losscheck._endings.beside import with_last_words
from losscheck._endings.context import in_context
from losscheck._endings.judge import failure_after_finish, find_ending
from losscheck._endings.repeats import telling_rows
from losscheck._endings.root import FAILURE_KINDS
from losscheck._endings.tail import fatal_marks, last_words
from losscheck._endings.wording import REASON_WORDS, describe, how_it_died

__all__ = [
    "FAILURE_KINDS",
    "REASON_WORDS",
    "describe",
    "failure_after_finish",
    "fatal_marks",
    "find_ending",
    "how_it_died",
    "in_context",
    "last_words",
    "telling_rows",
    "with_last_words",
]

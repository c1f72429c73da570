import pickle
import pkgutil
import re
from dataclasses import field, replace
from importlib import import_module

import losscheck
from losscheck._core.startup import _Regex, immutable, regex


def test_a_regex_works_as_a_compiled_one():
    word = regex("[a-z]+", re.IGNORECASE)
    assert (word.findall("Loss 3"), word.sub("x", "a b"), word.pattern) == (["Loss"], "x x", "[a-z]+")


def test_every_regex_compiles():
    names = [one.name for one in pkgutil.walk_packages(losscheck.__path__, "losscheck.")]
    values = [
        value for name in names if "callbacks" not in name for value in vars(import_module(name)).values()
    ]
    groups = [value.groups for value in values if isinstance(value, _Regex)]
    assert groups
    assert min(groups) >= 0


@immutable()
class Point:
    step: int
    notes: list = field(default_factory=list, hash=False, repr=False)


@immutable(eq=False)
class Unique:
    step: int


def test_an_immutable_class_works_as_a_frozen_dataclass():
    assert Point(1) == replace(Point(2), step=1) == pickle.loads(pickle.dumps(Point(1)))
    assert Point(1) not in (Point(2), Point(1, ["other"]), Unique(1), 1)
    assert len({Point(1), Point(1), Unique(1), Unique(1)}) == 3
    assert repr(Point(1)) == "Point(step=1)"

"""Polls a growing log, analyzes it whenever it has changed, and gives what is new."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from losscheck._analysis import analyze
from losscheck._core.model import Run
from losscheck._core.options import ReadOptions
from losscheck._core.results import Report
from losscheck._core.settings import Settings
from losscheck._live.follower import Follower
from losscheck._live.tracker import Change, Tracker

SLEEP_PER_READ = 10
"""Sleep this many times as long as a read took, so that a huge, busy log costs under a tenth of a core."""
SLEEP_PER_LISTING = 200
"""The same for listing the files, which is all that happens while the log is idle."""


@dataclass(frozen=True)
class Update:
    report: Report
    changes: list[Change]
    is_new: bool
    """The training has not been seen before."""


class Watch:
    def __init__(
        self, path: str, options: ReadOptions, settings: Settings, ignore_existing: bool = False
    ) -> None:
        self.follower = Follower(path, options)
        self.trackers: dict[str, Tracker] = {}
        self._settings = settings
        self._ignore_existing = ignore_existing
        self._least_sleep = 0.0
        self._changed_at = time.monotonic()

    def poll(self) -> list[Update]:
        """Looks at the log once."""
        began = time.thread_time()
        groups = self.follower.changed_groups()
        listed = time.thread_time()
        was_read = bool(self.trackers)
        updates = list(self._updates(self.follower.read(groups))) if groups else []
        self._ignore_existing = False
        # The first read pays for imports, so it says little about the next.
        self._least_sleep = SLEEP_PER_LISTING * (listed - began) + was_read * SLEEP_PER_READ * (
            time.thread_time() - listed
        )
        if groups:
            self._changed_at = time.monotonic()
        return updates

    def polls(self, interval: float, idle_timeout: float) -> Iterator[list[Update]]:
        """One poll after another, until the log has not changed for `idle_timeout` seconds."""
        while True:
            yield self.poll()
            left = self._changed_at + idle_timeout - time.monotonic()
            if left <= 0:
                return
            time.sleep(min(max(interval, self._least_sleep), left))

    def _updates(self, runs: dict[str, Run]) -> Iterator[Update]:
        for name, run in runs.items():
            known = self.trackers.get(name)
            if known and known.is_ahead_of(run):
                continue
            report = analyze(run, self._settings)
            is_new = not (known and known.is_continued_by(run))
            if is_new:
                self.trackers[name] = Tracker(report, self._ignore_existing)
            yield Update(report, self.trackers[name].update(report), is_new)

"""What logs say in words: fatal messages, warnings, checkpoints and resumes."""

from __future__ import annotations

import re

from losscheck._core.model import Mark, MarkKind

MAX_QUOTED_CHARS = 160
MAX_SEARCHED_CHARS = 2000
"""Searched at each end of a line. Longer lines are dumps, or one warning glued on again and again."""

_NOT_FINITE = r"(?:nan|inf|infinite|infinity|non-?finite|not finite)\b"
_SAVED = r"(?:checkpoints?|ckpt|model|state|snapshot|weights|params|parameters)"
_MESSAGES: tuple[tuple[MarkKind, str, str], ...] = (
    ("fatal", "scale_collapse", r"loss scale already at minimum|minimum loss scale reached"),
    ("fatal", "divergence", r"loss is too high, stopping|lossspikeerror: "),
    ("fatal", "high_loss", r"highlosserror: "),
    ("fatal", "zero_loss", r"error: .{0,40}labels in your dataset are -100"),
    (
        "fatal",
        "nan",
        r"model diverged with loss = nan|nan loss during training|invalid loss, terminating"
        r"|gradients are nan/inf|found (?:nan|inf) in local|loss bec[ao]me infinite or nan"
        rf"|training has diverged|loss is -?{_NOT_FINITE}.{{0,30}}(?:stop|abort|exit|terminat)"
        r"|nan loss encountered(?!.{0,60}skip)|nan persisted for|nan detected in latents(?!.{0,9}replac)"
        r"|error: expected parameter (?:loc|logits|probs|scale)\b"
        r"|error: .{0,20}loss or gradient norm is not finite"
        rf"|error: (?:the |training )?(?:loss (?:is|became|was) {_NOT_FINITE}|{_NOT_FINITE} (?:in )?loss)"
        rf"|\b{_NOT_FINITE} (?:detected in |in )?loss\b.{{0,50}}\b(?:stopping|aborting|exiting|terminating)"
        r"|error: function '\w+' returned nan values|losstensor is inf or nan|nan in summary histogram"
        r"|error: the total norm of order .{1,60} is non-finite"
        r"|monitored metric \S*loss\S* = -?(?:nan|inf) is not finite",
    ),
    ("warning", "overflow", r"overflow!|overflow detected|gradient overflow"),
    (
        "warning",
        "nan_skipped",
        r"caught nan in|grad_norm is not finite|loss nan/inf detected|gradient norm is not finite"
        rf"|{_NOT_FINITE} (?:loss|grad).{{0,60}}skip",
    ),
    ("warning", "no_labels", r"labels in your dataset are -100"),
    ("warning", "no_gradient", r"none of the inputs have requires_grad"),
    ("warning", "negative_kl", r"kl divergence is starting to become negative"),
    ("warning", "kl_early_stop", r"early stopping at step \d+ due to reaching max kl"),
    ("warning", "loss_spike", r"loss spike detected for"),
    (
        "warning",
        "crash",
        r"^(?:\[\w+\]:? *)*[\w.]*[a-z](?:error|exception): |cuda out of memory|due to time limit"
        r"|segmentation fault|^killed\s*$|oom[-_]kill",
    ),
    ("load", "optimizer", r"loading initial squared gradients from"),
    ("load", "weights", r"loading initial parameters from"),
    (
        "resume",
        "said",
        r"(?<![\w-])resum(?:e|ed|ing) (?:training |run |checkpoint )?(?:from|at) "
        r"|continuing training from (?:checkpoint|global step)|successfully loaded checkpoint from"
        r"|loading the checkpoint at step|starting training from iteration|=> loaded checkpoint"
        r"|loaded checkpoint .{1,300} updates\)|restoring states from the checkpoint",
    ),
    (
        "checkpoint",
        "",
        rf"(?<![\w'])(?:sav(?:ing|ed)|dumping|wr(?:iting|ote)) (?:[a-z]+ ){{0,2}}{_SAVED}\b"
        rf"|\b{_SAVED} (?:is |was )?saved\b|snapshotting to|(?<![\w'])save {_SAVED} (?:to|at|in) ",
    ),
)
_PATTERNS = [(kind, code, re.compile(pattern)) for kind, code, pattern in _MESSAGES]
HINT = re.compile(
    r"loss|nan\b|inf\b|finite|overflow|diverged|labels in|requires_grad|kl|load|resum|training from"
    r"|restoring|sav|dumping|wrote|writing|snapshot|expected parameter"
    r"|error|exception|memory|time limit|fault|kill"
)
"""Every message holds one of these, in lower case."""
_SOURCE_CODE = re.compile(r"\s*(?:raise|print|assert|logger\.|logging\.|f?[\"']).*[(){}\"']\s*$")
_UNDONE = re.compile(
    r"(?<![\w/\\.-])(?:not|no|skip\w*|fail\w*|cannot|unable|will|none|false|scratch|every)(?![\w/\\-])"
)
_SUPPOSED = re.compile(r"\b(?:if|when|whether|unless|no|avoid|prevent)\b[^.:,;|]*$|^\s*#\s|--[\w-]+ |`[^`]*$")
"""Before the words of a fatal message: help text, a comment, or "no NaN loss encountered"."""
_SURVIVED = re.compile(r"\b(?:skip|ignor|continuing|retry|replac|zeroing|set(?:ting)? (?:it )?to)")
_STEP = re.compile(
    r"(?:steps?|iter(?:ation)?|checkpoints? for)[ =:_-]*(\d{1,12})\b|@ (\d{1,12}) updates"
    r"|(?:checkpoint|ckpt|model|iter)[-_]?(\d{1,12})(?![\d/])"
)
_PATH = re.compile(r"\b(?:to|into|in|from|at|as):? +['\"]?([\w.~/\\:=+@-]*(?:[/\\]|[._-]\w)[\w./\\:=+@-]*)")


def mark_of(text: str, order: int, line: int | None = None) -> Mark | None:
    """The mark that a line makes, if any. Whether it makes one never depends on the value of a digit."""
    if len(text) > 2 * MAX_SEARCHED_CHARS:
        text = f"{text[:MAX_SEARCHED_CHARS]} {text[-MAX_SEARCHED_CHARS:]}"
    lower = text.lower() if text.isascii() else text.encode().lower().decode()  # keeps every offset
    if not HINT.search(lower) or _SOURCE_CODE.match(text):  # a traceback quotes code that did not run
        return None
    for kind, code, pattern in _PATTERNS:
        if not (found := pattern.search(lower)):
            continue
        if kind in ("checkpoint", "resume") and _UNDONE.search(lower, max(0, found.start() - 20)):
            return None
        if kind == "fatal" and _SUPPOSED.search(lower[max(0, found.start() - 60) : found.start()]):
            return None
        if code == "nan" and "error" not in lower and _SURVIVED.search(lower, found.start()):
            kind, code = "warning", "nan_skipped"
        # Quote from the start of the sentence, without the logger's prefix.
        start = max(lower.rfind(sign, 0, found.start() + 1) + len(sign) for sign in (":", "]", " - ", "|"))
        said = text[start if 2 < start <= found.start() else 0 :].strip()
        if found.start() - start > MAX_QUOTED_CHARS // 2:
            said = text[found.start() :].strip()
        step = _STEP.search(lower, found.start())
        path = _PATH.search(text, found.start()) if kind in ("checkpoint", "resume", "load") else None
        return Mark(
            kind,
            order,
            code,
            said[:MAX_QUOTED_CHARS],
            float(step[step.lastindex or 0]) if step else None,
            path[1].rstrip(".:") if path else None,
            line,
        )
    return None

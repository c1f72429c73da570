"""Every threshold that a user can change, with its default and its reason."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

ADVICE_FILE = Path(__file__).parents[1] / "_diagnose" / "advice.toml"
"""It names the frameworks that advice can be given for."""
SENSITIVITIES = {"low": 1.5, "normal": 1.0, "high": 0.6}
"""What each multiplies the bars by."""


def _setting(default: Any, reason: str) -> Any:
    return field(default=default, metadata={"reason": reason})


def _bar(default: float, reason: str) -> Any:
    """A threshold that the sensitivity moves."""
    return field(default=default, metadata={"reason": reason, "bar": True})


@dataclass(frozen=True)
class Switch:
    enabled: bool = _setting(True, "Whether the rule runs.")


@dataclass(frozen=True)
class Spike(Switch):
    noises: float = _bar(7.0, "The peak must be this many noises high. Gaussian noise never reaches 7.")
    rise: float = _bar(0.14, "The least rise, as a share of the level. Data order moves a loss by 10%.")
    lone_rise: float = _bar(0.3, "The least rise of one or two points. A hard batch adds up to a quarter.")
    slow_rise: float = _bar(1.0, "The least rise of a slow or start-up hump. Warm-up adds up to half.")
    floor: float = _bar(0.01, "Below this share of the starting loss, ratios are noise and are damped.")


@dataclass(frozen=True)
class Divergence(Switch):
    rise: float = _bar(0.1, "After a jump, a loss that ends this share above its old level is not back.")
    slow_rise: float = _bar(0.35, "A slow climb must end this share above the best level. Less is drift.")
    blow_up: float = _bar(100.0, "RL and GAN losses swing tenfold, so they must grow this many times.")


@dataclass(frozen=True)
class HighLoss(Switch):
    cap: float | None = _setting(None, "The loss that no healthy run stays above. For GloVe it is 10.")


@dataclass(frozen=True)
class ZeroLoss(Switch):
    from_level: float = _setting(
        0.005, "A loss that reaches 0.0 from below this share of its start has converged."
    )


@dataclass(frozen=True)
class ResumeJump(Switch):
    noises: float = _bar(5.0, "Lower than for a spike, as only one place is tested.")
    rise: float = _bar(0.05, "A whole resume repeats the loss, so a small rise is already a fault.")


@dataclass(frozen=True)
class KlSpike(Switch):
    ratio: float = _bar(4.0, "The KL must reach this many times its earlier maximum. Noise reaches 3.")
    least: float = _bar(0.3, "And this many nats. PPO's usual limits for one update are 0.01 to 0.15.")
    negative: float = _bar(1.0, "A true KL is never negative. An estimate this far below 0 is broken.")


@dataclass(frozen=True)
class ScaleCollapse(Switch):
    floor: float = _setting(1.0, "At this scale, scaling protects no gradient.")
    fall: float = _bar(1000.0, "The scale must fall this many times. A long healthy run dips by hundreds.")


@dataclass(frozen=True)
class Settings:
    sensitivity: str = _setting("normal", "low, normal or high.")
    framework: str | None = _setting(None, "Whose flags to give advice in, where the log does not show it.")
    batch_size: float | None = _setting(None, "The global batch, over all workers, for advice on the rate.")
    workers: float | None = _setting(None, "The number of workers, for advice on the rate.")
    learning_rate: float | None = _setting(None, "The peak rate, where the log does not show it.")
    spike: Spike = Spike()
    divergence: Divergence = Divergence()
    high_loss: HighLoss = HighLoss()
    nan: Switch = Switch()
    zero_loss: ZeroLoss = ZeroLoss()
    resume_jump: ResumeJump = ResumeJump()
    kl_spike: KlSpike = KlSpike()
    scale_collapse: ScaleCollapse = ScaleCollapse()

    def applied(self) -> Settings:
        """With the sensitivity worked into the bars."""
        factor = SENSITIVITIES[self.sensitivity]
        if factor == 1:
            return self
        sections = {name: section for name, section in vars(self).items() if is_dataclass(section)}
        moved: dict[str, Any] = {name: _scaled(section, factor) for name, section in sections.items()}
        return replace(self, sensitivity="normal", **moved)


def _scaled(section: Any, factor: float) -> Any:
    bars = [each.name for each in fields(section) if each.metadata.get("bar")]
    return replace(section, **{name: getattr(section, name) * factor for name in bars})


def described(section: Any = None, prefix: str = "") -> dict[str, tuple[Any, str]]:
    """Each key, such as "spike.rise", with its default and its reason."""
    section = section or Settings()
    found: dict[str, tuple[Any, str]] = {}
    for each in fields(section):
        value = getattr(section, each.name)
        if is_dataclass(value):
            found |= described(value, f"{each.name}.")
        else:
            found[prefix + each.name] = (value, each.metadata["reason"])
    return found

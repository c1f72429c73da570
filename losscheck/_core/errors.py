"""Faults that the user can put right. Each is one line: the file, the cause and the way out."""


class LosscheckError(Exception):
    """A wrong call, a bad setting or a log that cannot be read."""


class LogError(LosscheckError):
    """A file that cannot be read as a training log."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class NotALogError(LogError):
    """A sound file that holds no training loss, such as a config. A scan may pass it over."""


def reason_of(error: OSError) -> str:
    cause = error.strerror.lower() if error.strerror else str(error) or type(error).__name__
    return f"{cause}; check the path and its permissions"

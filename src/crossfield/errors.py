"""The errors that users are meant to read."""


class CrossfieldError(Exception):
    """Bad input or a failed run. The message names the cause, and commands print it without a traceback."""


class SettingError(CrossfieldError):
    """A setting that does not exist or has the wrong type. It stops a pipeline, which one model's failure does not."""


class UnmetNeedError(CrossfieldError):
    """The data lacks something that a model needs, so a pipeline leaves that model out."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CrossfieldError(message)

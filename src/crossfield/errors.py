"""The one error that users are meant to read."""


class CrossfieldError(Exception):
    """Bad input or a failed run. The message names the cause, and commands print it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CrossfieldError(message)

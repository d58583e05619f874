"""MLflow's failures, as one line each."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from crossfield.errors import CrossfieldError
from crossfield.system.console import redact

NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")  # the error codes for something that is missing
_OF_THE_STORE = (MlflowException, SQLAlchemyError, RequestException)
_PASSING = (408, 429, 500, 502, 503, 504)  # HTTP statuses


class TrackingError(CrossfieldError):
    """The store failed or refused. The work that was to be recorded is not at fault."""


class StoreAwayError(TrackingError):
    """The store cannot be reached or is overloaded, so waiting may help."""


@contextmanager
def plain_errors(kinds: tuple[type[Exception], ...] = _OF_THE_STORE) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        first_line = str(error).strip().partition("\n")[0] or type(error).__name__
        kind = StoreAwayError if _is_away(error) else TrackingError
        raise kind(f"MLflow: {redact(first_line)[:400]}") from None


def _is_away(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, MlflowException):
            # A gateway's status is only in the text: MLflow turns those that it does not know, 413 too, into 500.
            answer = re.search(r"failed with error code (\d+)", error.message)
            if answer or error.get_http_status_code() in (429, 503):
                return not answer or int(answer[1]) in _PASSING
        if isinstance(error, RequestException):
            return error.response is None or error.response.status_code in _PASSING
        if isinstance(error, DBAPIError):  # a lost connection, or one that was never made, which has no statement
            return error.connection_invalidated or error.statement is None
        error = error.__cause__ or error.__context__
    return False

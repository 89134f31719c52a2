"""Saying why data does not fit its model."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_MOST_PROBLEMS = 5


def explain(error: ValidationError) -> str:
    """One line that names fields and quotes no value, since a value may be a secret."""
    problems = [_in_words(each) for each in error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]]
    more = error.error_count() - len(problems)
    return "; ".join(problems) + (f"; and {more} more" if more else "")


def _in_words(problem: ErrorDetails) -> str:
    field, words = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return words if problem["type"] == "value_error" and not field else f"{field or 'the value'}: {words}"

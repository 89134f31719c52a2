"""Saying why data does not fit its model."""

from pydantic import ValidationError

_MOST_PROBLEMS = 5


def explain(error: ValidationError) -> str:
    """One line that names fields and quotes no value, since a value may be a secret."""
    problems = [
        f"{'.'.join(map(str, problem['loc'])) or 'the value'}: {problem['msg']}"
        for problem in error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]
    ]
    more = error.error_count() - len(problems)
    return "; ".join(problems) + (f"; and {more} more" if more else "")

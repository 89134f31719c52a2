"""When a node's cache of one Repo is probed, cloned or fetched. No I/O.

An attempt is stamped with its start, rounded down, and an explicit ask is rounded up. So an attempt that began
before an ask never answers it, and asks that come together share one fetch.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from jr2_trio.cluster.resources import NodeCache
from jr2_trio.sandbox import git_cache

_FIRST_RETRY, _LONGEST_RETRY = 5, 5 * 60


@dataclass(frozen=True, slots=True)
class CacheJob:
    kind: Literal["Probe", "Clone", "Fetch"]
    fetch_limit: float = git_cache.LONG_FETCH_LIMIT


def next_job(
    cache: NodeCache, *, generation: int, asked: datetime | None, due: datetime, now: datetime
) -> CacheJob | datetime | None:
    """A job to do now, the time to look again, or None. `asked` is None if no pod here mounts the Repo."""
    unanswered = asked if asked and (cache.last_attempt is None or cache.last_attempt < asked) else None
    is_asked = unanswered is not None and unanswered <= now
    is_due = cache.observed_generation != generation or due <= now
    if cache.present:
        if is_asked:
            return CacheJob("Fetch", git_cache.FETCH_LIMIT)
        if is_due:
            return CacheJob("Fetch")
    elif asked:
        if is_asked or is_due or not (cache.attempted == "Clone" and cache.last_error):
            return CacheJob("Clone")
    elif cache.observed_generation == generation and not cache.last_error:
        return None
    elif is_due:
        return CacheJob("Probe")
    return min(due, unanswered or due)


def retry_pause(failures: int) -> float:
    """Seconds before a clone or a probe that has failed this often in a row is tried again."""
    return float(min(_FIRST_RETRY * 2 ** min(failures - 1, 10), _LONGEST_RETRY))

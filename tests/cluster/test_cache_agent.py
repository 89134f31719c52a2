"""When the cache agent works."""

import pytest

from jr2_trio.cluster.cache.plan import CacheJob, next_job, retry_pause
from jr2_trio.cluster.resources import NodeCache

from .objects import at, cache

NOW, DUE = at(100), at(300)
NOTHING = {"node": "n1"}


def absent(attempted, error=None):
    return cache(attempted, 50, error=error, present=False)


@pytest.mark.parametrize(
    ("report", "asked", "step"),
    [
        (NOTHING, None, CacheJob("Probe")),
        (absent("Probe"), None, None),
        (absent("Probe", "denied"), None, DUE),
        (NOTHING, at(0), CacheJob("Clone")),
        (absent("Probe", "denied"), at(0), CacheJob("Clone")),
        (absent("Clone", "denied"), at(0), DUE),
        (absent("Clone", "denied"), at(60), CacheJob("Clone")),
        (absent("Fetch"), at(0), CacheJob("Clone")),
        (cache("Fetch", 50), None, DUE),
        (cache("Fetch", 50), at(50), DUE),
        (cache("Fetch", 50), at(51), CacheJob("Fetch", 60)),
        (cache("Fetch", 50), at(101), at(101)),
        (cache("Fetch", 50) | {"observedGeneration": 0}, None, CacheJob("Fetch", 300)),
    ],
)
def test_a_cache_is_cloned_on_demand_fetched_when_asked_and_otherwise_only_probed(report, asked, step):
    assert next_job(NodeCache.model_validate(report), generation=1, asked=asked, due=DUE, now=NOW) == step


@pytest.mark.parametrize(
    ("report", "asked", "kind"),
    [
        (cache("Fetch", 50), None, "Fetch"),
        (absent("Probe", "x"), None, "Probe"),
        (absent("Clone", "x"), at(0), "Clone"),
    ],
)
def test_what_is_due_is_done_unasked(report, asked, kind):
    assert next_job(NodeCache.model_validate(report), generation=1, asked=asked, due=NOW, now=NOW).kind == kind


def test_failures_back_off_from_five_seconds_to_five_minutes():
    assert [retry_pause(failures) for failures in (1, 2, 3, 7, 10_000)] == [5, 10, 20, 300, 300]

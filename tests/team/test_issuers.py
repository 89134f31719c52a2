"""An Issuer's keys over time: how often they are fetched, and what happens when they change or cannot be had."""

import time

import pytest

from jr2_trio import Group, Issuer, LoadError, Unauthorized, Unavailable
from jr2_trio.server.issuers import Issuers

from .rig import AUDIENCE, Key, claims, listening

GROUPS = [Group(name="leads", read="all")]


async def test_keys_are_fetched_seldom_follow_a_rotation_and_serve_for_an_hour_of_an_outage(mock_clock):
    old, new, fetches, issuers = Key("old"), Key("new"), [], Issuers()
    status, published = 200, old

    def answer(path, headers, body):
        fetches.append(path)
        return status, {"keys": [published.jwk()]}

    async def verify(key):
        return await issuers.verify(
            key.sign(claims(url)), [Issuer(url=url, jwks=url, audience=AUDIENCE, groups=GROUPS)]
        )

    with listening(answer) as url:
        assert (await verify(old)).expires > time.time()
        for _ in range(5):
            with pytest.raises(Unauthorized, match="does not publish"):
                await verify(new)
        assert len(fetches) == 1

        published = new
        mock_clock.jump(31)
        await verify(new)
        with pytest.raises(Unauthorized, match="does not publish"):
            await verify(old)

        status = 500
        mock_clock.jump(3000)
        await verify(new)
        mock_clock.jump(700)
        with pytest.raises(Unavailable, match="cannot be had"):
            await verify(new)
        assert len(fetches) == 4


def test_an_issuer_on_another_machine_must_use_https():
    with pytest.raises(LoadError, match="give an https URL"):
        Issuer(url="http://sso.example", audience=AUDIENCE, groups=GROUPS)

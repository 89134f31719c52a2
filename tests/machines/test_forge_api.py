"""What a forge's failures mean, where no forge is needed to show it."""

import httpx
import pytest

from jr2_trio.forges.api import Api, ApiMemory, ForgeError
from tests.forge.front import open_front


async def test_a_certificate_that_is_not_trusted_is_no_outage(tmp_path):
    with open_front(None, tmp_path / "ca.pem") as front:
        async with httpx.AsyncClient(trust_env=False) as http:
            with pytest.raises(ForgeError, match="is not trusted"):
                await Api(http, front.url, "token", "TOKEN", "limit", ApiMemory()).send("POST", "/pulls", {})

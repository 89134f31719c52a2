"""The Custodian's listeners, started together."""

from contextlib import closing

import trio

from jr2_harness.protocol.custodian_settings import CustodianSettings, CustodianValues
from jr2_harness.serving import Address
from jr2_harness.serving.server import serve_exchanges

from .control import ControlRelay
from .dialer import Dialer
from .egress import Egress
from .health import answer_health


async def run_custodian(
    settings: CustodianSettings, *, task_status: trio.TaskStatus[Address] = trio.TASK_STATUS_IGNORED
) -> None:
    """Serve until cancelled. Once the control listener answers, so does the egress listener."""
    values = CustodianValues.model_validate_json(await trio.Path(settings.values).read_bytes())
    token = (await trio.Path(settings.token_file).read_text()).strip()
    dialer = Dialer(settings.roots, values)
    with closing(ControlRelay(settings, values, token, dialer)) as control:
        async with trio.open_nursery() as nursery:
            if settings.proxy:
                await nursery.start(serve_exchanges, settings.proxy, Egress(settings, values, control, dialer).exchange)
            address = await nursery.start(serve_exchanges, settings.control, control.exchange)
            if settings.health:
                await nursery.start(serve_exchanges, settings.health, answer_health)
            task_status.started(address)

"""Starts a release each Tuesday, and takes CI's reports at /webhooks/ci.

`.env` holds CI_TOKEN, and CI_WEBHOOK_SECRET, with which CI signs its Standard Webhooks. `on_build` sends only `built`
and `broken`, so CI cannot approve.
"""

from jr2_trio import Config, Delivery, Schedule, Secret, Webhook


def on_build(delivery: Delivery) -> None:
    if delivery.event == "build.finished":
        data = delivery.payload["data"]
        event = {"type": "built", "artifact": data["artifact"]} if data["ok"] else {"type": "broken"}
        delivery.send(event, meta={"building": data["version"]})


weekly = Schedule(
    name="weekly",
    cron="0 9 * * TUE",
    timezone="Europe/London",
    workflow="release",
    input=lambda when: {"version": f"{when:%Y.%m.%d}"},
)

config = Config(
    name="releases",
    secrets=[Secret(name="CI_TOKEN")],
    schedules=[weekly],
    webhooks=[Webhook(name="ci", scheme="standard", secret="CI_WEBHOOK_SECRET", handle=on_build)],
)

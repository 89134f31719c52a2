"""Settings for every test."""

import gc
import signal

from hypothesis import HealthCheck, settings

from jr2_harness.protocol import collector

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

gc.set_threshold(*collector.THRESHOLDS)

# A shell starts background jobs with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

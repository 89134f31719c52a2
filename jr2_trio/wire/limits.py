"""Every stated limit. Each is well above what real use brings, and a refusal names the one that was passed."""

KIB = 1024
MIB = 1024 * KIB

# Requests.
JSON_BODY_BYTES = 4 * MIB  # a run's input, an event, a pick
SMALL_BODY_BYTES = 64 * KIB  # cancel, resume, fetch
JSON_DEPTH = 64
BODY_SECONDS = 60  # to send a JSON body
KEY_LENGTH = 256  # an idempotency key
RUNS_PER_PAGE = 1000
PREFIX_LENGTH = 4  # the shortest abbreviation of a run id
PREFIX_MATCHES = 10

# One run.
CONTEXT_BYTES = 16 * MIB  # one Machine's context, as JSON
CHILDREN = 10_000  # live child Machines
QUEUED_EVENTS = 10_000  # requests that wait for their step

# Feeds.
OPEN_FEEDS = 10_000
FEED_PING_SECONDS = 15
FEED_LAG_FRAMES = 64  # a reader with this many unread from before the previous ping is dropped

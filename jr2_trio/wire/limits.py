"""Every stated limit. Each is well above what real use brings; a refusal names the one that was passed."""

KIB = 1024
MIB = 1024 * KIB

# Requests.
JSON_BODY_BYTES = 4 * MIB  # a run's input, an event, a pick
SMALL_BODY_BYTES = 64 * KIB  # cancel, resume, fetch
JSON_DEPTH = 64
BODY_SECONDS = 60  # between two pieces of a body
KEY_LENGTH = 256  # an idempotency key
RUNS_PER_PAGE = 1000
PREFIX_LENGTH = 4  # the shortest abbreviation of a run id
PREFIX_MATCHES = 10

# One run.
CONTEXT_BYTES = 16 * MIB  # one Machine's context, as JSON
VALUE_BYTES = 16 * MIB  # an output, an event, an input or a result that the user's code makes, as JSON
VALUE_DEPTH = 128  # of a context or such a value. The JSON reader stops at 200, and what is saved wraps the value
CHILDREN = 10_000  # live child Machines
QUEUED_EVENTS = 10_000  # requests that wait for their step

# Starting runs.
QUEUED_RUNS = 10_000  # of one Workflow
MISSED_FIRINGS = 100  # the most that a schedule makes up for
WEBHOOK_SECONDS = 5  # for a webhook's function
WEBHOOK_ACTS = 100  # starts and sends for one delivery
KEPT_EVENT_HOURS = 24  # for how long a send that no Gate took waits for one
KEPT_EVENTS = 10_000  # past this, or either of the next two, the oldest expires
KEPT_EVENTS_ALIKE = 100  # with the same meta
KEPT_EVENT_BYTES = 64 * MIB  # all together
WEBHOOK_MEMORY_DAYS = 30  # for how long a redelivery is known

# Callers, labels and notices.
LABELS = 32  # on one run
LABEL_LENGTH = 256  # characters of a label's value
ANSWERS = 100  # the latest answers to a run's Gates, which its status lists; the audit has them all
AUDIT_PER_PAGE = 1000
LINK_SECONDS = 120  # for how long a link from `jr2 console` can be used
UNUSED_LINKS = 100  # of one token
SESSION_SECONDS = 12 * 3600  # for how long such a link unlocks the Console
NOTICE_SECONDS = 3 * 86400  # for how long a notice is tried
NOTICE_META_BYTES = 16 * KIB  # a Gate's larger `meta` is left out of its notice

# Steering.
STEERING_BYTES = 16 * KIB  # one message, as UTF-8
STEERING_HELD = 100  # messages that wait for one Agent
STEERING_KEPT = 100  # a run's latest messages, besides those that wait

# Feeds.
OPEN_FEEDS = 10_000
FEED_PING_SECONDS = 15
STALLED_READER_SECONDS = 10  # a connection that takes no data for this long is closed
FEED_LAG_FRAMES = 64  # a reader with this many unread from before the previous ping is dropped
UNPACED_MACHINES = 50  # a run with more shows only its latest status, at intervals

# Assemblies.
ASSEMBLY_BYTES = 64 * MIB  # the files' contents together
ASSEMBLY_ENTRIES = 10_000
ASSEMBLY_PATH_BYTES = 4096
ARCHIVE_BYTES = 96 * MIB  # those files with their tar headers
IMPORT_SECONDS = 120  # to import a published Assembly

# Charts.
CHART_BYTES = 1 * MIB  # the highest `size` ceiling
CHART_STATES = 200
CHART_LEVELS = 8
CHART_TRANSITIONS = 1000  # one with several targets counts once for each
CHART_PATH_SEGMENTS = 16  # in a reference, or an action's path
CHART_EVENTS = 64
CHART_INVOKES = 400
CHART_PARTIES = 100  # Gates and Turns
STATE_PARTIES = 4  # on one state of a Chart
CHART_VALUES = 10_000  # JSON values in one Chart
CHART_DATA_BYTES = 4 * MIB  # a running Chart's context, or its output
CHART_STEP_BYTES = 16 * MIB  # a Chart's work in one step, counted as bytes copied

# A diff. Every file is named and counted, whatever its size.
FILE_PATCH_BYTES = 256 * KIB
PATCH_BYTES = 4 * MIB  # all files together
ONE_PATCH_BYTES = 16 * MIB  # a file that is asked for alone

# What is kept of one run.
CHECKPOINT_BYTES = 512 * MIB  # its git objects, compressed; and one Worktree's uncommitted files, before that
JOURNAL_BYTES = 16 * MIB  # its latest steps and frames
JOURNAL_VALUE_BYTES = 64 * KIB  # a larger payload or context is left out of a journalled step
RECEIPTS = 256  # the latest idempotency keys of its Gate sends, picks and tool calls
DISPATCHES = 256  # the latest runs that it started, which its status lists
FAULT_LENGTH = 8192
ATTACHMENT_BYTES = 10 * MIB  # the files of one prompt, or of one result of a tool, together
KEPT_RESULT_LENGTH = 20_000  # characters of a tool's result that are kept with the run
REFUSED_HOSTS = 32  # the latest that a run's status lists
TOOL_RESULT_LENGTH = 64 * KIB  # characters that a model reads of one of your tools

"""The runtime: how an Orchestrator hosts its runs.

Theory of operation
-------------------

A run is a value, `RunState`, and one task that owns it. Whatever happens to a run is a message in that task's
mailbox. The task goes round one loop:

    advance    `core.advance(state, messages, now)` works out a `Commit`. It is pure.
    save       The commit's rows go to the store in one transaction.
    apply      The run adopts the new state, and its tree of tasks stops and starts what the commit says.
    reply      Callers get their answers, and feeds get their frames.

Nothing is seen, started or stopped before it is on disk. If the save fails, the commit is dropped: its requests are
refused, and its reports and timers are taken again later. So a crash at any point leaves the last saved state, and
restoring is only opening that state's tree.

The loop never waits for an actor, and an actor never changes the state: it posts a message like anybody else. Tasks
therefore lag the state, and the state decides every race. A message about something that has ended moves nothing.

A run's life
------------

    Its row says          It has a task     It moves on by
    --------------------  ----------------  -----------------------------------------------------------------
    active, queued        no                `Admit`, when a run limit has room; `Cancel`
    active, in a backlog  no                any request, or its turn in the restore that goes on after a boot
    active, live          yes               events, outcomes and timers, until one ends it; `Cancel`; `Resume`
    active, stalled       no                a publish that brings its code back; `Cancel`
    error                 while it stops    `Resume`, which first takes the events that were kept
    drifted               while it stops    `Resume`; `Cancel`
    done, failed,         while it stops    the sweep, after the retention
      cancelled

A run *stops* in two stages. First its cancelled tasks are joined, and then `wait()` returns. Then its duties end its
remote work, across restarts if need be, and then it gives up its place under a limit. A request to a run that has no
task gets it one for as long as the request takes.

The modules
-----------

Each imports only from rows below its own. Code outside this package uses `lifetime`, `orchestrator` and `workflows`.

    lifetime                        opening and closing
    orchestrator, reading, agents   the facade
    keyring, outbox                 Callers' tokens; notices that wait to be sent
    event_router                    sends by `meta`, with `gate_index` and `kept_events`
    housekeeping                    the sweep
    forks; start_checks             starting a run from a checkpoint of another; checking a new run's input
    checkpoints                     capturing Worktrees; diffs and exports
    runs, queue, restoring          which runs are hosted; places under limits; fitting a stored run to code
    run                             the mailbox and the loop
    tree, host; feeds, telemetry    the tasks, and what an actor may ask; those who watch commits
    views                           a state as the API shows it
    core                            messages, state and `advance`
"""

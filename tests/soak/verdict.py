"""Holding what the runs say against what the world saw."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Evidence:
    kills: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)
    """How often the far side saw each label."""
    acknowledged: dict = field(default_factory=dict)
    """For each run that was acknowledged, the notes that were."""
    runs: list = field(default_factory=list)
    """The last status of every run in the store."""
    tasks: dict = field(default_factory=dict)
    """Each `task` run, by name."""
    leftovers: list = field(default_factory=list)
    seconds: float = 0

    def outcomes(self):
        done = (run.output for run in self.runs if run.status == "done" and run.workflow not in ("leaf", "task"))
        return {label: outcome for output in done for label, outcome in output["outcomes"].items()}

    def turns(self):
        """How many ended by a pick, and how many by each fault."""
        done = (run.output for run in self.runs if run.status == "done" and run.workflow == "advice")
        return sum((Counter(output["turns"]) for output in done), Counter())

    def faults(self):
        """A line for each broken guarantee, by guarantee."""
        outcomes, by_id = self.outcomes(), {run.run_id: run for run in self.runs}
        tasks = {task.run_id: task for task in self.tasks.values()}
        noted = (by_id[id] for id in self.acknowledged.keys() & by_id.keys() - tasks.keys())
        notes = {run.run_id: run.output["notes"] for run in noted if run.status == "done"}
        return {
            "repeated Effects": [f"{label}: {count} times" for label, count in self.seen.items() if count > 1],
            "false outcomes": [
                f"{label}: {outcome}, but seen {self.seen[label]} times"
                for label, outcome in outcomes.items()
                if (outcome == "ok" and not self.seen[label])
                or (outcome.startswith(("unreachable", "refused", "defect")) and self.seen[label])
            ],
            "lost or doubled starts": [
                *(f"{id} is gone" for id in self.acknowledged if id not in by_id),
                *(
                    f"{id} is extra"
                    for id, run in by_id.items()
                    if run.workflow != "leaf" and id not in self.acknowledged
                ),
            ],
            "lost or doubled events": [
                f"{id}: has {has}, of {self.acknowledged[id]}"
                for id, has in notes.items()
                if has != self.acknowledged[id]
            ],
            "Turns that faulted, but for a kill of their Harness": [
                end for end in self.turns() if not end.startswith(("picked", "Turn lost (Harness restarted"))
            ],
            "pushed commits that their approver had not seen": [
                f"{task.name}: {commit}" for task in tasks.values() for commit in task.pushed - task.approved
            ],
            "approved commits that were not pushed": [
                f"{task.name}: {task.last_approved}"
                for id, task in tasks.items()
                if id in by_id and by_id[id].status == "done" and not task.last_approved <= task.pushed
            ],
            "files that are neither in the remote nor in an export": [
                f"{task.name}: {name}" for task in tasks.values() for name in task.written - task.recovered
            ],
            "stuck or broken runs": [
                f"{run.run_id} ({run.workflow}): {run.status} in {run.value}: {run.fault or run.output}"
                for run in self.runs
                if run.status != ("cancelled" if run.run_id in tasks and tasks[run.run_id].is_cancelled else "done")
            ],
            "leftover processes": [" ".join(process.argv)[:200] for process in self.leftovers],
        }

    def report(self):
        outcomes = Counter(f"{label.partition('/')[0]} {outcome}" for label, outcome in self.outcomes().items())
        tasks = self.tasks.values()
        lines = [
            f"{self.kills.total()} kills in {self.seconds:.0f} s: {dict(self.kills)}",
            f"{len(self.runs)} runs; {sum(map(len, self.acknowledged.values()))} acknowledged events",
            f"{outcomes.total()} Effects: {dict(sorted(outcomes.items()))}",
            f"{self.turns().total()} Turns: {dict(self.turns())}",
            f"{len(tasks)} tasks: {sum(bool(task.pushed) for task in tasks)} pushed, "
            f"{sum(task.is_cancelled for task in tasks)} cancelled; "
            f"{sum(task.refusals for task in tasks)} stale answers refused; "
            f"{sum(len(task.written) for task in tasks)} files written",
        ]
        for guarantee, faults in self.faults().items():
            lines += [f"{guarantee}: {len(faults)}", *(f"    {fault}" for fault in faults[:10])]
        return "\n".join(lines)

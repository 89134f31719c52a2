// Runs generated cases under xstate: `node oracle.mjs <folder that has node_modules>`, one case a line.
// Where jr2 differs on purpose (docs/differences.md), this adapts xstate, and says so.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { and, assign, createActor, createMachine, enqueueActions, stateIn } = createRequire(`${process.argv[2]}/`)("xstate");
const FUEL = 25;
const MOST_ACTIONS = 150;
console.warn = () => {};

function build(spec, log) {
  const spawned = spec.spawns && build(spec.spawns.machine, log);

  const action = ([kind, what, id, delay]) =>
    enqueueActions(({ context, enqueue, self }) => {
      const live = context.live;
      const send = (to) => live.includes(to) && enqueue.sendTo(to, { type: what });
      if (kind === "log") {
        enqueue(() => log.push(what));
        return enqueue.assign({ count: context.count + 1 });
      }
      if (context.fuel <= 0) return;
      enqueue.assign({ fuel: context.fuel - 1 });
      if (kind === "raise") enqueue.raise({ type: what });
      if (kind === "cancel") enqueue.cancel(what);
      if (kind === "delay") enqueue.cancel(id), enqueue.raise({ type: what }, { id, delay });
      if (kind === "parent") enqueue.sendParent({ type: what });
      if (kind === "send") send(id);
      if (kind === "tell") send(`w.${context.spawned}`);
      if (kind === "spawn") {
        const child = `w.${context.spawned + 1}`;
        enqueue.spawnChild(spawned, { id: child });
        enqueue.assign({ spawned: context.spawned + 1, live: [...live, child] });
      }
      if (kind === "stop") {
        const child = `w.${context.spawned}`;
        enqueue.stopChild(child);
        enqueue.assign({ live: live.filter((other) => other !== child) });
      }
    });
  const note = (change) => enqueueActions(({ context, enqueue }) => enqueue.assign({ live: change(context.live) }));

  const transitions = (list, ...extra) =>
    list.map(({ targets, reenter, guard, burns, actions }) => ({
      target: targets.length ? targets.map((id) => `#${id}`) : undefined,
      reenter,
      guard: and([
        ...extra,
        ({ context }) => context.count < MOST_ACTIONS && (!burns || context.fuel > 0),
        guard?.in ? stateIn(`#${guard.in}`) : ({ context }) => !guard || context.count % guard.modulus === guard.rest,
      ]),
      actions: [...(burns ? [["burn"]] : []), ...actions].map(action),
    }));
  // In jr2 a wildcard matches only events, and never a timer or a result.
  const isEvent = ({ event }) => !event.type.startsWith("xstate.");
  // In jr2 the end of a child that has been stopped meanwhile moves nothing.
  const isLive = ({ context, event }) => context.live.includes(event.actorId);
  const isCurrent = ({ context, event }) => event.output === context.entries[event.actorId];
  const countEntry = (id) => assign({ entries: ({ context: { entries } }) => ({ ...entries, [id]: (entries[id] ?? 0) + 1 }) });

  function state(s) {
    if (s.type === "history") {
      return { id: s.id, type: "history", history: s.deep ? "deep" : "shallow", target: s.default ?? undefined };
    }
    const child = s.invoke?.id;
    return {
      id: s.id,
      type: s.type,
      initial: s.initial,
      states: Object.fromEntries(s.states.map((below) => [below.id, state(below)])),
      entry: [...(child ? [countEntry(child), note((live) => [...live, child])] : []), ...s.entry.map(action)],
      exit: [...s.exit.map(action), ...(child ? [note((live) => live.filter((other) => other !== child))] : [])],
      on: Object.fromEntries(Object.entries(s.on ?? {}).map(([name, list]) => [name, transitions(list, isEvent)])),
      always: s.always?.length ? transitions(s.always) : undefined,
      after: Object.fromEntries((s.after ?? []).map(([delay, list]) => [delay, transitions(list)])),
      onDone: s.done?.length ? transitions(s.done) : undefined,
      invoke: child && {
        id: child,
        src: build(s.invoke.machine, log),
        input: ({ context }) => context.entries[child],
        onDone: transitions(s.invoke.done, isCurrent),
      },
    };
  }

  const root = state(spec.root);
  if (spawned) root.on["xstate.done.actor.w.*"] = transitions(spec.spawns.done, isLive);
  const machine = createMachine({
    ...root,
    context: ({ input }) => ({ count: 0, fuel: FUEL, spawned: 0, live: [], entries: {}, entry: input }),
    output: ({ context }) => context.entry,
  });
  // A new xstate actor starts last those children that end in their own first step; jr2 keeps document order.
  machine.start = ({ children }) => Object.values(children).forEach((child) => child.start());
  return machine;
}

class Clock {
  now = 0;
  made = 0;
  timers = new Map();
  setTimeout(fire, delay) {
    this.timers.set(++this.made, { fire, at: this.now + delay });
    return this.made;
  }
  clearTimeout(id) {
    this.timers.delete(id);
  }
  advance(by) {
    const until = this.now + by;
    for (;;) {
      const [id, timer] = [...this.timers].sort((a, b) => a[1].at - b[1].at || a[0] - b[0])[0] ?? [];
      if (!timer || timer.at > until) break;
      this.timers.delete(id);
      this.now = timer.at;
      timer.fire();
    }
    this.now = until;
  }
}

function place(actor) {
  const { status, value, children } = actor.getSnapshot();
  const live = Object.entries(children).filter(([, child]) => status === "active" && child?.getSnapshot().status === "active");
  return { status, value, children: Object.fromEntries(live.map(([id, child]) => [id, place(child)])) };
}

// xstate asks regions for eventless transitions in the order they last moved; jr2, in document order.
function inspect({ type, snapshot }) {
  if (type === "@xstate.microstep") snapshot._nodes.sort((a, b) => a.order - b.order);
}

for await (const line of createInterface({ input: process.stdin })) {
  const { machine, script } = JSON.parse(line);
  const log = [];
  const clock = new Clock();
  const actor = createActor(build(machine, log), { clock, inspect });
  actor.subscribe({ error: (error) => log.push(`error: ${error}`) });
  // xstate puts off the actions of a Machine's first step, so only each Machine's own order is compared.
  const owner = (line) => line.split("/")[0];
  const byMachine = (a, b) => (owner(a) > owner(b)) - (owner(a) < owner(b));
  const seen = () => ({ ...place(actor), log: log.splice(0).sort(byMachine) });
  actor.start();
  const trace = [seen()];
  for (const move of script) {
    typeof move === "number" ? clock.advance(move) : actor.send({ type: move });
    trace.push(seen());
  }
  console.log(JSON.stringify(trace));
}

// Who the reader is: logging in by a token, a link that works once or an Issuer, and what their scopes allow.

import { get, post, query, randomText, Refusal, tokenEvents } from "./api.js";
import { h } from "./dom.js";
import { reading, sleep } from "./reading.js";
import { changed, forgetAll, state } from "./state.js";
import { dialog, openDialog, problemView } from "./widgets.js";
import { callerName } from "./words.js";

const [TOKEN, LOGIN] = ["jr2-token", "jr2-login"];

export const isLoggedIn = () => state.session.status === "live";

/** Whether the reader has this scope for that Workflow or, with none named, for any. */
export function may(scope, workflow) {
  const names = state.session.me?.may[scope] ?? [];
  if (names === "all") return true;
  return workflow ? names.includes(workflow) || names.includes(workflow.split("/")[0]) : names.length > 0;
}

export const consoleConfig = () => reading("/console/config").value;

function become(session) {
  state.session = { token: "", ...session };
  if (session.token) sessionStorage.setItem(TOKEN, session.token);
  else sessionStorage.removeItem(TOKEN);
  forgetAll();
  changed();
}

async function useToken(token) {
  const unknown = new Refusal(401, {
    error: "The Orchestrator does not know that token. It may have expired or been revoked.",
  });
  if (!/^[ -~]+$/.test(token)) throw unknown;
  const me = await get("/whoami", { token }).catch((refusal) =>
    Promise.reject(refusal.message === "unauthorized" ? unknown : refusal),
  );
  become({ status: "live", token, me });
}

/** Call this before the address is read: it takes a log-in's one-time code out of it. */
export async function resumeSession() {
  tokenEvents.addEventListener("refused", () => {
    become({ status: "none", problem: "Your token has expired or been revoked. Log in again." });
  });
  const [kept, arriving] = [sessionStorage.getItem(TOKEN), tokenFromLink() ?? tokenFromIssuer()];
  let problem;
  const token = (await arriving?.catch((refusal) => void (problem = refusal.message))) ?? kept;
  while (token) {
    try {
      return await useToken(token);
    } catch (refusal) {
      problem = refusal.message;
      if (!refusal.mayPass) break;
      await sleep(2000);
    }
  }
  become({ status: "none", problem });
}

function tokenFromLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("link");
  if (!code) return null;
  history.replaceState(null, "", location.pathname + location.search);
  return post("/console/sessions", { code }).then(({ token }) => token);
}

function tokenFromIssuer() {
  const [given, begun] = [new URLSearchParams(location.search), JSON.parse(sessionStorage.getItem(LOGIN))];
  if (!given.has("state")) return null;
  sessionStorage.removeItem(LOGIN);
  history.replaceState(null, "", begun?.from ?? "/");
  const refuse = (error) => Promise.reject(new Refusal(401, { error }));
  if (begun?.state !== given.get("state")) return refuse("That log-in was not begun in this tab. Log in again.");
  if (!given.has("code")) return refuse(`${begun.name} refused the log-in: ${given.get("error")}.`);
  const login = {
    name: begun.name,
    code: given.get("code"),
    verifier: begun.verifier,
    redirectUri: `${location.origin}/`,
  };
  return post("/console/login", login).then(({ token }) => token);
}

/** The code flow, with PKCE. */
async function goToIssuer({ name, clientId, scope, authorizationEndpoint }) {
  const begun = { name, state: randomText(), verifier: randomText(), from: location.href };
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(begun.verifier)));
  const challenge = btoa(String.fromCharCode(...digest))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
  sessionStorage.setItem(LOGIN, JSON.stringify(begun));
  const fields = query({
    response_type: "code",
    client_id: clientId,
    scope,
    redirect_uri: `${location.origin}/`,
    state: begun.state,
    code_challenge: challenge,
    code_challenge_method: "S256",
  });
  location.assign(authorizationEndpoint + (authorizationEndpoint.includes("?") ? `&${fields.slice(1)}` : fields));
}

export function loginView() {
  const onsubmit = (submit) => {
    submit.preventDefault();
    useToken(submit.target.elements.token.value.trim()).catch((refusal) => {
      state.session.problem = refusal.message;
      changed();
    });
  };
  const issuerView = (issuer) => {
    if (!issuer.authorizationEndpoint) return h("p.hint", `${issuer.name} cannot be reached now.`);
    if (!crypto.subtle) return h("p.hint", `Logging in with ${issuer.name} needs this page to be served by https.`);
    return h("button.primary", { onclick: () => goToIssuer(issuer) }, `Log in with ${issuer.name}`);
  };
  return h(
    "div.login",
    consoleConfig()?.login.map(issuerView),
    h(
      "form",
      { onsubmit },
      h("label.field", "Token", h("input", { name: "token", type: "password", autocomplete: "off", autofocus: true })),
      h(
        "p.hint",
        h("code", "jr2 console"),
        " opens this page logged in. ",
        h("code", "jr2 caller token NAME"),
        " makes a token for somebody else.",
      ),
      h("div.buttons", h("button", "Use this token")),
    ),
    problemView(state.session.problem),
  );
}

export function sessionView() {
  const { status, me } = state.session;
  if (status === "checking") return h("div.session");
  if (!me)
    return h("div.session", h("button", { onclick: () => openDialog(() => dialog("Log in", loginView())) }, "Log in"));
  const logOut = () => become({ status: "none" });
  return h(
    "div.session",
    h("span.me", { title: `${me.via}/${me.name}` }, callerName(me)),
    h("button", { onclick: logOut }, "Log out"),
  );
}

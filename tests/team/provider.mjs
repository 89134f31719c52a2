// An OpenID Connect provider with a public client and a confidential one, whose log-in page takes any listed name.
// It reads one line of JSON, {key, redirect, secret, people}, and prints its URL.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const { default: Provider } = await import(process.argv[2]);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;
console.log(url);

const input = createInterface({ input: process.stdin }).on("close", () => process.exit());
const { key, redirect, secret, people } = JSON.parse((await once(input, "line"))[0]);

const provider = new Provider(url, {
  clients: [
    { client_id: "jr2-console", token_endpoint_auth_method: "none", redirect_uris: [redirect] },
    { client_id: "confidential", client_secret: secret, redirect_uris: [redirect] },
    { client_id: "another-program", token_endpoint_auth_method: "none", redirect_uris: [redirect] },
  ],
  jwks: { keys: [key] },
  cookies: { keys: [secret] },
  claims: { openid: ["sub"], email: ["email"], groups: ["groups"] },
  conformIdTokenClaims: false,
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, groups: people[sub] }) }),
  renderError: (context, problem) => void (context.body = problem),
});

const serve = provider.callback();
server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return serve(request, response);
  const accountId = new URL(request.url, url).searchParams.get("name");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form><input name="name" aria-label="Name"><button>Sign in</button></form>');
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
});
console.log("ready");

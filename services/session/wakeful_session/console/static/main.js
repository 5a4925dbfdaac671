import { ApiError, get, PROOF, WORKSPACE } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { me } from "./lib/me.js";
import { startRouting } from "./lib/router.js";
import { agentPage, agentsPage } from "./pages/agents.js";
import { deploymentPage, deploymentsPage } from "./pages/deployments.js";
import { environmentPage, environmentsPage } from "./pages/environments.js";
import { fleetPage } from "./pages/fleet.js";
import { keysPage } from "./pages/keys.js";
import { memoryStorePage, memoryStoresPage } from "./pages/memory.js";
import { vaultPage, vaultsPage } from "./pages/vaults.js";
import { webhookPage, webhooksPage } from "./pages/webhooks.js";
import { sessionPage } from "./session/page.js";
import { openShell } from "./shell.js";
import { listenForShortcuts } from "./shortcuts.js";
import { followLink, signInPage } from "./sign-in.js";
import { applyTheme } from "./theme.js";
import { toast } from "./ui/toast.js";

const ROUTES = {
  "": fleetPage,
  sessions: fleetPage,
  "sessions/*": sessionPage,
  agents: agentsPage,
  "agents/*": agentPage,
  environments: environmentsPage,
  "environments/*": environmentPage,
  vaults: vaultsPage,
  "vaults/*": vaultPage,
  memory: memoryStoresPage,
  "memory/*": memoryStorePage,
  deployments: deploymentsPage,
  "deployments/*": deploymentPage,
  webhooks: webhooksPage,
  "webhooks/*": webhookPage,
  keys: keysPage,
};

addEventListener("unhandledrejection", (event) => {
  const { reason } = event;
  if (reason instanceof ApiError || reason.name === "AbortError") event.preventDefault();
  if (reason.name !== "AbortError" && reason.status !== 401) toast(reason.message, "bad");
});
// Another tab has signed in or out, or a link was pasted over this page's address.
addEventListener("storage", ({ key }) => key === PROOF && (sessionStorage.removeItem(WORKSPACE), location.reload()));
addEventListener("hashchange", () => location.hash.startsWith("#link=") && location.reload());

async function start() {
  applyTheme();
  let problem = await followLink();
  try {
    if (localStorage.getItem(PROOF)) Object.assign(me, await get("/v1/me"));
  } catch (error) {
    problem ??= error.message;
    if (error.status === 401) localStorage.removeItem(PROOF);
    sessionStorage.removeItem(WORKSPACE);
  }
  if (!me.role) return fill(document.body, signInPage(problem)).querySelector("input").focus();
  addEventListener("signedout", () => location.reload(), { once: true });
  listenForShortcuts();
  await startRouting(ROUTES, await openShell());
  if (problem) toast(`${problem} You are still signed in as before.`);
}

start();

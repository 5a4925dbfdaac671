import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { mayWrite } from "../lib/me.js";
import { refresh } from "../lib/router.js";
import { ask } from "../ui/forms.js";
import { button, card, copyable, empty, listing, menu, page, pageHead } from "../ui/parts.js";
import { toast } from "../ui/toast.js";
import {
  archivedPill,
  archiveItem,
  deleteItem,
  listPage,
  mayChange,
  nameColumn,
  save,
  timeColumn,
} from "./resource.js";

export const VAULTS = "/v1/vaults";

const KINDS = {
  environment_variable: { label: "Environment variable", secretField: "secret_value" },
  static_bearer: { label: "MCP bearer token", secretField: "token" },
  mcp_oauth: { label: "MCP OAuth token", secretField: "access_token" },
};
const SECRET = {
  name: "secret",
  label: "Secret",
  type: "password",
  required: true,
  hint: "It goes to the vault proxy, and is never shown again.",
};

const nameOf = (credential) => credential.display_name || credential.auth.secret_name || credential.auth.mcp_server_url;

function editVault(vault) {
  const fields = [{ name: "display_name", label: "Name", value: vault?.display_name, required: true }];
  ask({ title: vault ? "Rename vault" : "New vault", fields, submitLabel: vault ? "Save" : "Create vault" }, (values) =>
    save(VAULTS, "vaults", vault, values),
  );
}

function addCredential(path) {
  const [ifVariable, ifMcp] = [
    ["type", "environment_variable"],
    ["type", "static_bearer", "mcp_oauth"],
  ];
  const fields = [
    {
      name: "type",
      label: "Kind",
      type: "select",
      options: Object.entries(KINDS).map(([type, { label }]) => [type, label]),
    },
    { name: "secret_name", label: "Variable", placeholder: "GITHUB_TOKEN", required: true, shownIf: ifVariable },
    {
      name: "hosts",
      label: "Hosts",
      type: "lines",
      rows: 2,
      placeholder: "api.github.com",
      required: true,
      hint: "One on each line. Only these are sent the secret.",
      shownIf: ifVariable,
    },
    {
      name: "mcp_server_url",
      label: "MCP server",
      placeholder: "https://mcp.example.com",
      required: true,
      shownIf: ifMcp,
    },
    SECRET,
  ];
  ask({ title: "Add a credential", fields, submitLabel: "Add credential" }, async ({ hosts, secret, ...auth }) => {
    const networking = hosts && { type: "limited", allowed_hosts: hosts };
    await post(path, { auth: { ...auth, networking, [KINDS[auth.type].secretField]: secret } });
    await refresh();
  });
}

function rotate(path, credential) {
  const { type } = credential.auth;
  ask(
    {
      title: `Replace the secret of ${nameOf(credential)}`,
      text: "Running sessions use the new one within a second.",
      fields: [SECRET],
    },
    async ({ secret }) => {
      await post(path, { auth: { type, [KINDS[type].secretField]: secret } });
      await refresh();
      toast("The secret is replaced.");
    },
  );
}

export const vaultsPage = listPage({
  title: "Vaults",
  noun: "vault",
  symbol: "lock",
  lead: "A vault holds credentials that an agent can use but never read.",
  path: VAULTS,
  create: () => editVault(),
  columns: [nameColumn("vaults"), ["ID", (vault) => h("code", vault.id)], timeColumn("Created", "created_at")],
});

export async function vaultPage({ params: [id], signal }) {
  const path = `${VAULTS}/${id}`;
  const vault = await get(path, {}, signal);
  function actions(credential) {
    const own = `${path}/credentials/${credential.id}`;
    return (
      mayChange(vault) &&
      menu(
        [
          ["Replace the secret", () => rotate(own, credential)],
          deleteItem(own, nameOf(credential), "Its secret is wiped."),
        ],
        `Actions for ${nameOf(credential)}`,
      )
    );
  }
  const columns = [
    ["Name", (credential) => h("b", nameOf(credential)), "main"],
    ["Kind", ({ auth }) => KINDS[auth.type].label],
    ["Sent to", ({ auth }) => auth.mcp_server_url ?? auth.networking.allowed_hosts?.join(", ") ?? "Any host"],
    timeColumn("Updated", "updated_at"),
    ["", actions, "tools"],
  ];
  const nothing = empty(
    "lock",
    "No credentials yet",
    "The sandbox gets a placeholder, and the proxy swaps in the secret on the way out.",
  );
  return page(
    pageHead(
      {
        title: vault.display_name,
        lead: copyable(vault.id),
        back: ["/console/vaults", "Vaults"],
        badges: archivedPill(vault),
      },
      mayChange(vault) &&
        button("Add credential", () => addCredential(`${path}/credentials`), {
          kind: "primary",
          symbol: "plus",
          "data-key": "n",
        }),
      menu([
        mayChange(vault) && ["Rename", () => editVault(vault)],
        mayChange(vault) && archiveItem(path, vault.display_name, "Its secrets are wiped."),
        mayWrite() && deleteItem(path, vault.display_name, "Its secrets are wiped.", "/console/vaults"),
      ]),
    ),
    card("Credentials", await listing(`${path}/credentials`, {}, columns, nothing, signal)),
  );
}

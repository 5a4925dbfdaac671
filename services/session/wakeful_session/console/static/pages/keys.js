import { all, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { me } from "../lib/me.js";
import { refresh } from "../lib/router.js";
import { ask, confirm, showSecret } from "../ui/forms.js";
import { button, pill } from "../ui/parts.js";
import { ENVIRONMENTS } from "./environments.js";
import { choices, listPage, timeColumn } from "./resource.js";

const KEYS = "/v1/wakeful/keys";
const ROLES = {
  member: "Member: all but keys and webhooks",
  read_only: "Read only",
  admin: "Admin: everything in this workspace",
  environment: "Environment: a self-hosted worker",
};

async function createKey() {
  const fields = [
    { name: "name", label: "Name", required: true, placeholder: "Who or what will use it" },
    { name: "role", label: "Role", type: "select", options: Object.entries(ROLES) },
    {
      name: "environment_id",
      label: "Environment",
      type: "select",
      options: choices(await all(ENVIRONMENTS)),
      shownIf: ["role", "environment"],
    },
  ];
  ask({ title: "New key", fields, submitLabel: "Create key" }, async (values) => {
    const { key } = await post(KEYS, values);
    await refresh();
    showSecret(`The key ${values.name}`, key);
  });
}

function revoker(key) {
  const consequence =
    key.id === me.key.id
      ? "You are signed in with it, and will be signed out."
      : "Its requests are refused at once, and its sign-ins end.";
  const revoke = () => confirm("Revoke", key.name, consequence, () => post(`${KEYS}/${key.id}/revoke`).then(refresh));
  return !key.revoked_at && key.role !== "operator" && button("Revoke", revoke, { "aria-label": `Revoke ${key.name}` });
}

export const keysPage = listPage({
  title: "Keys",
  noun: "key",
  symbol: "key",
  lead: "A key opens the API and this console, with its role, in this workspace alone.",
  path: KEYS,
  past: "revoked",
  create: createKey,
  columns: [
    [
      "Name",
      (key) => [h("b", key.name), key.id === me.key.id && pill("You", "accent"), key.revoked_at && pill("Revoked")],
      "main",
    ],
    ["Role", (key) => words(key.role)],
    ["ID", (key) => h("code", key.id)],
    timeColumn("Created", "created_at"),
    ["", revoker, "tools"],
  ],
});

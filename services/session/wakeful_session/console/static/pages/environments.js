import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, when } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { source } from "../ui/code.js";
import { ask } from "../ui/forms.js";
import { button, card, copyable, facts, menu, muted, page, pageHead } from "../ui/parts.js";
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

export const ENVIRONMENTS = "/v1/environments";

const MANAGERS = ["apt", "pip", "npm", "cargo", "gem", "go"];
const ALLOWANCES = { allow_package_managers: "Package registries", allow_mcp_servers: "The agent's MCP servers" };

const packagesOf = ({ config }) =>
  MANAGERS.flatMap((manager) => (config.packages?.[manager] ?? []).map((name) => `${manager} ${name}`));
const allowancesOf = (networking) => Object.keys(ALLOWANCES).filter((name) => networking?.[name]);

function reach({ config: { networking } }) {
  if (!networking) return "Self-hosted";
  if (networking.type === "unrestricted") return "Any public host";
  return (
    [...networking.allowed_hosts, ...allowancesOf(networking).map((name) => ALLOWANCES[name])].join(", ") || "None"
  );
}

function packagesFrom(lines) {
  const packages = Object.fromEntries(MANAGERS.map((manager) => [manager, []]));
  for (const line of lines) {
    const [, manager, name] = /^(\S+)\s+(.+)/.exec(line) ?? [];
    if (!MANAGERS.includes(manager)) throw new Error(`Packages: begin “${line}” with one of ${MANAGERS.join(", ")}.`);
    packages[manager].push(name);
  }
  return packages;
}

function editEnvironment(environment) {
  const { networking, type } = environment?.config ?? {};
  const { setup, image = null, env = {}, resources = {} } = environment?.wakeful ?? {};
  const kinds = [
    ["unrestricted", "Any public host"],
    ["limited", "Only the hosts I list"],
    ...(environment ? [] : [["self_hosted", "My own worker runs the tools"]]),
  ];
  const [ifLimited, ifOurs] = [
    ["network", "limited"],
    ["network", "limited", "unrestricted"],
  ];
  const sandbox = [
    { name: "network", label: "Network", type: "select", options: kinds, value: networking?.type },
    {
      name: "hosts",
      label: "Allowed hosts",
      type: "lines",
      rows: 3,
      value: networking?.allowed_hosts,
      placeholder: "*.example.com",
      hint: "One on each line.",
      shownIf: ifLimited,
    },
    {
      name: "allowances",
      label: "Also allow",
      type: "checks",
      options: Object.entries(ALLOWANCES),
      value: allowancesOf(networking),
      shownIf: ifLimited,
    },
    {
      name: "packages",
      label: "Packages",
      type: "lines",
      rows: 3,
      value: environment && packagesOf(environment),
      placeholder: "pip polars\napt graphviz",
      shownIf: ifOurs,
    },
    {
      name: "setup",
      label: "Setup script",
      type: "code",
      value: setup,
      hint: "Runs once, after the packages. Every sandbox starts from its result.",
      shownIf: ifOurs,
    },
    {
      name: "rest",
      label: "Image, variables and resources, as JSON",
      type: "json",
      rows: 8,
      value: { image, env, resources },
      isFolded: true,
      shownIf: ifOurs,
    },
  ];
  const fields = [
    { name: "name", label: "Name", value: environment?.name, required: true, isHalf: true },
    { name: "description", label: "Description", value: environment?.description, isHalf: true },
    ...(type === "self_hosted" ? [] : sandbox),
  ];
  const title = environment ? `Edit ${environment.name}` : "New environment";
  ask({ title, fields, isWide: true, submitLabel: environment ? "Save" : "Create environment" }, (values) => {
    const body = { name: values.name, description: values.description || null, config: { type: "self_hosted" } };
    if (values.packages) {
      const allowed = Object.fromEntries(
        Object.keys(ALLOWANCES).map((name) => [name, values.allowances?.includes(name)]),
      );
      body.config = {
        type: "cloud",
        networking: { type: values.network, allowed_hosts: values.hosts, ...allowed },
        packages: packagesFrom(values.packages),
      };
      body.wakeful = { image: null, env: null, resources: null, ...values.rest, setup: values.setup || null };
    }
    return save(ENVIRONMENTS, "environments", environment, body);
  });
}

export const environmentsPage = listPage({
  title: "Environments",
  noun: "environment",
  symbol: "box",
  lead: "An environment is the recipe of a sandbox: what is installed, and which hosts it can reach.",
  path: ENVIRONMENTS,
  create: () => editEnvironment(),
  columns: [
    nameColumn("environments"),
    ["Network", reach],
    ["Packages", (each) => (packagesOf(each).length ? plural(packagesOf(each).length, "package") : muted("None"))],
    timeColumn("Updated", "updated_at"),
  ],
});

export async function environmentPage({ params: [id], signal }) {
  const path = `${ENVIRONMENTS}/${id}`;
  const environment = await get(path, {}, signal);
  const { name, description, wakeful = {} } = environment;
  const pairs = (values) =>
    values && Object.entries(values).map(([key, value]) => h("div", h("code", `${key}=${value}`)));
  const about = facts([
    ["Network", reach(environment)],
    ["Packages", packagesOf(environment).join(", ") || "None"],
    ["Image", wakeful.image && h("code", wakeful.image)],
    ["Variables", pairs(wakeful.env)],
    ["Resources", pairs(wakeful.resources)],
    ["Updated", when(environment.updated_at)],
    ["ID", copyable(environment.id)],
  ]);
  return page(
    pageHead(
      {
        title: name,
        lead: description,
        back: ["/console/environments", "Environments"],
        badges: archivedPill(environment),
      },
      mayChange(environment) && button("Edit", () => editEnvironment(environment)),
      menu([
        mayChange(environment) && archiveItem(path, name, "No new session can use it."),
        mayWrite() && deleteItem(path, name, "Its keys are deleted too.", "/console/environments"),
      ]),
    ),
    h(".card", about),
    wakeful.setup && card("Setup script", source(wakeful.setup)),
  );
}

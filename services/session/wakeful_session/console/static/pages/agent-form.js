import { get } from "../lib/api.js";
import { ask } from "../ui/forms.js";
import { save } from "./resource.js";

export const AGENTS = "/v1/agents";
export const TOOLSET = "agent_toolset_20260401";
export const POLICIES = {
  always_allow: "Run without asking",
  always_ask: "Ask me first",
  auto: "Let a model decide when to ask",
};

export const toolset = (policy) => ({ type: TOOLSET, default_config: { permission_policy: { type: policy } } });

export async function modelField(value = "claude-opus-5-6") {
  const suggestions = (await get("/v1/models", { limit: 100 })).data.map((model) => model.id);
  return { name: "model", label: "Model", value, suggestions, required: true, isHalf: true };
}

/** The tools, with the built-in ones under this policy. A tool that had a policy of its own keeps it. */
function withPolicy(tools, policy) {
  const old = tools.find((tool) => tool.type === TOOLSET);
  if (!policy) return tools.filter((tool) => tool !== old);
  if (!old) return [toolset(policy), ...tools];
  const followed = old.default_config?.permission_policy?.type;
  const moved = (config) =>
    config.permission_policy?.type === followed ? { ...config, permission_policy: { type: policy } } : config;
  const changed = {
    ...old,
    default_config: { ...old.default_config, permission_policy: { type: policy } },
    configs: old.configs?.map(moved),
  };
  return tools.map((tool) => (tool === old ? changed : tool));
}

export async function editAgent(agent) {
  const { tools = [toolset("always_allow")], mcp_servers = [], skills = [], multiagent = null } = agent ?? {};
  const { harness = "default", ...wakeful } = agent?.wakeful ?? {};
  const { id: modelId, ...model } = agent?.model ?? {};
  const policy = tools.find((tool) => tool.type === TOOLSET)?.default_config.permission_policy.type ?? "";
  const harnesses = {
    [harness]: harness,
    default: "Default",
    "long-running": "Long-running: plans features, and checks each",
  };
  const fields = [
    { name: "name", label: "Name", value: agent?.name, required: true, isHalf: true },
    await modelField(modelId),
    { name: "description", label: "Description", value: agent?.description },
    { name: "system", label: "System prompt", type: "area", rows: 8, value: agent?.system },
    {
      name: "policy",
      label: "Built-in tools",
      type: "select",
      options: [...Object.entries(POLICIES), ["", "None"]],
      value: policy,
      isHalf: true,
    },
    {
      name: "harness",
      label: "Harness",
      type: "select",
      options: Object.entries(harnesses),
      value: harness,
      isHalf: true,
    },
    {
      name: "rest",
      label: "Model options, tools, MCP servers, skills and roster, as JSON",
      type: "json",
      rows: 14,
      value: { model, tools, mcp_servers, skills, multiagent, wakeful },
      isFolded: true,
    },
  ];
  const title = agent ? `Edit ${agent.name}` : "New agent";
  ask(
    { title, fields, isWide: true, submitLabel: agent ? "Save as a new version" : "Create agent" },
    ({ rest, ...values }) => {
      const options = { ...rest.wakeful, ...(values.harness !== "default" && { harness: values.harness }) };
      return save(AGENTS, "agents", agent, {
        ...rest,
        name: values.name,
        description: values.description,
        system: values.system,
        model: { ...rest.model, id: values.model },
        tools: values.policy === policy ? rest.tools : withPolicy(rest.tools ?? [], values.policy),
        wakeful: Object.keys(options).length || agent?.wakeful ? options : undefined,
        version: agent?.version,
      });
    },
  );
}

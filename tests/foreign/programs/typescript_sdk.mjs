// A turn, uploads, pages and errors, through the TypeScript SDK.
import Anthropic, { toFile } from "@anthropic-ai/sdk";

const { beta } = new Anthropic({ baseURL: new URL(process.env.ANTHROPIC_BASE_URL).origin, maxRetries: 0 });

const lookup = { type: "custom", name: "lookup", description: "Looks up a word.", input_schema: { type: "object" } };
const text = (words) => [{ type: "text", text: words }];

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

async function* converse(id) {
  const stream = await beta.sessions.events.stream(id, { event_deltas: ["agent.message"] });
  await beta.sessions.events.send(id, { events: [{ type: "user.message", content: text("Go") }] });
  let call;
  for await (const event of stream) {
    yield event;
    if (event.type === "agent.custom_tool_use") call = event;
    if (event.type !== "session.status_idle") continue;
    if (event.stop_reason.type !== "requires_action") return;
    const content = text(`the meaning of ${call.input.word}`);
    await beta.sessions.events.send(id, {
      events: [{ type: "user.custom_tool_result", custom_tool_use_id: call.id, content }],
    });
  }
}

async function refusal(request) {
  const error = await request.then(() => null, (thrown) => thrown);
  return [error.constructor.name, error.status, error.error.error.type, error.requestID === error.error.request_id];
}

const skill = await beta.skills.create({
  files: [await toFile(Buffer.from("---\nname: greet\ndescription: Greets.\n---\n"), "greet/SKILL.md")],
});
const agent = await beta.agents.create({
  name: "Node",
  model: "scripted",
  tools: [{ type: "agent_toolset_20260401" }, lookup],
  skills: [{ type: "custom", skill_id: skill.id }],
});
const environment = await beta.environments.create({
  name: "Node",
  config: { type: "cloud", networking: { type: "limited" } },
});
const upload = await beta.files.upload({ file: await toFile(Buffer.from("café"), "é.txt", { type: "text/plain" }) });
const start = (fields) => beta.sessions.create({ agent: agent.id, environment_id: environment.id, ...fields });
const session = await start({ title: "0", resources: [{ type: "file", file_id: upload.id, mount_path: "in.txt" }] });

const frames = await all(converse(session.id));
const streamed = frames.filter((frame) => !frame.type.startsWith("event_"));
const outputs = {};
for await (const file of beta.files.list({ scope_id: session.id })) {
  if (file.filename !== upload.filename) outputs[file.filename] = await (await beta.files.download(file.id)).text();
}

for (const title of "1234") await start({ title });
const pages = await all((await beta.sessions.list({ agent_id: agent.id, limit: 2 })).iterPages());
const filters = { types: ["user.message", "agent.tool_use"], "created_at[gte]": session.created_at, order: "desc" };

const seen = {
  upload: [upload.filename, upload.mime_type, upload.size_bytes],
  streamed: streamed.map((event) => event.type),
  listed: (await all(beta.sessions.events.list(session.id, { limit: 5 }))).map((event) => event.type),
  filtered: (await all(beta.sessions.events.list(session.id, filters))).map((event) => event.type),
  said: streamed.filter((event) => event.type === "agent.message").map((event) => event.content[0].text),
  previewed: frames.flatMap((frame) => (frame.type === "event_delta" ? frame.delta.content.text : [])).join(""),
  outputs,
  pages: pages.map((page) => page.data.map((each) => each.title)),
  errors: [
    await refusal(beta.sessions.retrieve("sesn_missing")),
    await refusal(beta.agents.update(agent.id, { version: 7, name: "Stale" })),
    await refusal(beta.agents.create({ name: "No model" })),
  ],
  ended: [(await beta.sessions.archive(session.id)).status, (await beta.sessions.delete(session.id)).type],
};
console.log(JSON.stringify(seen));

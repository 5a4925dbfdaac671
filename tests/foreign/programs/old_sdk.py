# /// script
# dependencies = ["anthropic==0.105.0"]
# ///
"""Runs the parts that its arguments name. Responses are checked against this release's own types."""

import io
import json
import os
import sys
import zipfile

import anthropic

client = anthropic.Anthropic(base_url=os.environ["ANTHROPIC_BASE_URL"], max_retries=0, _strict_response_validation=True)
beta = client.beta
# Events are not checked: the API has since gained types, such as `session.usage`.
lenient = anthropic.Anthropic(base_url=client.base_url, max_retries=0).beta.sessions

LOOKUP = {"type": "custom", "name": "lookup", "description": "Looks up a word.", "input_schema": {"type": "object"}}


def text(words):
    return [{"type": "text", "text": words}]


def converse(session_id):
    events = lenient.events
    with events.stream(session_id) as stream:
        events.send(session_id, events=[{"type": "user.message", "content": text("Go")}])
        for event in stream:
            yield event
            if event.type == "agent.custom_tool_use":
                meaning = text(f"the meaning of {event.input['word']}")
            elif event.type == "session.status_idle" and event.stop_reason.type == "requires_action":
                answer = {"type": "user.custom_tool_result", "custom_tool_use_id": event.stop_reason.event_ids[0]}
                events.send(session_id, events=[answer | {"content": meaning}])
            elif event.type == "session.status_idle":
                return


def turn():
    agent = beta.agents.create(name="Old", model="scripted", tools=[{"type": "agent_toolset_20260401"}, LOOKUP])
    agent = beta.agents.update(agent.id, version=agent.version, system="Be brief.")
    config = {"type": "cloud", "networking": {"type": "limited"}}
    environment = beta.environments.create(name="Old", description="Offline", config=config)
    upload = beta.files.upload(file=("in.txt", "café".encode(), "text/plain"))
    session = beta.sessions.create(agent=agent.id, environment_id=environment.id)
    beta.sessions.resources.add(session.id, type="file", file_id=upload.id, mount_path="in.txt")
    streamed = list(converse(session.id))
    (thread,) = beta.sessions.threads.list(session.id)
    outputs = [file for file in beta.files.list(scope_id=session.id) if file.filename != "in.txt"]
    return {
        "versions": [each.version for each in beta.agents.versions.list(agent.id)],
        "streamed": [event.type for event in streamed],
        "listed": [event.type for event in lenient.events.list(session.id, limit=5)],
        "of_thread": [event.type for event in lenient.threads.events.list(thread.id, session_id=session.id)],
        "said": [event.content[0].text for event in streamed if event.type == "agent.message"],
        "outputs": {file.filename: beta.files.download(file.id).text() for file in outputs},
        "mounts": [each.mount_path for each in beta.sessions.resources.list(session.id)],
        "archived": beta.sessions.archive(session.id).status,
        "deleted": [beta.sessions.delete(session.id).type, beta.environments.delete(environment.id).type],
    }


def files():
    uploads = [beta.files.upload(file=(f"{number}.txt", b"x")) for number in range(3)]
    older = beta.files.list(limit=1, after_id=uploads[2].id)
    return {
        "older": [older.data[0].filename, older.get_next_page().data[0].filename],
        "newer": [file.filename for file in beta.files.list(limit=1, before_id=uploads[0].id)],
        "size": beta.files.retrieve_metadata(uploads[0].id).size_bytes,
        "deleted": beta.files.delete(uploads[0].id).type,
    }


def skills():
    def files_saying(words):
        return [("greet/SKILL.md", f"---\nname: greet\ndescription: {words}\n---\n".encode())]

    skill = beta.skills.create(display_title="Greeting", files=files_saying("One"))
    first, second = skill.latest_version, beta.skills.versions.create(skill.id, files=files_saying("Two")).version
    return {
        "title": beta.skills.retrieve(skill.id).display_title,
        "versions": [second, first],
        "listed": [each.version for each in beta.skills.versions.list(skill.id, limit=1)],
        "first": beta.skills.versions.retrieve(first, skill_id=skill.id).description,
        "archive": zipfile.ZipFile(
            io.BytesIO(beta.skills.versions.download(first, skill_id=skill.id).read())
        ).namelist(),
        "deleted": [beta.skills.versions.delete(each, skill_id=skill.id).id for each in (first, second)],
        "emptied": [beta.skills.retrieve(skill.id).latest_version, beta.skills.delete(skill.id).type],
    }


def memory():
    store, memories = beta.memory_stores.create(name="Old"), beta.memory_stores.memories
    for path in ("/a/b/c", "/a/d", "/e"):
        last = memories.create(store.id, path=path, content="One")
    memories.update(last.id, memory_store_id=store.id, content="Two")
    versions = beta.memory_stores.memory_versions.list(store.id, memory_id=last.id)
    return {
        "paths": [each.path for each in memories.list(store.id, order_by="path", order="asc", depth=1)],
        "content": memories.retrieve(last.id, memory_store_id=store.id).content,
        "versions": [each.operation for each in versions],
    }


def vaults():
    vault = beta.vaults.create(display_name="Old")
    auth = {"type": "static_bearer", "mcp_server_url": "https://mcp.invalid/", "token": "not-a-real-token"}
    beta.vaults.credentials.create(vault.id, auth=auth)
    return {
        "credentials": [each.auth.type for each in beta.vaults.credentials.list(vault.id)],
        "deleted": beta.vaults.delete(vault.id).type,
    }


print(json.dumps({part: globals()[part]() for part in sys.argv[1:]}))

"""`web_search`: a model request of its own that uses the provider's server tool.

Being apart from the conversation, it can wait for a confirmation like any other call.
"""

from urllib.parse import urlsplit

from wakeful import hosts
from wakeful.contracts.sandbox import ToolOutput, error_output
from wakeful.events import text_content
from wakeful.jsontext import Json, dumps
from wakeful.toolset import enabled_tool
from wakeful_harness import texts
from wakeful_harness.model import Model
from wakeful_harness.reply import Reply

_UNAVAILABLE = "Web search is not available with this model provider"


async def web_search(model: Model, agent: Json, networking: Json, input: Json) -> ToolOutput:
    query = input.get("query")
    if not isinstance(query, str) or not query.strip() or len(input) > 1:
        return error_output("query: this tool takes one field, a string that is not blank.")
    config = enabled_tool(agent["tools"], "web_search") or {}
    tool = {"type": "web_search_20250305", "name": "web_search", "max_uses": 1}
    tool |= {name: config[name] for name in ("allowed_domains", "blocked_domains", "user_location") if name in config}
    if networking["type"] == "limited":
        reachable = [entry.removeprefix("*.") for entry in networking["allowed_hosts"]]
        tool.pop("blocked_domains", None)
        candidates = [
            *reachable,
            *(each for each in config.get("allowed_domains", ()) if hosts.allows(networking, each.partition("/")[0])),
        ]
        tool["allowed_domains"] = [each for each in dict.fromkeys(candidates) if _may_search(each, config)]
        if not tool["allowed_domains"]:
            return error_output("url_not_allowed: this session's environment allows no host that could be searched.")
    messages = [{"role": "user", "content": text_content(texts.text("web_search").format(query=query))}]
    reply = Reply("search")
    await model.stream(agent["model"], b"," + dumps({"tools": [tool], "messages": messages})[1:], reply)
    output = _output(reply, config, networking)
    output.usage = reply.usage
    return output


def _output(reply: Reply, config: Json, networking: Json) -> ToolOutput:
    if failure := reply.failure:
        return error_output(
            f"{_UNAVAILABLE if failure.type == 'invalid_request_error' else 'The search failed'}. {failure.message}"
        )
    blocks = [block.raw for block in reply.usable_blocks()]
    found = next((block["content"] for block in blocks if block["type"] == "web_search_tool_result"), None)
    if found is None:
        return error_output(f"{_UNAVAILABLE}: it ran no search.")
    if not isinstance(found, list):
        return error_output(f"The search failed: {found.get('error_code')}.")
    allowed = [result for result in found if _may_show(result["url"], config, networking)]
    lines = [f"- {result['title']}: {result['url']}" for result in allowed]
    # Only the provider's model can read the pages. Its summary could draw on one that we left out.
    summary = "".join(block["text"] for block in blocks if block["type"] == "text") if allowed == found else ""
    return ToolOutput(text_content("\n".join([*lines, "", summary]).strip() or "No results."), is_error=False)


def _may_search(entry: str, config: Json) -> bool:
    host, slash, path = entry.partition("/")
    return hosts.web_tool_allows(config, host, slash + path)


def _may_show(url: str, config: Json, networking: Json) -> bool:
    try:
        host, _ = hosts.host_and_port(url)
    except ValueError:
        return False
    return hosts.allows(networking, host) and hosts.web_tool_allows(config, host, urlsplit(url).path)

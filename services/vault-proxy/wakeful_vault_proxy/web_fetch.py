"""`web_fetch`: a page as readable text, or a PDF or image as it is. It never carries a credential."""

import asyncio
import base64

import httpx2

from wakeful import hosts
from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output, inline_media
from wakeful.contracts.session import Policy
from wakeful.events import text_content
from wakeful.excerpts import shortened
from wakeful.media import MAX_PDF_BYTES
from wakeful.toolset import enabled_tool
from wakeful_vault_proxy.audit import Audit
from wakeful_vault_proxy.client import guarded_client, read_up_to
from wakeful_vault_proxy.egress.access import barred
from wakeful_vault_proxy.guard import Guard, Refused, Unreachable
from wakeful_vault_proxy.mcp_tools.content import MAX_TEXT_CHARACTERS
from wakeful_vault_proxy.readable import readable

MAX_HTML_BYTES = 3 * 2**20

_SECONDS = 60
_MAX_REDIRECTS = 10
_CHARACTERS_PER_TOKEN = 4


async def web_fetch(call: ToolCall, policy: Policy, guard: Guard, audit: Audit) -> ToolOutput:
    url, config = call.input.get("url"), enabled_tool(policy.tools, "web_fetch") or {}
    if not isinstance(url, str) or len(call.input) > 1:
        return error_output("url: this tool takes one field, a string.")

    def permit(_: httpx2.Request, host: str) -> None:
        if not hosts.allows(policy.networking, host, policy.mcp_servers.values()):
            raise barred(host)
        if not hosts.web_tool_allows(config, host):
            raise Refused(f"This agent's web_fetch does not allow {host}.")

    def record(request: httpx2.Request, host: str, port: int, refusal: Refused | None) -> None:
        audit.record(call.lease.session_id, "web", host, port, method="GET", path=request.url.path, refusal=refusal)

    try:
        async with asyncio.timeout(_SECONDS), guarded_client(guard, "web", permit, record) as client:
            response, body, is_cut = await _download(client, url)
    except Unreachable as failure:
        return error_output(f"url_not_accessible: {failure}")
    except Refused as refusal:
        return error_output(f"url_not_allowed: {refusal}")
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, TimeoutError) as error:
        return error_output(f"url_not_accessible: {type(error).__name__} {error}".strip())

    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if response.is_success and (
        body.startswith(b"%PDF-") or media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")
    ):
        if is_cut:
            return error_output(f"The file is larger than {MAX_PDF_BYTES // 2**20} MiB. Download it with bash.")
        kind = "document" if body.startswith(b"%PDF-") else "image"
        return ToolOutput([inline_media(kind, base64.b64encode(body).decode())], is_error=False)
    if "html" in media_type:
        is_cut |= len(body) > MAX_HTML_BYTES
        if (text := await readable(body[:MAX_HTML_BYTES], str(response.url), response.charset_encoding)) is None:
            return error_output("The page is too complex to be turned into text. Download it with bash.")
    elif b"\0" in body[:8192] and not response.charset_encoding:
        return error_output(f"unsupported_content_type: {media_type or 'binary'}. Download it with bash.")
    else:
        text = body.decode(response.encoding or "utf-8", errors="replace")
    tokens = config.get("max_content_tokens") or MAX_TEXT_CHARACTERS
    text = shortened(text, min(tokens * _CHARACTERS_PER_TOKEN, MAX_TEXT_CHARACTERS))
    if is_cut:
        text += "\n[The page goes on past this point.]"
    if not response.is_success:
        return error_output(f"url_not_accessible: HTTP {response.status_code}\n{text[:2000]}")
    return ToolOutput(text_content(text), is_error=False)


async def _download(client: httpx2.AsyncClient, url: str) -> tuple[httpx2.Response, bytes, bool]:
    """Follows redirects itself, because the client would read each one's body without a limit."""
    request: httpx2.Request = client.build_request("GET", url)
    for _ in range(_MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        try:
            if response.next_request is None:
                return response, *await read_up_to(response, MAX_PDF_BYTES)
            request = response.next_request
        finally:
            await response.aclose()
    raise Unreachable(f"It redirects more than {_MAX_REDIRECTS} times.")

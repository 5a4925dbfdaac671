"""An MCP tool's result as content blocks that the model API takes."""

from wakeful.contracts.sandbox import inline_media
from wakeful.events import text_content
from wakeful.excerpts import shortened
from wakeful.jsontext import Json, dumps

MAX_TEXT_CHARACTERS = 8_000_000  # For the log. The harness shows the model less.
MAX_MEDIA_BLOCKS = 20


def to_content(result: Json) -> list[Json]:
    blocks = [_block(item) for item in result.get("content", ())]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    media = [block for block in blocks if block["type"] != "text"]
    if not blocks and "structuredContent" in result:
        texts = [dumps(result["structuredContent"]).decode()]
    text = shortened("\n".join(texts), MAX_TEXT_CHARACTERS)
    if len(media) > MAX_MEDIA_BLOCKS:
        text += f"\n[Only the first {MAX_MEDIA_BLOCKS} of {len(media)} images and documents are shown.]"
    return (text_content(text) if text else []) + media[:MAX_MEDIA_BLOCKS]


def _block(item: Json) -> Json:
    item = item.get("resource", item)
    media_type, data = item.get("mimeType", ""), item.get("data") or item.get("blob")
    if "text" in item:
        return {"type": "text", "text": item["text"]}
    if data and media_type in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
        return inline_media("image" if media_type.startswith("image") else "document", data)
    if data:
        return {"type": "text", "text": f"[Content of type {media_type or 'unknown'}, which cannot be shown.]"}
    return {"type": "text", "text": dumps(item).decode()}

"""HTML to readable text, in a process of its own: some pages take for ever, and a thread cannot be stopped."""

import asyncio
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from urllib.parse import urljoin

_SECONDS = 10
_slots = asyncio.Semaphore(4)


async def readable(html: bytes, url: str, charset: str | None) -> str | None:
    """Markdown, or bare text where that is too slow or nests too deep. None if even that is."""
    for form in ("markdown", "text"):
        async with _slots:
            command = [sys.executable, "-P", __file__, form, url, charset or ""]
            process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            try:
                with suppress(TimeoutError):
                    text, _ = await asyncio.wait_for(process.communicate(html), _SECONDS)
                    if process.returncode == 0:
                        return text.decode()
            finally:
                if process.returncode is None:
                    process.kill()
    return None


def _convert(form: str, url: str, charset: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(sys.stdin.buffer.read(), "html.parser", from_encoding=charset or None)
    for unseen in page.select("script, style, noscript, template, svg, img[src^='data:']"):
        unseen.decompose()
    if form == "text":
        return page.get_text("\n", strip=True)
    for link in page.select("a[href]"):
        with suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
    return str(MarkdownConverter(heading_style="atx").convert_soup(page)).strip()


if __name__ == "__main__":
    sys.stdout.buffer.write(_convert(*sys.argv[1:]).encode(errors="replace"))

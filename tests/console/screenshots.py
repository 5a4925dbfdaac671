"""What `scripts/screenshots` runs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.console import showcase
from tests.console.browsing import chromium, link_to
from tests.support import http_client
from wakeful.testing import Installation, ScriptedModel

SIZES = {1280: 860, 390: 844}
DIALOGS = ("sessions", "agents", "environments", "deployments", "vault", "webhooks", "keys")


def shoot(page, folder, name):
    page.locator("h1, .empty").first.wait_for()
    page.wait_for_timeout(700)  # Charts and live output come after the page.
    for width, height in SIZES.items():
        page.set_viewport_size({"width": width, "height": height})
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=folder / f"{name}-{width}-{scheme}.png")
    page.set_viewport_size({"width": 1280, "height": SIZES[1280]})


def shoot_pages(page, folder, url, pages):
    for name, address in pages.items():
        page.goto(f"{url}/console/{address}")
        shoot(page, folder, name)
        if name in DIALOGS:
            page.keyboard.press("n")
            page.get_by_role("dialog").wait_for()
            shoot(page, folder, f"{name}-new")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    processes = ["session sandbox vault-proxy", "harness"]
    with ScriptedModel(showcase.script) as model, Installation(model.url, processes) as wakeful, chromium() as browser:
        page = browser.new_page()
        page.goto(f"{wakeful.url}/console")
        shoot(page, folder, "sign-in")
        page.goto(link_to(wakeful.client, "/console/sessions"))
        shoot(page, folder, "welcome")
        with ThreadPoolExecutor() as pool, http_client(wakeful) as http:  # Playwright has this thread's event loop.
            pages = pool.submit(showcase.furnish, wakeful, http).result()
        shoot_pages(page, folder, wakeful.url, pages)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""How long Chromium takes to open the console's pages, with nothing cached. `scripts/bench console` runs it."""

import time
from contextlib import ExitStack

from benchmarks.mock_model import FILE_CONTENT, FILE_NAME
from benchmarks.report import row, spread, table
from benchmarks.rig import mock_model, parse_options
from tests.console.browsing import chromium, link_to
from tests.support import eventually, message, sql, text
from wakeful.jsontext import dumps
from wakeful.testing import Installation

STEPS = 20


def session_of(wakeful, events):
    """A real turn, and then notes of the agent's, written straight into the log."""
    client, session_id = wakeful.client, wakeful.create_session(session={"title": f"{events} notes"})
    client.execute(session_id, "write", {"file_path": FILE_NAME, "content": FILE_CONTENT})
    client.emit_event(session_id, message(f"steps={STEPS}"))
    eventually(lambda: client.get_session(session_id).status == "idle")
    seed = """
        WITH session AS (UPDATE sessions SET length = length + $2 WHERE id = $1 RETURNING key, workspace, length)
        INSERT INTO events (session, position, processed_at, workspace, id, type, body)
        SELECT key, n, now(), workspace, $1 || n, 'agent.message',
            CASE WHEN n = length - 1 THEN $4::bytea ELSE $3 END
        FROM session, generate_series(length - $2, length - 1) AS n
    """
    sql(wakeful, seed, session_id, events, *(dumps({"content": text(each)}) for each in (FILE_CONTENT, "Done.")))
    return client.get_session(session_id)


def opening(browser, wakeful, path, last_shown):
    with browser.new_context() as context:
        page, link = context.new_page(), link_to(wakeful.client, path)
        start = time.perf_counter()
        page.goto(link)
        page.get_by_text(last_shown).last.wait_for()
        return (time.perf_counter() - start) * 1000


def main(options):
    with mock_model() as model, Installation(model.url) as wakeful, ExitStack() as stack:
        sessions = [session_of(wakeful, events) for events in (0, options.scaled(50_000))]
        browser = stack.enter_context(chromium())
        pages = {"The list of sessions": ("/console", "0 notes")}
        for session in sessions:
            pages[f"A session of {session.wakeful.log_length:,} events"] = f"/console/sessions/{session.id}", "Done."
        table("The console", "Page", "ms, signing in included")
        for name, page in pages.items():
            row(name, spread([opening(browser, wakeful, *page) for _ in range(5)], 0))


if __name__ == "__main__":
    main(parse_options(__doc__))

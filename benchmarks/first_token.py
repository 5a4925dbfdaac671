"""The wait for a new session's first token, beside what starting a Docker sandbox first would add to it.

`scripts/bench first-token` runs it. The model answers at once, and the little time that it takes counts as ours.
"""

import asyncio
import time

import uvloop

from benchmarks.containers import bare_container, on_docker
from benchmarks.driver import Driver, results_of_turn
from benchmarks.report import percentile, row, spread, table, verdict
from benchmarks.rig import check_logs, mock_model, parse_options, timed, until_quiet
from tests.docker_engine import Engine

SESSIONS_PER_ROUND = 10
MOST_PERCENT = 10


async def first_token(driver):
    """Milliseconds from creating the session, and from sending its message."""
    created = time.perf_counter()
    session = await driver.open(event_deltas=["agent.message"])
    sent = time.perf_counter()
    await driver.send(session, "steps=0")
    while (event := await anext(session.stream)).type != "event_delta":
        assert event.type != "session.status_idle", "The turn had no delta."
    arrived = time.perf_counter()
    assert event.delta.content.text == "Done."
    await results_of_turn(session)
    await session.stream.close()
    await asyncio.sleep(0.02)
    return (arrived - created) * 1000, (arrived - sent) * 1000


def provision(wakeful):
    def start(session_id):
        assert not wakeful.client.provision(session_id).is_error

    milliseconds = timed(start, session_id := wakeful.create_session())
    assert wakeful.client.get_session(session_id).wakeful.hands[0].running
    wakeful.client.release(session_id)
    return milliseconds


async def main(options):
    with (
        Engine() as engine,
        mock_model() as model,
        on_docker(engine, model) as wakeful,
        on_docker(engine, model, SANDBOX_POOL="0") as unpooled,
    ):
        async with Driver(wakeful) as driver:
            tokens, bare, provisioned = [], [], []
            for _ in range(options.scaled(20) + 1):
                bare.append(bare_container(engine))
                provisioned.append(provision(unpooled))
                until_quiet()
                tokens += [await first_token(driver) for _ in range(SESSIONS_PER_ROUND)]
        check_logs(wakeful)
    from_creating, from_sending = zip(*tokens[SESSIONS_PER_ROUND:], strict=True)  # The first round warms up.
    ours = percentile(from_creating, 95)
    table("Before the first token", "Wait", "ms", "p95, ms", "The first row's p95, as a share", "Target")
    row("Creating a session, opening its stream and sending", spread(from_creating), f"{ours:.2f}", "", "")
    row("Of that, from sending", spread(from_sending), f"{percentile(from_sending, 95):.2f}", "", "")
    for name, times in {
        "Provisioning a Docker sandbox": provisioned[1:],
        "Starting a bare container": bare[1:],
    }.items():
        share = 100 * ours / percentile(times, 95)
        target = verdict(f"{MOST_PERCENT}%", share <= MOST_PERCENT)
        row(name, spread(times), f"{percentile(times, 95):.2f}", f"{share:.1f}%", target)


if __name__ == "__main__":
    uvloop.run(main(parse_options(__doc__)))

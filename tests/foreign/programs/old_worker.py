# /// script
# dependencies = ["anthropic==0.105.0"]
# ///
"""This release's worker, for one work item. Takes a self-hosted environment's id and key, and a folder."""

import asyncio
import json
import os
import sys

import anthropic


async def main(environment_id, key, folder):
    async with anthropic.AsyncAnthropic(base_url=os.environ["ANTHROPIC_BASE_URL"], auth_token=key) as client:
        work = client.beta.environments.work
        worker = work.worker(environment_id=environment_id, environment_key=key, workdir=folder, max_idle=1)
        working = asyncio.create_task(worker.run())
        while (states := [item.state async for item in work.list(environment_id)]) != ["stopped"]:
            await asyncio.wait([working], timeout=0.1)
            if working.done():
                working.result()
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
    print(json.dumps(states))


asyncio.run(main(*sys.argv[1:]))

"""CPU time of one model call: the harness's client beside two ways of using the `anthropic` SDK."""

import statistics
import time

import anthropic
import httpx2
import uvloop

from benchmarks.mock_model import FILE_CONTENT
from benchmarks.rig import mock_model, parse_options
from wakeful.jsontext import dumps
from wakeful.settings import Settings
from wakeful_harness.model import open_model
from wakeful_harness.reply import Reply

MODEL = {"id": "mock", "effort": None, "speed": "standard", "inference_geo": None}
MESSAGES = [{"role": "user", "content": "steps=1"}] + [{"role": "user", "content": FILE_CONTENT}] * 10
OPTIONS = b'{"model":"mock","stream":true,"max_tokens":8192'
CONVERSATION = b',"messages":%b}' % dumps(MESSAGES)
CALLS, ROUNDS = 200, 9


async def main(url: str, calls: int) -> None:
    sdk = anthropic.AsyncAnthropic(base_url=url, api_key="not-a-real-key", http_client=anthropic.DefaultAioHttpClient())
    async with sdk, open_model(Settings(model_base_url=url, model_api_key="not-a-real-key")) as model:

        async def ignore(_: object) -> None:
            pass

        async def ours() -> None:
            await model.stream(MODEL, CONVERSATION, reply := Reply("request"), ignore)
            assert reply.complete

        async def sdk_bytes() -> None:
            body, reply = OPTIONS + CONVERSATION, Reply("request")
            reply.feed((await sdk.post("/v1/messages", cast_to=httpx2.Response, content=body)).content)
            assert reply.complete

        async def sdk_stream() -> None:
            async with sdk.messages.stream(model="mock", max_tokens=1, messages=MESSAGES) as stream:
                await stream.get_final_message()

        times = {client: [] for client in (ours, sdk_bytes, sdk_stream)}
        for _ in range(ROUNDS):
            for client, own in times.items():
                start = time.process_time()
                for _ in range(calls):
                    await client()
                own.append((time.process_time() - start) * 1000 / calls)
    for client, own in times.items():
        print(f"{client.__name__}: {statistics.median(own):.2f} ms")


if __name__ == "__main__":
    options = parse_options(__doc__)
    with mock_model() as mock:
        uvloop.run(main(mock.url, options.scaled(CALLS)))

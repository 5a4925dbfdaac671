from typing import Protocol

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from wakeful import rpc
from wakeful.errors import Unavailable
from wakeful_sandbox.link import Silent


class Contract(Protocol):
    async def fail(self) -> None: ...


class Service:
    async def fail(self):
        raise Silent("It does not answer.")


async def test_a_services_own_kind_of_error_arrives_as_the_shared_kind_that_it_is():
    app = web.Application()
    app.router.add_get("/", rpc.handler(Contract, Service(), "token"))
    async with Server(app) as server, rpc.connect(Contract, str(server.make_url("/")), "token") as peer:
        with pytest.raises(Unavailable, match="It does not answer"):
            await peer.fail()

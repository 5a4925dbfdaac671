"""Calls to Kubernetes' core API in one namespace, with objects as plain JSON.

lightkube finds the cluster and logs in. Its own client cannot list objects by their metadata alone.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager

import httpx2
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from wakeful.errors import SetupError, Unavailable
from wakeful.jsontext import Json, loads

_METADATA_ONLY = {"accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_WATCH_SECONDS = 60


class Refused(Unavailable):
    """By the cluster's rules: its roles, quotas or admission policies."""


class Objects:
    """Those of one kind, such as `pods`. Every method can raise `Unavailable`."""

    def __init__(self, kind: str, namespace: str | None = None) -> None:
        try:
            config = KubeConfig.from_env().get()
        except ConfigError as error:
            raise SetupError(f"There is no cluster: run in a pod, or set KUBECONFIG. {error}.") from None
        assert config
        self._http = client_adapter.AsyncClient(config, client_adapter.ConnectionParams(trust_env=False))
        self._path = f"/api/v1/namespaces/{namespace or config.namespace}/{kind}"

    async def create(self, wanted: Json) -> bool:
        """False if its name is taken."""
        with _outages():
            response = await self._http.post(self._path, json=wanted, params={"fieldValidation": "Strict"})
        if response.status_code == 409 and response.json().get("reason") == "AlreadyExists":
            return False
        _check(response)
        return True

    async def get(self, name: str) -> Json | None:
        with _outages():
            response = await self._http.get(f"{self._path}/{name}")
        return None if response.status_code == 404 else dict(_check(response).json())

    async def metadata(self, label: str) -> list[Json]:
        return [
            item["metadata"] for item in (await self._list({"labelSelector": label}, _METADATA_ONLY))["items"] or ()
        ]

    async def delete(self, metadata: Json, at_once: bool = False) -> None:
        """Only that very object, and not a later one of its name. `at_once` does not wait for a pod's node."""
        options = {"preconditions": {"uid": metadata["uid"]}, **({"gracePeriodSeconds": 0} if at_once else {})}
        with _outages():
            response = await self._http.request("DELETE", f"{self._path}/{metadata['name']}", json=options)
        if response.status_code not in (404, 409):
            _check(response)

    async def watch(self, name: str) -> AsyncGenerator[Json | None]:
        """The object as it is, and again on each change. None once it is gone."""
        named = {"fieldSelector": f"metadata.name={name}"}
        while (listed := await self._list(named))["items"]:
            yield listed["items"][0]
            since = listed["metadata"]["resourceVersion"]  # The object's own could be too old to watch from.
            query = named | {"watch": "true", "resourceVersion": since, "timeoutSeconds": str(_WATCH_SECONDS)}
            with _outages():
                async with self._http.stream("GET", self._path, params=query, timeout=2 * _WATCH_SECONDS) as response:
                    if response.is_error:
                        await response.aread()
                        _check(response)
                    async for line in response.aiter_lines():
                        if (change := loads(line.encode()))["type"] != "MODIFIED":
                            break
                        yield change["object"]
        yield None

    async def close(self) -> None:
        await self._http.aclose()

    async def _list(self, query: dict[str, str], headers: dict[str, str] | None = None) -> Json:
        with _outages():
            response = await self._http.get(self._path, params=query, headers=headers)
        return dict(loads(_check(response).content))


def _check(response: httpx2.Response) -> httpx2.Response:
    if response.status_code in (400, 403, 404, 422):
        raise Refused(f"Kubernetes refused: {response.json()['message']}")
    if response.is_error:
        raise Unavailable(f"The Kubernetes API answers with status {response.status_code}.")
    return response


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except httpx2.TransportError as error:
        raise Unavailable(f"The Kubernetes API cannot be reached ({error or type(error).__name__}).") from None

"""Query parameters and cursors of lists."""

import base64
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from asyncpg import Record
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json
from wakeful_session.api.caller import Caller

T = TypeVar("T")

Order = Literal["asc", "desc"]
CursorNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
CursorId = Annotated[str, msgspec.Meta(pattern=r"^\w+$")]
_NOT_A_CURSOR = "page: this is not a cursor of this list."


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Moment = Annotated[datetime, AfterValidator(_in_utc)]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    beta: str | None = Field(None, description="Sent by older SDKs. It has no meaning.")


class PageQuery(Query):
    limit: int = Field(20, ge=1, le=100)
    page: str | None = None


class TimedQuery(PageQuery):
    after: Moment | None = Field(None, alias="created_at[gt]")
    since: Moment | None = Field(None, alias="created_at[gte]")
    before: Moment | None = Field(None, alias="created_at[lt]")
    until: Moment | None = Field(None, alias="created_at[lte]")

    def times(self) -> list[tuple[str, datetime]]:
        bounds = {">": self.after, ">=": self.since, "<": self.before, "<=": self.until}
        return [(operator, moment) for operator, moment in bounds.items() if moment]


class ResourceQuery(TimedQuery):
    include_archived: bool = False


def cursor(*parts: object) -> str:
    return "page_" + base64.urlsafe_b64encode(msgspec.json.encode(parts)).decode().rstrip("=")


def read_cursor(page: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(page.removeprefix("page_") + "=="), type=shape)
    except ValueError:
        raise InvalidRequest(_NOT_A_CURSOR) from None


def cursor_moment(moment: datetime) -> datetime:
    if moment.utcoffset() != timedelta():
        raise InvalidRequest(_NOT_A_CURSOR)
    return moment


def check_order(cursor_order: Order, order: Order) -> None:
    if cursor_order != order:
        raise InvalidRequest(f"page: this cursor was made for order={cursor_order}.")


async def resource_page(
    caller: Caller,
    source: str,
    query: ResourceQuery,
    render: Callable[[Record], Json],
    order: Order = "desc",
    filters: Iterable[tuple[str, Any]] = (),
) -> Json:
    """A page of `source`, a query with the usual columns. A filter is SQL with `{}` for its value, unless None."""
    conditions = [("workspace = {}", caller.workspace), *(each for each in filters if each[1] is not None)]
    conditions += [(f"created_at {operator} {{}}", moment) for operator, moment in query.times()]
    where = [sql.format(f"${number}") for number, (sql, _) in enumerate(conditions, 1)]
    arguments = [value for _, value in conditions]
    if not query.include_archived:
        where.append("archived_at IS NULL")
    backwards = False
    if query.page:
        made_for, backwards, moment, edge_id = read_cursor(query.page, tuple[Order, bool, datetime, CursorId])
        check_order(made_for, order)
        arguments += [cursor_moment(moment), edge_id]
    ascending = (order == "asc") != backwards
    if query.page:
        where.append(f"(created_at, id) {'>' if ascending else '<'} (${len(arguments) - 1}, ${len(arguments)})")
    direction = "ASC" if ascending else "DESC"
    rows = await caller.sessions.database.fetch(
        f"SELECT * FROM ({source}) AS listed WHERE {' AND '.join(where)} "
        f"ORDER BY created_at {direction}, id {direction} LIMIT {query.limit + 1:d}",
        *arguments,
    )
    more, rows = len(rows) > query.limit, rows[: query.limit]
    has_previous, has_next = (more, True) if backwards else (bool(query.page), more)
    if backwards:
        rows.reverse()
    return {
        "data": [render(row) for row in rows],
        "next_page": cursor(order, False, rows[-1]["created_at"], rows[-1]["id"]) if rows and has_next else None,
        "prev_page": cursor(order, True, rows[0]["created_at"], rows[0]["id"]) if rows and has_previous else None,
    }

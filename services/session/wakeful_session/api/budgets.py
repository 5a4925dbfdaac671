"""Amounts of money as clients write them."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from wakeful.events import MICRODOLLARS_PER_CENT
from wakeful.settings import Settings
from wakeful_session.api.fields import Body


class Money(Body):
    amount: Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,11}$")]  # in cents
    currency: Literal["USD"]

    @property
    def microdollars(self) -> int:
        return int(self.amount) * MICRODOLLARS_PER_CENT


class Budget(Body):
    type: Literal["limit"]
    max_list_cost: Money


def of_new_session(settings: Settings, asked: Budget | None) -> int | None:
    default = settings.session_budget_usd
    if asked:
        return asked.max_list_cost.microdollars
    return round(default * 100) * MICRODOLLARS_PER_CENT if default else None

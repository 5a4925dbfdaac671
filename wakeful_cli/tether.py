"""A spend cap that moves ahead of the cost for as long as `run` lives, so that killing `run` bounds what is spent."""

from wakeful import Session, Wakeful

UNWATCHED_USD = 10


class Tether:
    def __init__(self, client: Wakeful, session_id: str) -> None:
        self._client = client
        self._budget = client.set_budget(session_id, UNWATCHED_USD).budget
        self._cap: float = UNWATCHED_USD

    def pay_out(self, session: Session) -> Session:
        """A cap that someone else has set meanwhile is theirs, and stays."""
        cost = session.wakeful.cost_usd
        if session.budget != self._budget or self._cap - cost > UNWATCHED_USD / 2:
            return session
        self._cap = cost + UNWATCHED_USD
        session = self._client.set_budget(session.id, self._cap)
        self._budget = session.budget
        return session

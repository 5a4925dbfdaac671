"""Compares documents with what exists, by name, and sends the difference."""

from collections.abc import Iterator

from wakeful import Conflict, InvalidRequest, NotFound, WakefulError
from wakeful.ids import new_id
from wakeful.jsontext import Json
from wakeful_cli import lookup
from wakeful_cli.apply.documents import Document
from wakeful_cli.apply.forms import FORMS, Form, Wanted
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import AGENTS, Kind


class Applier:
    """For one pass over the documents."""

    def __init__(self, cli: Invocation, documents: list[Document]) -> None:
        self._cli, self._documents = cli, documents
        self._existing: dict[str, list[Json]] = {}
        self._declared: dict[tuple[str, str], Document] = {}
        self._applied: dict[tuple[str, str], Json] = {}

    def rehearse(self) -> list[Json]:
        """Changes nothing, and raises all the mistakes that it finds as one."""
        outcomes: list[Json] = []
        complaints: list[str] = []
        for document in self._in_order():
            try:
                outcomes.append(self._apply(document, is_real=False))
            except (InvalidRequest, NotFound) as mistake:
                complaints += map(document.located, mistake.message.split("\n"))
                self._applied[_key(document)] = {"id": new_id("any"), "version": 1}  # One mistake is one complaint.
        if complaints:
            raise InvalidRequest("\n".join([*complaints, "Nothing was changed."]))
        return outcomes

    def perform(self) -> Iterator[Json]:
        for document in self._in_order():
            try:
                yield self._apply(document, is_real=True)
            except (InvalidRequest, NotFound, Conflict) as refusal:
                raise WakefulError(f"{document.located(refusal.message)}\nIt and the rest were not applied.") from None

    def _in_order(self) -> list[Document]:
        complaints = []
        for document in self._documents:
            kind, name = document.fields.get("kind"), document.fields.get("name")
            if not (isinstance(kind, str) and kind.lower() in FORMS):
                complaints.append(document.located(f"kind: must be one of {', '.join(sorted(FORMS))}."))
            elif not (isinstance(name, str) and name.strip()):
                complaints.append(document.located("name: must be text, and not blank."))
            elif (first := self._declared.setdefault(_key(document), document)) is not document:
                complaints.append(document.located(f"name: this {kind} is also at {first.place('name')}."))
        if complaints:
            raise InvalidRequest("\n".join([*complaints, "Nothing was changed."]))
        return sorted(
            self._documents, key=lambda each: (list(FORMS).index(_key(each)[0]), bool(each.fields.get("multiagent")))
        )

    def _apply(self, document: Document, is_real: bool) -> Json:
        noun, name = key = _key(document)
        form, fields = FORMS[noun], {field: value for field, value in document.fields.items() if field != "kind"}
        wanted, current = form.wanted(fields | {"name": name}, self._resolve), self._named(form.kind, name)
        if not current:
            changes, item = {}, {"id": new_id(form.kind.prefix), "version": 1}
            if is_real:
                item = self._cli.client.request("POST", form.kind.path, wanted.body)
        else:
            changes, item = _changes(form, form.now(current), wanted), current
            if is_real and (update := changes | _unreadable(wanted)):
                unchanged_since = {"version": current["version"]} if form.kind is AGENTS else {}
                item = self._cli.client.request("POST", f"{form.kind.path}/{current['id']}", update | unchanged_since)
            elif changes and form.kind is AGENTS:
                item = current | {"version": current["version"] + 1}
        self._applied[key] = item
        return {
            "kind": noun,
            "name": name,
            "result": "created" if not current else "updated" if changes else "unchanged",
            "id": item["id"] if current or is_real else None,
            "version": item["version"] if form.kind is AGENTS else None,
            "changes": list(changes),
        }

    def _named(self, kind: Kind, name: str) -> Json | None:
        if kind.noun not in self._existing:
            self._existing[kind.noun] = list(lookup.items_of(self._cli.client, kind))
        found = [item for item in self._existing[kind.noun] if lookup.has_name(kind, item, name)]
        try:
            return lookup.only(kind, name, found) if found else None
        except InvalidRequest as ambiguity:
            raise InvalidRequest(f"name: {ambiguity} Archive or rename all but one.") from None

    def _resolve(self, kind: Kind, reference: str, field: str) -> Json:
        key = kind.noun, lookup.normal_name(reference)
        if key in self._applied:
            return self._applied[key]
        if key in self._declared:
            raise InvalidRequest(f"{field}: a member cannot have a roster of its own.")
        try:
            found = self._cli.find(kind, reference)
        except (InvalidRequest, NotFound) as failure:
            raise InvalidRequest(f"{field}: {failure}") from None
        if found.get("archived_at"):
            raise InvalidRequest(f"{field}: {kind.described(found)} is archived.")
        return next((item for item in self._applied.values() if item["id"] == found["id"]), found)


def _key(document: Document) -> tuple[str, str]:
    return document.fields["kind"].lower(), lookup.normal_name(document.fields["name"])


def _changes(form: Form, now: Json, wanted: Wanted) -> Json:
    changes = {field: value for field, value in wanted.state.items() if value != now.get(field)}
    if "config" in changes and changes["config"]["type"] != now["config"]["type"]:
        raise InvalidRequest("config.type: cannot be changed. Give the environment another name.")
    for field in changes.keys() & form.merged:
        changes[field] = dict.fromkeys(now[field]) | changes[field]
    return changes


def _unreadable(wanted: Wanted) -> Json:
    """A repository's token cannot be read back and compared, so it is always sent."""
    resources = wanted.body.get("resources") or ()
    return {"resources": resources} if any(each.get("authorization_token") for each in resources) else {}

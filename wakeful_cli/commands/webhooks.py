"""`wakeful webhooks`."""

from typing import Annotated

import typer

from wakeful import NotFound
from wakeful_cli import asking, lookup
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import WEBHOOKS
from wakeful_cli.options import Limit, Yes, argument_from
from wakeful_cli.output import CREATED, ID, Column

webhooks = habits.group_for(WEBHOOKS)

WebhookName = Annotated[str, argument_from("webhooks")]


@webhooks.command("create")
def create_webhook(
    cli: Invocation,
    url: str,
    event: Annotated[list[str], typer.Option(metavar="TYPE", help="Such as session.status_idled. Can be repeated.")],
    name: Annotated[str | None, typer.Option(help="Default: the URL.")] = None,
) -> None:
    """Make a webhook. Its signing secret is shown this once."""
    habits.create(cli, WEBHOOKS, {"url": url, "name": name, "enabled_events": event}, "signing_secret")


habits.add_change(webhooks, "enable", "Deliver events to it again.", body={"state": "enabled"})
habits.add_change(webhooks, "disable", "Stop delivering events to it.", body={"state": "disabled"})


@webhooks.command("rotate")
def rotate_secret(cli: Invocation, name: WebhookName, yes: Yes = False) -> None:
    """Replace its signing secret."""
    webhook = cli.find(WEBHOOKS, name)
    asking.confirm(f"replace the signing secret of {WEBHOOKS.described(webhook)}", yes)
    renewed = cli.client.request("POST", f"{WEBHOOKS.path}/{webhook['id']}/regenerate_signing_secret")
    habits.report(cli, WEBHOOKS, webhook | renewed, "Updated", "signing_secret")


@webhooks.command("deliveries")
def list_deliveries(cli: Invocation, name: WebhookName, limit: Limit = 30) -> None:
    """List its deliveries, newest first."""
    deliveries = cli.client.get_list(f"{cli.path_of(WEBHOOKS, name)}/deliveries", limit=100)
    attempts = Column("ATTEMPTS", lambda delivery: len(delivery["attempts"]))
    columns = [ID, Column("EVENT", "event.data.type"), Column("STATUS", "status"), attempts, CREATED]
    cli.output.table(habits.at_most(cli, limit, deliveries), columns, "It has had no events.")


@webhooks.command("redeliver")
def redeliver(cli: Invocation, name: WebhookName, delivery: str) -> None:
    """Send an event again."""
    route = f"{cli.path_of(WEBHOOKS, name)}/deliveries"
    found = [each for each in cli.client.get_list(route, limit=100) if lookup.begins(each["id"], delivery)]
    if len(found) != 1:
        raise NotFound(f'"{delivery}" is not the id of one delivery. See `wakeful webhooks deliveries`.')
    queued = cli.client.request("POST", f"{route}/{found[0]['id']}/redeliver")
    cli.output.done(queued, f"Queued {queued['id']}.", queued["id"])

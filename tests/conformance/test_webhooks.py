import base64

import anthropic

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, newest


def create(webhooks, **fields):
    """The SDK types only an organization's events. A server that has none of those may take a workspace's."""
    try:
        return webhooks.create(enabled_events=["external_key.failed"], **fields)
    except anthropic.BadRequestError as refusal:
        if "does not support" not in refusal.message:
            raise
    return webhooks.create(enabled_events=["vault_credential.refresh_failed"], **fields)


@drives("organization.webhooks")
def test_an_endpoint_shows_each_signing_secret_once(api, make, outside_url):
    webhooks = api.organization.webhooks
    made = make.noted(create(webhooks, url=outside_url, name="Conformance"), webhooks.delete)
    assert (made.url, made.state, made.description) == (outside_url, "enabled", "")
    assert len(base64.b64decode(made.signing_secret.removeprefix("whsec_"))) == 32

    updated = webhooks.update(made.id, state="disabled", description="Off")
    assert (updated.name, updated.state, updated.description) == ("Conformance", "disabled", "Off")
    assert webhooks.retrieve(made.id) == updated
    assert made.id in newest(webhooks.list())
    secret = webhooks.regenerate_signing_secret(made.id).signing_secret
    assert (secret.startswith("whsec_"), secret != made.signing_secret) == (True, True)
    assert "whsec_" not in webhooks.retrieve(made.id).to_json()

    assert webhooks.delete(made.id).webhook_endpoint_id == made.id
    assert_gone(webhooks.retrieve, made.id)

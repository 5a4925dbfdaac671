import anthropic
import pytest


@pytest.fixture
def environments(official):
    return official.beta.environments


def test_an_environment_has_complete_defaults(environments):
    environment = environments.create(name="E")
    assert environment.config.networking.type == "unrestricted"
    assert environment.config.packages.pip == []
    assert environments.list().data[0] == environments.retrieve(environment.id) == environment


def test_an_update_keeps_what_it_omits_and_an_empty_value_removes_only_a_metadata_key(environments):
    config = {
        "type": "cloud",
        "networking": {"type": "limited", "allowed_hosts": ["API.Example.com.", "*.bücher.example"]},
    }
    environment = environments.create(name="E", config=config, metadata={"a": "1", "b": "2"})
    updated = environments.update(environment.id, config={"type": "cloud"}, metadata={"a": ""}, description="")
    assert (updated.config.networking.type, updated.metadata, updated.description) == ("limited", {"b": "2"}, "")
    config["networking"] = {"type": "limited", "allow_package_managers": True}
    networking = environments.update(environment.id, config=config).config.networking
    assert (networking.allowed_hosts, networking.allow_package_managers) == (
        ["api.example.com", "*.xn--bcher-kva.example"],
        True,
    )


def test_an_archived_environment_refuses_updates_and_sessions(environments, official):
    environment = environments.archive(environments.create(name="E").id)
    agent = official.beta.agents.create(name="A", model="m")
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        environments.update(environment.id, name="F")
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        official.beta.sessions.create(agent=agent.id, environment_id=environment.id)


def test_an_environment_is_deleted_only_after_its_sessions(environments, official, wakeful):
    session = official.beta.sessions.retrieve(wakeful.create_session())
    with pytest.raises(anthropic.BadRequestError, match=session.id):
        environments.delete(session.environment_id)
    official.beta.sessions.delete(session.id)
    assert environments.delete(session.environment_id).type == "environment_deleted"
    with pytest.raises(anthropic.NotFoundError):
        environments.retrieve(session.environment_id)

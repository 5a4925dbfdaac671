import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.sandbox.conftest import REGISTRIES
from tests.sandbox.sites import Box
from tests.support import eventually, only
from tests.vault.conftest import variable, vault_with
from tests.vault.outside import API
from wakeful import InvalidRequest
from wakeful.errors import SetupError
from wakeful.ids import new_id
from wakeful.testing import Reply, call


def sessions_of(wakeful, environment_id, count, **fields):
    return [
        Box(wakeful, wakeful.create_session(session={"environment_id": environment_id, **fields})) for _ in range(count)
    ]


def test_a_recipe_is_prepared_once_through_the_proxy_for_all_its_sessions(site):
    site.outside.reset()
    options = {
        "env": {"BIRD": "a 'barn' $owl", "PATH": "/extra:$PATH"},
        "setup": f"python3 -m owl > said; echo {new_id('x')} $BIRD > ~/bird",
    }
    environment_id = site.wakeful.create_environment(REGISTRIES, {"pip": ["owl>=1"], "npm": ["owl"]}, **options)
    first, second, later = sessions_of(site.wakeful, environment_id, 3)
    command = "cat said; cut -d' ' -f2- ~/bird; python3 -m owl; node -e 'require(\"owl\")'; echo ${PATH%%:*}; rm said"
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda box: box.bash(command), (first, second)))
    assert [each.text for each in (*results, later.bash(command))] == ["hoot\na 'barn' $owl\nhoot\nhoot\n/extra\n"] * 3
    assert len([path for _, path, _, _ in site.outside.requests if path.endswith((".whl", ".tgz"))]) == 2
    assert first.bash("touch /opt/packages/x").is_error

    first.client.release(first.session_id)
    assert first.bash("ls; python3 -m owl").text == "hoot\n"  # What it deleted stays deleted.


def test_a_preparation_gets_no_credential_and_keeps_to_the_allow_list(site):
    fields, _ = vault_with(site.wakeful, variable("a-long-secret"))
    setup = f"echo key=$KEY > seen; curl -sS {site.outside.plain_url}/page >> seen # {new_id('x')}"
    (box,) = sessions_of(site.wakeful, site.wakeful.create_environment(setup=setup), 1, **fields)
    seen = box.bash("cat seen").text
    assert "\nkey=\n" in seen
    assert f"does not allow {API}" in seen
    assert "wakeful_placeholder_" in box.bash("echo $KEY").text


@pytest.mark.parametrize(
    "script",
    [
        "\ufeffecho one > a\r\nif true; then\r\n  echo two >> a\r\nfi\r\n",
        "#!/usr/bin/env python3\r\nopen('a', 'w').write('one\\ntwo\\n')",
    ],
    ids=["from Notepad", "with a shebang"],
)
def test_a_setup_script_works_as_people_save_it(site, script):
    assert site.box(setup=script).bash("cat a").text == "one\ntwo\n"


def test_a_failure_shows_its_output_to_model_and_client_and_is_not_cached(site, chat, model):
    environment_id = site.wakeful.create_environment(setup="date +%N; echo oh no >&2; false; echo unreached")
    script = [Reply(call("bash", command="true"))] * 2 + [Reply("Done")]
    events = chat(script, on=site.wakeful, session={"environment_id": environment_id}).turn("Go")
    (first,), (second,) = model.requests[1].results, model.requests[2].results
    assert ("oh no" in first, "did not run" in first, "unreached" in first, first == second) == (
        True,
        True,
        False,
        False,
    )
    assert "oh no" in only("session.error", events)[0].error.message


def test_a_package_name_stays_one_argument(site):
    result = site.box(REGISTRIES, {"pip": ["owl $(id)"]}).bash("true")
    assert (result.is_error, "owl $(id)" in result.text) == (True, True)


def test_a_preparation_shows_its_progress_and_can_be_interrupted(site, chat):
    environment_id = site.wakeful.create_environment(setup=f"echo preparing; sleep 4 # {new_id('x')}")
    session = chat(
        [Reply(call("bash", command="touch ran"))], on=site.wakeful, session={"environment_id": environment_id}
    )
    session.send("Go")
    use = session.until("agent.tool_use")[-1]
    assert next(site.wakeful.client.follow_output(session.id, use.id)) == "preparing\n"
    (result,) = only("agent.tool_result", session.turn({"type": "user.interrupt"}))
    assert "before this call started" in result.content[0].text
    assert session.bash("ls") == ""


def test_an_edit_reaches_new_sessions_only_and_keeps_what_it_omits(site):
    environment_id = site.wakeful.create_environment(env={"A": "old"}, resources={"disk_mb": 99})
    (old,) = sessions_of(site.wakeful, environment_id, 1)
    edited = old.client.request("POST", f"/v1/environments/{environment_id}", {"wakeful": {"env": {"A": "new"}}})
    assert edited["wakeful"] == {"env": {"A": "new"}, "resources": {"disk_mb": 99}}
    assert [box.bash("echo $A").text for box in (old, *sessions_of(site.wakeful, environment_id, 1))] == [
        "old\n",
        "new\n",
    ]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"packages": {"apt": ["jq"]}, "networking": REGISTRIES}, "config.packages.apt: the `local`"),
        ({"image": "debian"}, "wakeful.image: the `local`"),
        ({"packages": {"pip": ["owl"]}}, "allow_package_managers"),
        ({"packages": {"pip": ["--index-url=x"]}, "networking": REGISTRIES}, "config.packages.pip.0"),
        ({"backend": "docker"}, "backends are local"),
        ({"resources": {"memory_mb": 10**6}}, "wakeful.resources.memory_mb: this server allows at most 8192"),
        ({"env": {"HTTPS_PROXY": "x"}}, "needs HTTPS_PROXY for itself"),
        ({"env": {"A": "\0"}}, "wakeful.env.A"),
    ],
)
def test_what_cannot_be_done_is_refused_when_the_environment_is_made(local_site, fields, complaint):
    before = local_site.wakeful.client.request("GET", "/v1/environments?limit=1")["data"]
    with pytest.raises(InvalidRequest, match=complaint):
        local_site.wakeful.create_environment(**fields)
    assert local_site.wakeful.client.request("GET", "/v1/environments?limit=1")["data"] == before


@pytest.mark.slow
def test_a_prepared_recipe_is_removed_once_nothing_uses_it(site, stack):
    wakeful = stack.enter_context(site.installation())
    kept, dropped = (site.box(on=wakeful, setup=f"echo {word} > a") for word in ("kept", "dropped"))

    assert [box.bash("cat a").text for box in (kept, dropped)] == ["kept\n", "dropped\n"]
    assert len(site.templates(wakeful)) == 2
    environment_id = dropped.client.get_session(dropped.session_id).environment_id
    dropped.delete()
    wakeful.client.request("DELETE", f"/v1/environments/{environment_id}")
    wakeful.services[0].stop()
    wakeful.services[0].start()
    wakeful.services[0].wait_until_ready()
    eventually(lambda: len(site.templates(wakeful)) == 1)
    assert kept.bash("cat a").text == "kept\n"


def test_a_preparation_is_not_spoilt_by_deleting_the_session_that_began_it(site, chat):
    setup = f"echo preparing; sleep 3; curl -fsS {site.outside.urls[API]}/simple > got || true # {new_id('x')}"
    environment_id = site.wakeful.create_environment(REGISTRIES, setup=setup)
    first = chat([Reply(call("bash", command="true"))], on=site.wakeful, session={"environment_id": environment_id})
    first.send("Go")
    next(site.wakeful.client.follow_output(first.id, first.until("agent.tool_use")[-1].id))
    first.turn({"type": "user.interrupt"})
    first.api.delete(first.id)
    (second,) = sessions_of(site.wakeful, environment_id, 1)
    assert "owl" in second.bash("cat got").text


@pytest.mark.slow
def test_a_pooled_box_keeps_its_packages_when_its_environment_is_deleted_and_made_again(local_site, stack):
    wakeful, setup = stack.enter_context(local_site.installation(SANDBOX_POOL="1")), "echo kept > /opt/packages/a"
    box = local_site.box(on=wakeful, setup=setup)
    box.bash("true")
    eventually(lambda: len(local_site.boxes(wakeful)) == 3)  # Its own, and one in each pool.
    environment_id = box.client.get_session(box.session_id).environment_id
    box.delete()
    wakeful.client.request("DELETE", f"/v1/environments/{environment_id}")
    stale = next(wakeful.data_dir.glob("sandboxes/*/templates/*")).with_name("stale")
    stale.mkdir()
    wakeful.add("sandbox")  # It prunes as it starts.
    eventually(lambda: not stale.exists())
    time.sleep(0.5)
    assert local_site.box(on=wakeful, setup=setup).bash("cat /opt/packages/a").text == "kept\n"


def test_a_backend_without_a_shell_cannot_be_the_default(local_site, tmp_path):
    package = tmp_path / "wakeful_phone-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: wakeful-phone\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[wakeful.backends]\nphone = wakeful_phone:PhoneBackend\n")
    variables = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}/examples/phone_backend"}
    with (
        pytest.raises(SetupError, match="phone has no shell"),
        local_site.installation(variables=variables, SANDBOX="phone,local"),
    ):
        pass

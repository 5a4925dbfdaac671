import anthropic
import pytest

from tests.api.test_skills import PLAIN, loose
from tests.sandbox.sites import Box
from tests.support import message, official_client
from wakeful.testing import Reply, call

UPLOADS = "/mnt/session/uploads"


@pytest.fixture
def api(site):
    with official_client(site.wakeful) as client:
        yield client.beta


def mounting(site, *resources, **agent):
    return Box(site.wakeful, site.wakeful.create_session(session={"resources": list(resources)}, **agent))


def upload(api, content, **fields):
    return {"type": "file", "file_id": api.files.upload(file=("f", content)).id, **fields}


def store(api, name="User Notes!", **memories):
    store_id = api.memory_stores.create(name=name, description="What users like").id
    for path, content in memories.items():
        api.memory_stores.memories.create(store_id, path=f"/{path}", content=content)
    return {"type": "memory_store", "memory_store_id": store_id}


def memories(api, resource):
    return {
        each.path: each.content for each in api.memory_stores.memories.list(resource["memory_store_id"], view="full")
    }


def cannot_change(box, path):
    folder = path.rpartition("/")[0]
    attempts = f"echo x >> {path}", f"chmod 777 {path}", f"rm -f {path}", f"mv {path} /tmp", f"touch {folder}/new"
    return [box.bash(attempt).is_error for attempt in attempts] == [True] * len(attempts)


def test_files_are_read_only_copies_that_come_and_go_and_outlast_the_box(site, api):
    resources = [
        upload(api, b"a", mount_path="/data/\u00e4 b.csv"),
        upload(api, b"b", mount_path=f"{UPLOADS}/b"),
        upload(api, b""),
    ]
    box = mounting(site, *resources)
    shown = api.sessions.retrieve(box.session_id).resources
    assert [each.mount_path for each in shown] == [
        f"{UPLOADS}/{name}" for name in ("data/\u00e4 b.csv", "b", resources[2]["file_id"])
    ]
    api.files.delete(resources[0]["file_id"])
    assert (
        box.bash(f"cat {UPLOADS}/data/* {UPLOADS}/b {UPLOADS}/file_*").text,
        cannot_change(box, f"{UPLOADS}/b"),
    ) == ("ab", True)

    with pytest.raises(anthropic.BadRequestError, match="overlap"):
        api.sessions.resources.add(box.session_id, **upload(api, b"c", mount_path="b/c"))
    api.sessions.resources.delete(shown[1].id, session_id=box.session_id)
    api.sessions.resources.add(box.session_id, **upload(api, b"c", mount_path="b/c"))
    assert box.bash(f"cat {UPLOADS}/b/c").text == "c"
    fork = box.fork()
    box.delete()
    assert fork.bash(f"cat {UPLOADS}/b/c {UPLOADS}/data/*").text == "ca"


def test_a_hand_that_is_passed_on_has_its_new_sessions_mounts_alone(site, api):
    giver = mounting(site, upload(api, b"secret", mount_path="given"), store(api, note="Private"))
    taker = mounting(site, upload(api, b"own", mount_path="own"))
    giver.bash("true")
    site.wakeful.client.pass_hand(giver.session_id, "main", taker.session_id)
    assert taker.bash(f"find {UPLOADS} /mnt/memory -type f").text == f"{UPLOADS}/own\n"


def test_the_model_is_told_of_its_skills_files_and_memory_and_can_use_them(site, api, model):
    skill = api.skills.create(files=loose(PLAIN))
    resources = upload(api, b"x", mount_path="first"), store(api) | {"instructions": "Be brief"}
    box = mounting(site, *resources, skills=[{"type": "custom", "skill_id": skill.id}])
    api.skills.delete(skill.id)
    model.script = [Reply(call("bash", command="skills/report/scripts/run.sh")), Reply("Done"), Reply("Done")]

    def turn():
        start = box.client.get_session(box.session_id).wakeful.log_length
        box.client.emit_event(box.session_id, message("Go"))
        next(box.client.get_events(box.session_id, start, types=["session.status_idle"], follow=True))
        return model.requests[-1]

    request = turn()
    assert request.results == ["ran\n"]
    assert "report (/workspace/skills/report/SKILL.md): Writes reports" in request.system
    assert "/mnt/memory/user-notes (User Notes!, read_write): What users like Be brief" in request.system
    assert (f"{UPLOADS}/first" in request.system, cannot_change(box, "skills/report/SKILL.md")) == (True, True)
    api.sessions.resources.add(box.session_id, **upload(api, b"y", mount_path="second"))
    assert turn().text == f"Go\n[The user has added the file {UPLOADS}/second.]"


def test_memory_is_saved_with_each_result_and_changes_from_elsewhere_arrive(site, api):
    shared = store(api, kept="1", gone="2")
    first, second, reader = (
        mounting(site, shared),
        mounting(site, shared),
        mounting(site, shared | {"access": "read_only"}),
    )
    folder = "/mnt/memory/user-notes"
    assert [each.bash(f"cat {folder}/*").text for each in (first, second, reader)] == ["21"] * 3
    first.bash(f"cd {folder}; rm gone; mkdir gone; printf 3 > gone/deep; printf 4 > kept")
    assert memories(api, shared) == {"/gone/deep": "3", "/kept": "4"}
    site.wakeful.client.release(second.session_id)
    assert [each.bash(f"cat {folder}/gone/deep {folder}/kept").text for each in (first, second, reader)] == ["34"] * 3
    assert cannot_change(reader, f"{folder}/kept")
    newest = next(iter(api.memory_stores.memory_versions.list(shared["memory_store_id"])))
    assert newest.created_by.session_id == first.session_id
    assert len(list(api.sessions.list(memory_store_id=shared["memory_store_id"]))) == 3

    told = first.bash("printf '\\377' > binary; head -c 200000 /dev/zero > big; ln -s /etc/passwd link").text
    assert [f"NOT SAVED: {folder}/{name}" in told for name in ("binary", "big", "link")] == [True] * 3
    assert list(memories(api, shared)) == ["/gone/deep", "/kept"]


def test_a_memory_takes_the_place_of_emptied_folders_and_a_name_too_long_for_a_file_stops_nothing(site, api):
    shared = store(api, **{"a/b/c": "1"})
    store_id = shared["memory_store_id"]
    boxes = mounting(site, shared), mounting(site, shared | {"access": "read_only"})
    assert [each.bash("cat /mnt/memory/*/a/b/c").text for each in boxes] == ["1", "1"]
    (deep,) = api.memory_stores.memories.list(store_id)
    api.memory_stores.memories.update(deep.id, memory_store_id=store_id, path="/" + "x" * 300)
    api.memory_stores.memories.create(store_id, path="/a", content="2")
    assert [each.bash("cat /mnt/memory/*/a").text for each in boxes] == ["2", "2"]


def test_two_sessions_that_write_one_memory_lose_neither_version(site, api):
    shared = store(api, note="Base\n")
    first, second = mounting(site, shared), mounting(site, shared)
    second.bash("cd /mnt/memory/*; (until [ -e /tmp/go ]; do sleep 0.01; done; sleep 0.3; echo Second > note) &")
    second.bash("touch /tmp/go")
    first.bash("cd /mnt/memory/*; sleep 0.6; echo First > note")
    told = second.bash("cat *").text
    assert (sorted(memories(api, shared).values()), "First" in told, "Second" in told) == (
        ["First\n", "Second\n"],
        True,
        True,
    )


def test_a_fork_has_the_files_of_its_moment_and_a_file_takes_the_place_of_a_folder(site, api):
    many = [upload(api, b"n", mount_path=f"many/{number}") for number in range(3)]
    box = mounting(site, upload(api, b"a", mount_path="data/2024/a"), *many)
    assert box.bash(f"cat {UPLOADS}/data/2024/a {UPLOADS}/many/*").text == "annn"
    (moment,) = site.wakeful.client.get_events(box.session_id, -1)
    api.sessions.resources.delete(api.sessions.retrieve(box.session_id).resources[0].id, session_id=box.session_id)
    api.sessions.resources.add(box.session_id, **upload(api, b"later", mount_path="data"))
    assert box.bash(f"cat {UPLOADS}/data").text == "later"
    fork = Box(site.wakeful, site.wakeful.client.fork(box.session_id, moment.id).id)
    (removal,) = site.wakeful.client.get_events(fork.session_id, types=["resource.removed"])
    assert (fork.bash(f"ls {UPLOADS}").text, removal.data["mount_path"]) == ("many\n", f"{UPLOADS}/data/2024/a")


def test_moving_a_stores_folder_deletes_nothing_and_an_update_waits_for_an_unsaved_file(site, api):
    shared = store(api, note="1")
    first, second, folder = mounting(site, shared), mounting(site, shared), "/mnt/memory/user-notes"
    assert "is back" in first.bash(f"mv {folder} /tmp/moved").text
    assert (memories(api, shared), first.bash(f"cat {folder}/note").text) == ({"/note": "1"}, "1")
    first.bash(f"printf '\\377' > {folder}/note")
    second.bash(f"printf 2 > {folder}/note")
    first.bash(f"printf 1 > {folder}/note")
    assert (memories(api, shared), first.bash(f"cat {folder}/note").text) == ({"/note": "2"}, "2")

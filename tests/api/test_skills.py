import io
import stat
import zipfile

import anthropic
import pytest

from tests.support import LOOKUP, official_client
from wakeful import InvalidRequest, NotFound, Wakeful
from wakeful.ids import new_id
from wakeful.toolset import TOOLSET

TEXT = "---\nname: report\ndescription: Writes reports\n---\nSteps\n"
PLAIN = {"report/SKILL.md": TEXT, "report/scripts/run.sh": "echo ran"}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return [("skill.zip", buffer.getvalue())]


def loose(files):
    return [(name, content if isinstance(content, bytes) else content.encode()) for name, content in files.items()]


LINK = zipfile.ZipInfo("report/link")
LINK.external_attr = (stat.S_IFLNK | 0o777) << 16


@pytest.mark.parametrize("form", [zipped, loose])
@pytest.mark.parametrize(
    "files",
    [
        PLAIN,
        PLAIN | {"__MACOSX/report/._SKILL.md": b"\0\5", "report/.DS_Store": b"\0", ".DS_Store": b"\0"},
        PLAIN | {"report/SKILL.md": "\ufeff" + TEXT.replace("\n", "\r\n")},
        {name.replace("/", "\\"): content for name, content in PLAIN.items()},
        {name.removeprefix("report/"): content for name, content in PLAIN.items()},
        {f"./repo-main/My Skill/{name[7:]}": content for name, content in PLAIN.items()},
        PLAIN | {"report/SKILL.md": "---\ndescription: >\n  Writes\n  reports\n---"},
    ],
    ids=["plain", "macOS", "Notepad", "backslashes", "no folder", "nested", "folded and unnamed"],
)
def test_a_skill_is_the_same_however_it_was_saved(official, form, files):
    skill = official.beta.skills.create(files=form(files))
    version = official.beta.skills.versions.retrieve("latest", skill_id=skill.id)
    assert (skill.display_name, version.name, version.description) == ("report", "report", "Writes reports")
    content = official.beta.skills.versions.download(version.id, skill_id=skill.id).read()
    assert zipfile.ZipFile(io.BytesIO(content)).namelist() == list(PLAIN)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (zipped(PLAIN | {"report/../../evil": "x"}), "is not inside the skill's folder"),
        (zipped(PLAIN | {"/etc/evil": "x"}), "is not inside the skill's folder"),
        (loose(PLAIN | {"report/../evil": "x"}), "is not inside the skill's folder"),
        (zipped(PLAIN | {LINK: "/etc/passwd"}), "report/link is a link"),
        (zipped(PLAIN | {"report/bomb": bytes(31 * 2**20)}), "30 MiB, unpacked"),
        (zipped(PLAIN, zipfile.ZIP_BZIP2), "not compressed with Deflate"),
        (zipped(PLAIN | {"other/file": "x"}), "in one folder"),
        (zipped(PLAIN | {"report/scripts": "x"}), "inside something that is a file"),
        (loose({"report/README.md": TEXT}), "with SKILL.md at its top"),
        (loose({"report/SKILL.md": "# Report"}), "must begin with front matter"),
        (loose({"report/SKILL.md": TEXT.encode("utf-16")}), "not UTF-8"),
        (loose({"report/SKILL.md": TEXT.replace("Writes", "Use: for")}), "is not YAML"),
        (loose({"report/SKILL.md": '---\ndescription: "\\UFFFFFFFF"\n---\n'}), "is not YAML"),
        (loose({"report/SKILL.md": '---\ndescription: "\\U00110000"\n---\n'}), "is not YAML"),
        (loose({"report/SKILL.md": TEXT.replace("name: report", "name: ../x")}), "lower-case letters"),
    ],
)
def test_a_bad_skill_is_refused_with_its_cause(official, files, complaint):
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        official.beta.skills.create(files=files)


def test_a_skill_keeps_its_name_and_one_version_and_needs_the_read_tool(official, wakeful):
    skills = official.beta.skills
    skill = skills.create(files=loose(PLAIN))
    with pytest.raises(anthropic.BadRequestError, match="must stay report"):
        skills.versions.create(skill.id, files=loose({"SKILL.md": TEXT.replace("name: report", "name: other")}))
    newer = skills.versions.create(skill.id, files=loose(PLAIN))
    assert skills.retrieve(skill.id).latest_version_id == newer.id
    skills.versions.delete(newer.id, skill_id=skill.id)
    with pytest.raises(anthropic.BadRequestError, match="only version"):
        skills.versions.delete("latest", skill_id=skill.id)
    with pytest.raises(InvalidRequest, match="needs the `read` tool"):
        wakeful.create_session(tools=[LOOKUP], skills=[{"type": "custom", "skill_id": skill.id}])


def test_the_operator_registers_built_in_skills_for_every_workspace(official, wakeful, stack):
    wanted = [{"type": "anthropic", "skill_id": "xlsx"}]
    with pytest.raises(NotFound, match="its operator can register them"):
        wakeful.create_session(skills=wanted)
    workspace = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("w")})["id"]
    key = official.post(
        "/v1/wakeful/keys",
        body={"name": "K", "role": "admin"},
        cast_to=object,
        options={"headers": {"anthropic-workspace-id": workspace}},
    )
    tenant = stack.enter_context(official_client(wakeful, key["key"])).beta
    with pytest.raises(anthropic.PermissionDeniedError):
        tenant.skills.create(files=loose(PLAIN), extra_body={"builtin_id": "xlsx"})
    official.beta.skills.create(files=loose(PLAIN), extra_body={"builtin_id": "xlsx"})

    assert [(each.id, each.source.type) for each in tenant.skills.list()] == [("xlsx", "anthropic")]
    agent = tenant.agents.create(name="A", model="m", skills=wanted, tools=[{"type": "agent_toolset_20260401"}])
    session = tenant.sessions.create(agent=agent.id, environment_id=tenant.environments.create(name="E").id)
    with Wakeful(wakeful.url, key["key"]) as client:
        assert client.execute(session.id, "bash", {"command": "skills/report/scripts/run.sh"}).text == "ran\n"
    with pytest.raises(anthropic.PermissionDeniedError):
        tenant.skills.delete("xlsx")
    official.beta.skills.delete("xlsx")


def test_a_name_from_macos_keeps_its_accent_and_one_in_another_encoding_is_refused(official):
    ((_, archive),) = zipped(PLAIN | {"report/modXXXle": ""})  # Python would mark a name with an accent as UTF-8.
    skill = official.beta.skills.create(files=[("s.zip", archive.replace(b"XXX", "e\u0300".encode()))])
    stored = official.beta.skills.versions.download("latest", skill_id=skill.id).read()
    assert "report/mod\u00e8le" in zipfile.ZipFile(io.BytesIO(stored)).namelist()
    with pytest.raises(anthropic.BadRequestError, match="in the zip is not UTF-8"):
        official.beta.skills.create(files=[("s.zip", archive.replace(b"XXX", b"\x8a__"))])


def test_a_team_shares_its_coordinators_version_and_no_update_takes_the_read_tool(official, wakeful):
    skill = official.beta.skills.create(files=loose(PLAIN))
    latest = {"type": "custom", "skill_id": skill.id}
    member = official.beta.agents.create(name="M", model="m", skills=[latest], tools=[{"type": TOOLSET}])
    official.beta.skills.versions.create(skill.id, files=loose(PLAIN | {"report/scripts/run.sh": "echo newer"}))
    session_id = wakeful.create_session(
        skills=[latest | {"version": skill.latest_version_id}],
        multiagent={"type": "coordinator", "agents": [member.id]},
    )
    assert wakeful.client.execute(session_id, "bash", {"command": "skills/report/scripts/run.sh"}).text == "ran\n"
    with pytest.raises(anthropic.BadRequestError, match="needs the `read` tool"):
        official.beta.sessions.update(session_id, agent={"tools": [LOOKUP]})

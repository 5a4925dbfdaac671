import io
import zipfile

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, ids, newest


def files_of(description):
    main = f"---\nname: report\ndescription: {description}\n---\n".encode()
    return [("report/SKILL.md", main), ("report/notes.txt", description.encode())]


@drives("skills", "skills.versions")
def test_a_skill_follows_its_latest_version(api, make):
    skills, versions = api.skills, api.skills.versions
    skill = make.noted(skills.create(files=files_of("First"), display_name="Reports"), skills.delete)
    on = {"skill_id": skill.id}
    assert (skill.display_name, skill.source.type) == ("Reports", "custom")
    assert skill.id in newest(skills.list(source="custom"))
    assert make.agent(skills=[{"type": "custom", "skill_id": skill.id}]).skills[0].version == "latest"

    second = versions.create(**on, files=files_of("Second"))
    assert skills.retrieve(skill.id).latest_version_id == second.id
    assert versions.retrieve("latest", **on).description == "Second"
    assert ids(versions.list(**on)) == [second.id, skill.latest_version_id]
    with zipfile.ZipFile(io.BytesIO(versions.download(skill.latest_version_id, **on).read())) as archive:
        assert archive.read("report/notes.txt") == b"First"

    assert versions.delete(second.id, **on).type == "skill_version_deleted"
    assert versions.retrieve("latest", **on).description == "First"
    assert skills.delete(skill.id).type == "skill_deleted"
    assert_gone(skills.retrieve, skill.id)

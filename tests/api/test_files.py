import base64
import hashlib
import os
from pathlib import Path

import anthropic
import psutil
import pytest

from tests.support import eventually, image_block, message, official_client, only, sql
from wakeful.testing import Reply, call

DONE = Reply("Done")


def test_a_file_comes_back_whole_as_a_download_and_its_blobs_go_with_it(official, wakeful):
    content = os.urandom(5_000_000)
    file = official.beta.files.upload(file=("C:\\docs\\r\u00e9sum\u00e9.HTML", content, "application/octet-stream"))
    assert (file.filename, file.mime_type, file.size_bytes, file.scope) == (
        "r\u00e9sum\u00e9.HTML",
        "text/html",
        5_000_000,
        None,
    )
    twin = official.beta.files.upload(file=("twin", content))
    official.beta.files.delete(twin.id)
    stored = "SELECT FROM blobs WHERE hash = $1", hashlib.sha256(content[: 2**18]).digest()
    sql(wakeful, "UPDATE blobs SET check_at = now() WHERE check_at IS NOT NULL")
    eventually(lambda: not sql(wakeful, f"{stored[0]} AND check_at IS NOT NULL", stored[1]))

    response = official.beta.files.download(file.id)
    assert (response.read(), response.headers["content-disposition"][:10]) == (content, "attachment")
    official.beta.files.delete(file.id)
    eventually(lambda: not sql(wakeful, *stored))


def test_a_quote_in_a_name_is_kept(official):
    assert official.beta.files.upload(file=('the "final" 100%.txt', b"")).filename == 'the "final" 100%.txt'


def test_a_fork_and_the_taker_of_a_hand_list_its_outputs_without_a_new_sandbox(official, wakeful):
    client, giver, taker = wakeful.client, wakeful.create_session(), wakeful.create_session()
    client.execute(giver, "write", {"file_path": "/mnt/session/outputs/early", "content": "x"})
    fork = client.fork(giver).id
    client.pass_hand(giver, "main", taker)
    client.execute(taker, "write", {"file_path": "/mnt/session/outputs/late", "content": "y"})
    assert {each.filename for each in official.beta.files.list(scope_id=taker)} == {"early", "late"}
    (output,) = official.beta.files.list(scope_id=fork)
    assert official.beta.files.download(output.id).read() == b"x"
    assert [each.id for each in official.beta.files.list(scope_id=fork)] == [output.id]
    official.beta.files.delete(output.id)
    assert list(official.beta.files.list(scope_id=fork)) == []


def test_files_are_paged_both_ways_and_expire(official, http, wakeful):
    ids = [official.beta.files.upload(file=("empty", b""), expires_in_seconds=3600).id for _ in range(3)]
    assert [each.id for each in official.beta.files.list(limit=1)][:3] == ids[::-1]
    assert [each.id for each in official.beta.files.list(ids=[ids[0], "file_none"])] == ids[:1]
    older = http.get("/v1/files", params={"after_id": ids[2], "limit": 1, "beta": "true"}).json()
    assert (older["last_id"], older["has_more"]) == (ids[1], True)
    assert http.get("/v1/files", params={"before_id": ids[1], "limit": 1}).json()["first_id"] == ids[2]
    official.beta.files.delete(ids[2])
    assert http.get("/v1/files", params={"after_id": ids[2], "limit": 1}).json()["first_id"] == ids[1]
    assert (http.get(f"/v1/files/{ids[2]}").status_code, official.beta.files.list().data[0].id) == (404, ids[1])
    sql(wakeful, "UPDATE files SET expires_at = now() WHERE id = $1", ids[0])
    with pytest.raises(anthropic.NotFoundError):
        official.beta.files.retrieve_metadata(ids[0])


@pytest.mark.parametrize(
    ("request_fields", "complaint"),
    [
        ({"json": {}}, "must be multipart/form-data"),
        ({"files": {"other": b"x"}}, "other: unknown field"),
        ({"files": {"expires_in_seconds": (None, "3600")}}, "file: Field required"),
        ({"files": {"file": b"x"}, "data": {"expires_in_seconds": "5"}}, "must be between 3600"),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=b"}}, "cannot be read"),
    ],
)
def test_a_bad_upload_names_its_cause(http, request_fields, complaint):
    response = http.post("/v1/files", **request_fields)
    assert (response.status_code, complaint in response.text) == (400, True), response.text


def test_an_upload_happens_once_for_an_idempotency_key(http):
    ids = [
        http.post("/v1/files", files={"file": content}, headers={"idempotency-key": "up"}).json().get("id")
        for content in (b"a", b"a", b"b")
    ]
    assert (ids[1], ids[2]) == (ids[0], None)


@pytest.mark.slow
def test_500_mb_go_in_and_out_in_flat_memory_and_more_is_refused(install, tmp_path):
    wakeful, path = install(), tmp_path / "big"
    with path.open("wb") as file:
        for number in range(500):
            file.write(b"%1048576d" % number)
    status = psutil.Process(wakeful.services[0].process.pid)
    before = status.memory_info().rss
    with official_client(wakeful) as official, path.open("rb") as file:
        uploaded = official.beta.files.upload(file=file)
        with official.beta.files.with_streaming_response.download(uploaded.id) as response:
            assert sum(map(len, response.iter_bytes())) == uploaded.size_bytes == 500 * 2**20
        session_id = wakeful.create_session(
            session={"resources": [{"type": "file", "file_id": uploaded.id, "mount_path": "big"}]}
        )
        assert (
            wakeful.client.execute(session_id, "bash", {"command": "tail -c 3 /mnt/session/uploads/big"}).text == "499"
        )
        os.truncate(path, 500 * 2**20 + 1)
        file.seek(0)
        with pytest.raises(anthropic.APIStatusError, match="500 MiB"):
            official.beta.files.upload(file=file)
    peak = int(
        next(line for line in Path(f"/proc/{status.pid}/status").read_text().splitlines() if "VmHWM" in line).split()[1]
    )
    assert peak * 1024 - before < 100 * 2**20


def test_outputs_are_listed_when_the_session_idles_and_follow_the_folder(chat, official, wakeful):
    writing = "cd /mnt/session/outputs; mkdir deep; echo one > deep/a.csv; : > empty; ln -s /etc/passwd link"
    session = chat([Reply(call("bash", command=writing)), DONE])
    session.turn("Go")

    def outputs(session_id=session.id):
        return {
            each.wakeful["path"]: official.beta.files.download(each.id).read()
            for each in official.beta.files.list(scope_id=session_id)
        }

    assert outputs() == {"deep/a.csv": b"one\n", "empty": b""}
    fork = wakeful.client.fork(session.id)
    session.bash("cd /mnt/session/outputs; mv deep moved; echo two > empty")
    assert outputs() == {"moved/a.csv": b"one\n", "empty": b"two\n"}
    (emptied,) = (each for each in official.beta.files.list(scope_id=session.id) if each.filename == "empty")
    official.beta.files.delete(emptied.id)
    wakeful.client.release(session.id)
    assert (session.bash("cat /mnt/session/outputs/empty"), list(outputs())) == ("two\n", ["moved/a.csv"])
    session.bash("echo three > /mnt/session/outputs/empty")
    assert outputs()["empty"] == b"three\n"
    session.api.delete(session.id)
    wakeful.client.provision(fork.id)
    assert (outputs(), outputs(fork.id)) == ({}, {"deep/a.csv": b"one\n", "empty": b""})


def test_messages_and_rubrics_can_name_files(chat, official, model):
    png = base64.b64decode(image_block((8, 8))["source"]["data"])
    image, notes, binary = (
        official.beta.files.upload(file=content).id for content in (png, b"\xef\xbb\xbfNotes", b"\xff\xfe")
    )
    session = chat(
        lambda request: (
            Reply(call("submit_verdict", result="satisfied", explanation="Yes"))
            if "it is done" in request.text
            else DONE
        )
    )

    def naming(kind, file_id):
        return {"type": kind, "source": {"type": "file", "file_id": file_id}}

    session.turn(message([naming("image", image), naming("document", notes)]))
    sources = [block["source"] for block in model.requests[0].messages[0]["content"]]
    assert (sources[0]["media_type"], sources[1]["data"]) == ("image/png", "Notes")
    defined = session.turn(
        {"type": "user.define_outcome", "description": "Do", "rubric": {"type": "file", "file_id": notes}}
    )
    assert only("user.define_outcome", defined)[0].rubric.content == "Notes"
    with pytest.raises(anthropic.BadRequestError, match=r"content\.0\.source: the file is not UTF-8 text"):
        session.send(message([naming("document", binary)]))


def test_text_that_speaks_of_pdfs_is_text(chat, official):
    source = {"type": "file", "file_id": official.beta.files.upload(file=b"A PDF begins with %PDF-1.7").id}
    session = chat([DONE])
    session.turn({"type": "user.message", "content": [{"type": "document", "source": source}]})
    assert session.log("user.message")[0].data["content"][0]["source"]["media_type"] == "text/plain"

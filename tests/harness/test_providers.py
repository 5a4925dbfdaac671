import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import pytest

from tests.conftest import IMPATIENT
from tests.harness.clouds import Answer, Anthropic, Bedrock, Compatible, Foundry, Vertex, aws_exception
from tests.support import image_block, message, only, text
from wakeful.errors import SetupError
from wakeful.jsontext import dumps
from wakeful.settings import load_settings
from wakeful.testing import BrokenStream, Installation, Reply, Stall, call, thinking
from wakeful.testing.installation import free_port, without_credentials
from wakeful_harness import reply as replies
from wakeful_harness.model import open_model

CLOUDS = [Bedrock, Vertex, Foundry]
EVERY = [Anthropic, *CLOUDS, Compatible]
OPUS = {"id": "claude-opus-5-6", "effort": None, "speed": "standard", "inference_geo": None}
DEMANDING = OPUS | {"effort": {"type": "high"}, "speed": "fast", "inference_geo": "global"}
COMPACT, FAST, OTHER_BETA = "compact-2026-09-04", "fast-mode-2026-02-01", "other-2026-01-01"
MARK = {"cache_control": {"type": "ephemeral"}}
DONE = Reply("Done")


@pytest.fixture
async def connect(model, stack, tmp_path, monkeypatch):
    """Gives a stand-in, and a `Model` that calls it. A variable that is None is left unset."""
    async with AsyncExitStack() as models:

        async def open_both(kind, **variables):
            model.script = lambda _: DONE
            server = stack.enter_context(kind(model, tmp_path))
            for name, value in (server.variables() | {"WAKEFUL_DATA_DIR": str(tmp_path)} | variables).items():
                if value is not None:
                    monkeypatch.setenv(name, value)
            return server, await models.enter_async_context(open_model(load_settings()))

        yield open_both


async def ask(client, content="Go", agent=OPUS, betas=(), **fields):
    conversation = {"messages": [{"role": "user", "content": content}], **fields}
    await client.stream(agent, b"," + dumps(conversation)[1:], reply := replies.Reply("request"), betas=betas)
    return reply


def betas_of(request):
    return request.body.get("anthropic_beta") or list(
        filter(None, request.headers.get("anthropic-beta", "").split(","))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "model_id", "caches", "searches"),
    [
        (Bedrock, "global.anthropic.claude-opus-5-6", True, False),
        (Vertex, "claude-opus-5-6", True, True),
        (Foundry, "claude-opus-5-6", True, True),
        (Compatible, "claude-opus-5-6", False, False),
    ],
)
def test_a_session_thinks_calls_tools_and_rides_out_faults(
    chat, model, stack, tmp_path, kind, model_id, caches, searches
):
    found = {"type": "web_search_tool_result", "content": [{"title": "A page", "url": "https://example.com/"}]}
    steps = [
        Reply(thinking("Hm"), call("bash", command="echo hello")),
        Reply(thinking("So"), call("web_search", query="pages")),
        DONE,
    ]
    server = stack.enter_context(kind(model, tmp_path))
    settings = IMPATIENT | {"MODEL_API_KEY": server.variables().get("WAKEFUL_MODEL_API_KEY", "")}
    wakeful = stack.enter_context(Installation(server.url, settings=settings, variables=server.variables()))
    session = chat(
        lambda request: steps[request.turn] if "system" in request.body else Reply(found),
        on=wakeful,
        model={"id": "claude-opus-5-6", "speed": "fast"},
        networking={"type": "unrestricted"},
    )
    server.answers.append(lambda request: Answer(429, {"message": f"Too many from {request.headers}"}))
    model.inject(BrokenStream(Reply("Half"), "error"))
    events = session.turn(message([*text("Go"), image_block((8, 8))]))

    assert events[-1].stop_reason.type == "end_turn"
    errors = [event.error.type for event in only("session.error", events)]
    assert errors == ["model_rate_limited_error", "model_overloaded_error"]
    command, search = (event.content[0].text for event in only("agent.tool_result", events))
    assert command == "hello\n"
    assert ("A page" if searches else "Web search is not available") in search
    assert {request.body["model"] for request in model.requests} == {model_id}
    assert (only("span.model_request_end", events)[-1].model_usage.cache_read_input_tokens > 0) == caches
    written = wakeful.services[0].log.read_text() + repr(session.log())
    assert [each for each in (*server.credentials, "Traceback", "no model key") if each in written] == []


@pytest.mark.parametrize(
    ("kind", "options", "betas", "limit"),
    [
        (Anthropic, "cache_control thinking output_config speed inference_geo", [COMPACT, OTHER_BETA, FAST], 32),
        (Bedrock, "anthropic_version anthropic_beta thinking output_config", [OTHER_BETA], 20),
        (Vertex, "anthropic_version thinking output_config", [COMPACT, OTHER_BETA], 30),
        (Foundry, "cache_control thinking output_config", [COMPACT, OTHER_BETA], 32),
        (Compatible, "", [], 32),
    ],
)
async def test_each_provider_is_sent_only_the_options_that_it_supports(connect, kind, options, betas, limit):
    server, client = await connect(kind)
    assert (await ask(client, agent=DEMANDING, betas=[COMPACT, OTHER_BETA])).complete
    (request,) = server.seen
    assert request.body.keys() - {"model", "stream", "max_tokens", "messages"} == set(options.split())
    assert betas_of(request) == betas
    assert client.max_request_bytes == limit * 1_000_000


@pytest.mark.parametrize("kind", [Bedrock, Vertex, Foundry, Compatible])
async def test_nothing_is_sent_to_a_provider_that_cannot_keep_it_in_the_agents_geography(connect, kind):
    server, client = await connect(kind)
    failure = (await ask(client, agent=OPUS | {"inference_geo": "us"})).failure
    assert ("inference_geo" in failure.message, failure.retryable, server.seen) == (True, False, [])


@pytest.mark.parametrize(("kind", "compacts"), [(kind, kind not in (Bedrock, Compatible)) for kind in EVERY])
async def test_compaction_is_asked_only_of_a_provider_and_model_that_have_it(connect, kind, compacts):
    server, client = await connect(kind)
    answers = [client.compacts(OPUS | {"id": id}) for id in ("claude-opus-5-6", "claude-haiku-4-5", "llama")]
    assert answers == [compacts, False, False]
    reply = await ask(client, betas=[COMPACT], compaction={"type": "summarize"})
    assert reply.complete == compacts
    assert [request.body["compaction"] for request in server.seen] == [{"type": "summarize"}] * compacts


async def test_an_operator_turns_features_on_and_off_and_sets_limits(connect):
    server, client = await connect(
        Compatible,
        WAKEFUL_MODEL_FEATURES="+thinking,compaction -images",
        WAKEFUL_MODEL_MAX_TOKENS="1000",
        WAKEFUL_MODEL_MAX_REQUEST_BYTES="5000",
    )
    await ask(client, [image_block((8, 8))], betas=[COMPACT, OTHER_BETA])
    (request,) = server.seen
    assert (request.body["thinking"], request.body["max_tokens"]) == ({"type": "adaptive"}, 1000)
    assert (betas_of(request), client.compacts(OPUS), client.max_request_bytes) == ([COMPACT], True, 5000)
    assert "The image is not shown" in request.body["messages"][0]["content"][0]["text"]


async def test_blocks_that_a_server_cannot_read_become_text_in_their_place(connect, model):
    server, client = await connect(Compatible)
    note = {"type": "document", "title": "Note", "source": {"type": "text", "media_type": "text/plain", "data": "Hi"}}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}}
    found = {"type": "search_result", "title": "Page", "source": "wiki", "content": text("Fact")}
    use = call("lookup", cache_control="an argument") | {"id": "toolu_1"}
    messages = [
        {"role": "user", "content": [{"type": "compaction", "content": "So far", "signature": "s"}, note, pdf | MARK]},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": [found], **MARK}]},
    ]
    assert (await ask(client, system=[text("Be brief")[0] | MARK], messages=messages)).complete
    first, second, third = (each["content"] for each in server.seen[0].body["messages"])
    unread = "[The document is not shown, because this model's provider cannot read it.]"
    assert first == [*text("So far"), *text("Note\nHi"), *text(unread)]
    assert (second, third[0]["content"]) == ([use], text("Page\nwiki\nFact"))
    assert b"ephemeral" not in server.seen[0].raw


@pytest.mark.parametrize("kind", [Bedrock, Vertex])
async def test_bedrock_and_vertex_get_no_url_source_and_a_cache_mark_on_the_last_block(connect, kind):
    server, client = await connect(kind)
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    await ask(client, [linked, image_block((8, 8))])
    note, image = server.seen[0].body["messages"][0]["content"]
    assert "https://example.com/a.png is not shown" in note["text"]
    assert image == image_block((8, 8)) | MARK


ARN = "arn:aws:bedrock:eu-west-1:000000000000:application-inference-profile/abc"


@pytest.mark.parametrize(
    ("kind", "ids", "asked", "sent"),
    [
        (Bedrock, "", "claude-haiku-4-5-20251001", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        (Bedrock, f"*=eu.anthropic.* claude-opus-5-6={ARN}", "claude-opus-5-6", ARN),
        (Bedrock, f"*=eu.anthropic.* claude-opus-5-6={ARN}", "claude-sonnet-5", "eu.anthropic.claude-sonnet-5"),
        (Vertex, "", "claude-haiku-4-5-20251001", "claude-haiku-4-5@20251001"),
        (Vertex, "", "../../other?x#y", "../../other?x#y"),
        (Bedrock, "", "../../other?x#y", "../../other?x#y"),
        (Foundry, "claude-opus-5-6=my-deployment", "claude-opus-5-6", "my-deployment"),
        (Compatible, "*=qwen3", "claude-opus-5-6", "qwen3"),
    ],
)
async def test_model_ids_become_the_providers_and_stay_in_their_place(connect, model, kind, ids, asked, sent):
    _, client = await connect(kind, WAKEFUL_MODEL_IDS=ids)
    assert (await ask(client, agent=OPUS | {"id": asked})).complete
    assert model.requests[0].body["model"] == sent


@pytest.mark.parametrize("model_id", ["..", ".", "..;x"])
async def test_a_model_id_cannot_climb_out_of_bedrocks_path(connect, model_id):
    server, client = await connect(Bedrock)
    failure = (await ask(client, agent=OPUS | {"id": model_id})).failure
    assert (failure.type, failure.retryable, server.seen) == ("not_found_error", False, [])


def aws(status, name, words="It failed."):
    return Answer(status, {"message": words}, {"x-amzn-ErrorType": f"{name}:http://internal.invalid/"})


def google(status, name, words="It failed."):
    return Answer(status, [{"error": {"code": status, "message": words, "status": name, "details": []}}])


AWS_TOO_LARGE = "Value at 'body' failed to satisfy constraint: Member must have length less than or equal to 25000000"


@pytest.mark.parametrize(
    ("kind", "answer", "error_type", "retryable"),
    [
        (Bedrock, aws(429, "ThrottlingException"), "rate_limit_error", True),
        (Bedrock, aws(400, "ServiceQuotaExceededException"), "rate_limit_error", True),
        (Bedrock, aws(424, "ModelErrorException"), "api_error", True),
        (Bedrock, aws(403, "ExpiredTokenException"), "authentication_error", False),
        (Bedrock, aws(403, "AccessDeniedException"), "permission_error", False),
        (Bedrock, aws(400, "ValidationException"), "invalid_request_error", False),
        (Bedrock, aws(400, "ValidationException", AWS_TOO_LARGE), "request_too_large", False),
        (Bedrock, Answer(200, aws_exception("throttlingException")), "rate_limit_error", True),
        (Bedrock, Answer(200, aws_exception("modelStreamErrorException")), "api_error", True),
        (Bedrock, Answer(200, aws_exception("validationException")), "invalid_request_error", False),
        (Bedrock, Answer(200, b"<html>These are not frames.</html>"), "api_error", True),
        (Vertex, google(429, "RESOURCE_EXHAUSTED"), "rate_limit_error", True),
        (Vertex, google(503, "UNAVAILABLE"), "overloaded_error", True),
        (Vertex, google(401, "UNAUTHENTICATED"), "authentication_error", False),
        (Vertex, google(400, "INVALID_ARGUMENT", "Request payload size exceeds the limit"), "request_too_large", False),
        (Foundry, Answer(429, {"error": {"code": "RateLimitReached", "message": "Wait"}}), "rate_limit_error", True),
        (Foundry, Answer(401, {"error": {"code": "401", "message": "Denied"}}), "authentication_error", False),
        (Foundry, Answer(413, b"<html>Too large</html>"), "request_too_large", False),
        (Foundry, Answer(502, b"x" * 65536, is_endless=True), "api_error", True),
        (Compatible, Answer(400, {"error": "No such field"}), "invalid_request_error", False),
    ],
)
async def test_a_providers_error_becomes_the_messages_apis(connect, kind, answer, error_type, retryable):
    server, client = await connect(kind)
    server.answers.append(answer)
    failure = (await ask(client)).failure
    assert (failure.type, failure.retryable, len(server.seen)) == (error_type, retryable, 1)
    assert (await ask(client)).complete


@pytest.mark.parametrize(
    ("words", "start"),
    [("messages.0.content.1: Bad", "messages.0.content.1"), ("Input is too long for the model.", "prompt is too long")],
)
async def test_a_refusal_begins_with_the_words_by_which_history_is_repaired(connect, words, start):
    server, client = await connect(Bedrock)
    server.answers.append(aws(400, "ValidationException", words))
    assert (await ask(client)).failure.api_message.startswith(start)


@pytest.mark.parametrize("kind", EVERY)
async def test_retry_after_is_kept_and_a_redirect_is_not_followed(connect, kind):
    server, client = await connect(kind)
    server.answers += [Answer(429, headers={"retry-after": "30"}), Answer(307, headers={"location": server.url})]
    assert (await ask(client)).failure.retry_after == 30
    assert "307" in (await ask(client)).failure.message
    assert len(server.seen) == 2


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Stall(), "stopped answering"),
        (Stall(pings=True), "stopped answering"),
        (BrokenStream(DONE, "close"), "ended before"),
        (BrokenStream(DONE, "drop"), "connection to the model failed"),
    ],
)
async def test_a_stream_that_stalls_or_breaks_is_worth_another_try(connect, model, kind, fault, words):
    server, client = await connect(kind, WAKEFUL_MODEL_SILENCE_SECONDS="1", WAKEFUL_MODEL_STALL_SECONDS="1.2")
    model.inject(fault)
    failure = (await ask(client)).failure
    assert (words in failure.message, failure.retryable, len(server.seen)) == (True, True, 1)


async def test_a_cloud_that_cannot_be_reached_is_worth_another_try(connect):
    _, client = await connect(Bedrock, ANTHROPIC_BEDROCK_BASE_URL=f"http://127.0.0.1:{free_port()}")
    failure = (await ask(client)).failure
    assert (failure.type, failure.retryable, "connection" in failure.message) == ("api_error", True, True)


@pytest.mark.parametrize("kind", EVERY)
async def test_a_credential_that_is_quoted_back_is_in_no_message_even_when_cut(connect, kind):
    server, client = await connect(kind)
    server.answers += [
        lambda request: Answer(403, {"message": json.dumps(request.headers)}),
        lambda _: Answer(403, {"message": "x" * 1990 + server.credentials[-1]}),
    ]
    for failure in [(await ask(client)).failure for _ in range(2)]:
        assert "[the model key]" in failure.message
        assert [each for each in server.credentials if each[:8] in repr(failure)] == []


@pytest.mark.parametrize("kind", [*CLOUDS, Compatible])
async def test_anthropics_key_goes_to_no_other_provider(connect, kind):
    server, client = await connect(kind, ANTHROPIC_API_KEY="sk-ant-made-up", WAKEFUL_MODEL_API_KEY=None)
    assert (await ask(client)).complete
    assert "sk-ant" not in repr(server.seen)


async def test_bedrock_takes_an_api_key_in_place_of_a_signature(connect):
    server, client = await connect(Bedrock, AWS_BEARER_TOKEN_BEDROCK="made-up-bedrock-key")
    assert (await ask(client)).complete
    assert server.seen[0].headers["authorization"] == "Bearer made-up-bedrock-key"


async def test_an_expired_token_is_refreshed_while_the_event_loop_runs_on(connect):
    server, client = await connect(Vertex)
    server.token_seconds = 1
    await ask(client)
    server.token_delay, longest_pause = 1, 0
    asking = asyncio.create_task(ask(client))
    while not asking.done():
        before = time.monotonic()
        await asyncio.sleep(0.01)
        longest_pause = max(longest_pause, time.monotonic() - before)
    assert (asking.result().complete, longest_pause < 0.8) == (True, True)
    assert server.seen[0].headers["authorization"] != server.seen[1].headers["authorization"]


async def test_a_revoked_token_is_replaced_for_the_next_try(connect):
    server, client = await connect(Vertex)
    await ask(client)
    server.credentials += ("revokes the one before",)
    failure = (await ask(client)).failure
    assert (failure.type, failure.retryable) == ("authentication_error", True)
    assert (await ask(client)).complete


@pytest.mark.parametrize("has_worked", [False, True])
async def test_a_credential_source_that_fails_is_not_quoted_and_is_retried_if_it_has_worked(connect, has_worked):
    server, client = await connect(Vertex)
    server.token_seconds = 1
    if has_worked:
        await ask(client)
    server.token_refusal = Answer(400, {"error": "invalid_grant", "error_description": "hunter2"})
    failure = (await ask(client)).failure
    assert (failure.type, failure.retryable) == ("authentication_error", has_worked)
    assert ("RefreshError" in failure.message, "hunter2" in repr(failure)) == (True, False)


@pytest.mark.parametrize(
    ("kind", "variables", "advice"),
    [
        (Bedrock, {"AWS_REGION": None}, "needs AWS_REGION"),
        (Bedrock, {"AWS_PROFILE": "absent"}, "absent"),
        (Bedrock, {"ANTHROPIC_BEDROCK_BASE_URL": "nonsense"}, "address is not valid"),
        (Bedrock, {"ANTHROPIC_BEDROCK_BASE_URL": "http://127.0.0.1:port"}, "address is not valid"),
        (Vertex, {"CLOUD_ML_REGION": ""}, "needs CLOUD_ML_REGION"),
        (Vertex, {"ANTHROPIC_VERTEX_PROJECT_ID": None}, "needs ANTHROPIC_VERTEX_PROJECT_ID"),
        (Foundry, {"ANTHROPIC_FOUNDRY_API_KEY": None}, "needs ANTHROPIC_FOUNDRY_API_KEY"),
        (Foundry, {"ANTHROPIC_FOUNDRY_BASE_URL": None}, "needs ANTHROPIC_FOUNDRY_RESOURCE or"),
        (Foundry, {"ANTHROPIC_FOUNDRY_RESOURCE": "also"}, "only one of"),
        (Compatible, {"WAKEFUL_MODEL_BASE_URL": None}, "needs WAKEFUL_MODEL_BASE_URL"),
        (Compatible, {"WAKEFUL_MODEL_PROVIDER": "other"}, "WAKEFUL_MODEL_PROVIDER is not valid"),
        (Compatible, {"WAKEFUL_MODEL_FEATURES": "+telepathy"}, "one of auto_cache"),
        (Compatible, {"WAKEFUL_MODEL_IDS": "qwen3"}, "ID=PROVIDER_ID"),
    ],
)
async def test_a_missing_or_wrong_setting_is_named_at_the_start(connect, kind, variables, advice):
    with pytest.raises(SetupError, match=advice):
        await connect(kind, **variables)


@pytest.mark.slow
@pytest.mark.parametrize(("provider", "module"), [("bedrock", "boto3"), ("vertex", "google.auth")])
def test_a_missing_package_stops_the_server_with_one_line(tmp_path, provider, module):
    program = f"import sys; sys.modules[{module!r}] = None; import wakeful_cli.main; wakeful_cli.main.main()"
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--internal-port", "0"]
    settings = {"WAKEFUL_MODEL_PROVIDER": provider, "WAKEFUL_DATA_DIR": str(tmp_path), "WAKEFUL_SANDBOX": "local"}
    ended = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert f"pip install '.[{provider}]'" in ended.stderr


def test_a_test_installation_inherits_no_cloud_credentials():
    names = ["AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CLIENT_SECRET", "CLOUD_ML_REGION", "PATH"]
    environment = without_credentials(dict.fromkeys(names, "the machine's"))
    assert [name for name, value in environment.items() if value == "the machine's"] == ["PATH"]
    assert environment["AWS_EC2_METADATA_DISABLED"] == "true"


async def test_only_anthropic_needs_a_model_key(connect):
    server, client = await connect(Anthropic, WAKEFUL_MODEL_API_KEY=None)
    failure = (await ask(client)).failure
    assert ("set ANTHROPIC_API_KEY" in failure.message, failure.retryable, server.seen) == (True, False, [])

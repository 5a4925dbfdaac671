from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import IDLE, RUN, eventually, only, request_of, types_of
from wakeful.testing import BrokenStream, HttpError, Reply, Stall, call

DONE = Reply("Done")
RESCHEDULED = ["session.error", "session.thread_status_rescheduled", "session.status_rescheduled"]
HALF_A_REPLY = Reply("Some text", call("bash", command="touch ran"))


def errors_of(events):
    return [(event.error.type, event.error.retry_status.type) for event in only("session.error", events)]


@pytest.mark.parametrize(
    ("fault", "error_type"),
    [
        (HttpError(529), "model_overloaded_error"),
        (HttpError(429, "rate_limit_error"), "model_rate_limited_error"),
        (HttpError(500, "api_error"), "model_request_failed_error"),
        (HttpError(400, "api_error", headers={"x-should-retry": "true"}), "model_request_failed_error"),
        pytest.param(BrokenStream(HALF_A_REPLY, "error"), "model_overloaded_error", id="case 14, error event"),
        pytest.param(BrokenStream(HALF_A_REPLY, "close"), "model_request_failed_error", id="case 14, clean close"),
        pytest.param(BrokenStream(HALF_A_REPLY, "drop"), "model_request_failed_error", id="case 14, dropped"),
        pytest.param(Stall(), "model_request_failed_error", id="case 13, silence", marks=pytest.mark.slow),
        pytest.param(Stall(pings=True), "model_request_failed_error", id="case 13, pings", marks=pytest.mark.slow),
        (
            Reply(call("bash", command="touch ran"), stop_reason="schema_enforcement_failed"),
            "model_request_failed_error",
        ),
        (Reply({"type": "tool_use", "name": "bash", "input": ["no object"]}), "model_request_failed_error"),
    ],
)
def test_a_transient_fault_is_retried_and_leaves_one_message_and_no_call(chat, model, install, fault, error_type):
    model.inject(fault)
    hasty = install(MODEL_SILENCE_SECONDS="3", MODEL_STALL_SECONDS="4") if isinstance(fault, Stall) else None
    events = chat([DONE], on=hasty).turn("Go")
    retry = [*RESCHEDULED, *RUN, *request_of("agent.message")]
    assert types_of(events) == [*RUN, "user.message", *request_of(), *retry, *IDLE]
    assert errors_of(events) == [(error_type, "retrying")]
    assert [event.is_error for event in only("span.model_request_end", events)] == [True, False]
    assert model.requests[0].body == model.requests[1].body


def test_when_retries_run_out_the_session_idles_and_wake_resumes_it(chat, model, wakeful):
    session = chat([DONE])
    model.inject(*[HttpError()] * 3)
    events = session.turn("Go")
    assert [status for _, status in errors_of(events)] == ["retrying", "retrying", "exhausted"]
    assert events[-1].stop_reason.type == "retries_exhausted"

    assert wakeful.client.wake(session.id).woken
    assert types_of(session.until()) == [*RUN, *request_of("agent.message"), *IDLE]
    assert wakeful.client.wake(session.id).reason == "nothing_to_do"


@pytest.mark.parametrize(
    ("fault", "error_type", "cause"),
    [
        (
            HttpError(401, "authentication_error", "not-a-real-key is wrong"),
            "model_request_failed_error",
            "[the model key] is",
        ),
        (
            HttpError(429, "rate_limit_error", "Cap", {"error_code": "enforced_spend_limit_reached"}),
            "billing_error",
            "Cap",
        ),
        (HttpError(500, "api_error", "No", headers={"x-should-retry": "false"}), "model_request_failed_error", "500"),
        (Reply("Odd", stop_reason="from_the_future"), "model_request_failed_error", "from_the_future"),
        (Reply("Cut", stop_reason="model_context_window_exceeded"), "model_request_failed_error", "context window"),
    ],
)
def test_a_lasting_fault_is_shown_at_once_and_the_next_message_works(chat, model, fault, error_type, cause):
    session = chat([DONE])
    model.inject(fault)
    events = session.turn("Go")
    assert errors_of(events) == [(error_type, "exhausted")]
    assert cause in only("session.error", events)[0].error.message
    assert session.turn("Again")[-1].stop_reason.type == "end_turn"


@pytest.mark.parametrize("ending", ["wake", "interrupt"])
def test_a_long_retry_after_is_a_timer_that_a_client_can_cut_short(chat, model, wakeful, ending):
    session = chat([DONE])
    model.inject(HttpError(429, "rate_limit_error", headers={"retry-after": "3600"}))
    session.send("Go")
    session.until("session.status_rescheduled")
    (failed,) = session.log("model.failed")
    assert 3599 < failed.data["retry_at"] - failed.processed_at.timestamp() <= 3600
    assert session.api.retrieve(session.id).status == "rescheduling"

    if ending == "wake":
        wakeful.client.wake(session.id)
    else:
        session.send({"type": "user.interrupt"})
    assert session.until()[-1].stop_reason.type == "end_turn"
    assert len(model.requests) == (2 if ending == "wake" else 1)


def test_case_7_a_call_cut_by_max_tokens_never_runs_and_the_model_is_told(chat, model):
    cut = Reply(
        call("bash", command="touch whole"), call("write", file_path="cut", content="x"), stop_reason="max_tokens"
    )
    session = chat([cut, DONE])
    assert session.turn("Go")[-1].stop_reason.type == "end_turn"
    assert "cut off" in model.requests[1].text
    assert session.bash("ls") == "whole\n"


@pytest.mark.parametrize("stop_reason", ["max_tokens", "pause_turn"])
def test_case_7_continuing_has_a_cap(chat, model, stop_reason):
    session = chat(lambda _: Reply("And so on", stop_reason=stop_reason))
    events = session.turn("Go")
    assert (len(model.requests), events[-1].stop_reason.type) == (4, "retries_exhausted")
    assert stop_reason in only("session.error", events)[0].error.message
    model.inject(DONE)
    assert session.turn("Just stop")[-1].stop_reason.type == "end_turn"


def test_a_refusal_runs_nothing_and_shows_its_details(chat):
    details = {"type": "refusal", "category": "general_harms", "explanation": "No."}
    refusal = Reply(call("bash", command="touch ran"), "I will not.", stop_reason="refusal", stop_details=details)
    session = chat([refusal, DONE])
    events = session.turn("Go")
    assert (events[-1].stop_reason.type, events[-1].stop_details.to_dict()) == ("refusal", details)
    assert only("agent.tool_use", events) == []
    assert session.turn("Something else")[-1].stop_reason.type == "end_turn"


def test_a_retry_does_not_wait_for_a_clients_command(chat, model):
    session = chat([Reply(call("bash", command="touch go")), DONE])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.bash, "until [ -e go ]; do sleep 0.01; done; echo released")
        eventually(lambda: session.log("call.started"))
        model.inject(HttpError())
        session.turn("Go")
        assert waiting.result() == "released\n"

import anthropic
import pytest
from genai_prices import Usage, calc_price

from tests.support import IDLE, LOOKUP, budget_of, eventually, message, only, result_for, sql, stop_reason, types_of
from wakeful import InvalidRequest, Wakeful
from wakeful.errors import SetupError
from wakeful.prices import Prices
from wakeful.testing import Reply, call
from wakeful_harness.policies.repeats import STOP_AT, WARN_AT

DONE = Reply("Done")
DEAR = "x" * 1000  # Over a cent of output, from a model of unknown price.
STEP = Reply(DEAR, call("bash", command="true"))
USAGE = {"input_tokens": 1000, "output_tokens": 500, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 700}


def cost(prices, id, usage=USAGE, **options):
    return prices.spent({"id": id, "speed": "standard", "inference_geo": None} | options, usage)["cost"]


@pytest.mark.parametrize("id", ["claude-opus-5-6", "claude-haiku-5-5", "claude-sonnet-4-5-20250929"])
@pytest.mark.parametrize("read", [0, 98_300, 98_301, 400_000])
def test_a_cost_is_the_one_that_the_price_list_gives(id, read):
    usage = Usage(input_tokens=1700 + read, output_tokens=500, cache_read_tokens=read, cache_write_tokens=700)
    listed = calc_price(usage, id, provider_id="anthropic").total_price * 10**6
    assert 0 <= cost(Prices(None), id, USAGE | {"cache_read_input_tokens": read}) - listed < 1


def test_an_unknown_model_is_never_free_unless_the_operator_says_so(tmp_path):
    (file := tmp_path / "prices.toml").write_bytes(b'\xef\xbb\xbf["my.model"]\r\ninput = 0\r\noutput = 0\r\n')
    prices = Prices(file)
    assert cost(prices, "my.model") == 0
    assert cost(prices, "claude-opus-99") == cost(prices, "llama") >= cost(prices, "claude-fable-5-1")
    assert cost(prices, "llama", speed="fast") > cost(prices, "llama", inference_geo="us") > cost(prices, "llama")
    file.write_text("[m]\ninput = 1\nouptut = 2\n")
    with pytest.raises(SetupError, match=r"WAKEFUL_MODEL_PRICES .* unknown field `ouptut`"):
        Prices(file)


def test_case_11_a_session_stops_at_its_budget_and_can_be_archived(chat, model):
    session = chat(lambda _: STEP, session={"budget": budget_of(1)})
    events = session.turn("Go")
    assert (types_of(events)[-4:], len(model.requests)) == (["agent.tool_result", *IDLE], 1)
    assert events[-3].stop_reason.type == stop_reason(events) == "budget_reached"
    assert events[-2].budget.max_list_cost.amount == "1"

    stopped = session.api.retrieve(session.id)
    assert int(stopped.usage.list_cost.amount) == int(events[-2].usage.list_cost.amount) > 1
    with pytest.raises(anthropic.BadRequestError, match="the session's budget has been reached"):
        session.send("More")
    assert session.wakeful.client.wake(session.id).reason == "budget_reached"
    assert session.api.archive(session.id).stats.active_seconds == stopped.stats.active_seconds
    assert len(model.requests) == 1


@pytest.mark.parametrize("raised", [budget_of(10_000), None])
def test_raising_or_removing_a_budget_resumes_the_turn(chat, model, raised):
    session = chat([STEP, DONE], session={"budget": budget_of(1)})
    session.turn("Go")
    spent = int(session.api.retrieve(session.id).usage.list_cost.amount)
    assert session.api.update(session.id, budget=budget_of(spent - 1)).status == "idle"
    assert session.api.update(session.id, budget=raised).status == "running"
    assert stop_reason(session.until()) == "end_turn"


def test_case_12_spend_shows_during_a_run_and_a_budget_can_be_added_to_it(chat):
    session = chat(lambda _: STEP)
    client = session.wakeful.client
    session.send("Go")
    eventually(lambda: client.get_session(session.id).wakeful.cost_usd > 0.1)
    assert client.set_budget(session.id, 0.05).status == "running"
    assert stop_reason(session.until()) == "budget_reached"


def test_a_call_is_answered_before_the_budget_stops_the_turn(chat, model):
    session = chat([Reply(DEAR, call("lookup"))], tools=[LOOKUP], session={"budget": budget_of(1)})
    events = session.turn("Go")
    assert stop_reason(events) == "requires_action"
    assert stop_reason(session.turn(result_for(only("agent.custom_tool_use", events)[0], "Found"))) == "budget_reached"


@pytest.mark.parametrize("amount", ["0", "-1", "1.5", "007", "9" * 20, 5])
def test_an_amount_is_whole_cents_above_zero(wakeful, amount):
    with pytest.raises(InvalidRequest, match=r"budget\.max_list_cost\.amount"):
        wakeful.create_session(
            session={"budget": {"type": "limit", "max_list_cost": {"amount": amount, "currency": "USD"}}}
        )


@pytest.mark.slow
def test_case_12_the_operators_default_cap_stops_an_unattended_agent(install, chat):
    wakeful = install(SESSION_BUDGET_USD="0.25")
    session = chat(lambda _: STEP, on=wakeful)
    assert stop_reason(session.turn("Go")) == "budget_reached"
    assert 0.25 <= wakeful.client.get_session(session.id).wakeful.cost_usd < 0.3
    assert wakeful.client.fork(session.id).budget == budget_of(25)


@pytest.mark.slow
def test_a_monthly_cap_warns_then_stops_the_workspace_until_it_is_raised_or_the_month_ends(install, chat, model):
    wakeful = install()
    (workspace,) = wakeful.client.request("GET", "/v1/wakeful/workspaces")["data"]
    other = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": "other"})["id"]

    def cap(cents):
        return wakeful.client.request(
            "POST", f"/v1/wakeful/workspaces/{workspace['id']}", {"monthly_cap": budget_of(cents)["max_list_cost"]}
        )

    deleted = chat([Reply(DEAR * 50)], on=wakeful)
    deleted.turn("Go")
    deleted.api.delete(deleted.id)
    spent = int(cap(10_000)["spent_this_month"]["amount"])
    assert spent > 60
    session = chat(lambda _: Reply(DEAR, call("bash", command="sleep 0.1")), on=wakeful)
    cap(spent + 5)
    eventually(lambda: wakeful.client.get_session(session.id).wakeful.monthly_cap == "near")
    assert "default has spent 80% of its monthly cap" in wakeful.services[0].log.read_text()

    assert stop_reason(session.turn("Go")) == "budget_reached"
    with pytest.raises(InvalidRequest, match="the workspace's monthly cap has been reached"):
        wakeful.client.emit_event(wakeful.create_session(), message("Hi"))
    with Wakeful(wakeful.url, wakeful.api_key, other) as client:
        assert client.request("GET", "/v1/wakeful/workspaces")["data"][1]["spent_this_month"]["amount"] == "0"

    cap(int(cap(spent + 5)["spent_this_month"]["amount"]) + 5)
    events = session.until()
    assert (stop_reason(events), bool(only("agent.message", events))) == ("budget_reached", True)
    model.script = lambda _: DONE
    sql(wakeful, "UPDATE spending SET month = month - interval '1 month'")
    assert stop_reason(session.until()) == "end_turn"


def test_an_agent_that_repeats_a_failing_call_is_warned_and_then_stopped(chat, model):
    session = chat(lambda request: Reply(call("bash", command=f"exit_{request.turn % 2}")))
    events = session.turn("Go")
    assert (stop_reason(events), len(model.requests)) == ("retries_exhausted", 2 * STOP_AT - 1)
    assert only("session.error", events)[0].error.wakeful == {"code": "repeated_call"}
    assert [bool(request.text) for request in model.requests[1:]].index(True) == 2 * WARN_AT - 2
    model.script = lambda _: DONE
    assert stop_reason(session.turn("Try something else")) == "end_turn"


def test_a_test_that_fails_again_after_each_edit_is_no_repeat(chat, model):
    steps = [Reply(call("write", file_path="f", content="x")), Reply(call("bash", command="false"))] * (STOP_AT + 1)
    assert stop_reason(chat([*steps, DONE]).turn("Go")) == "end_turn"
    assert not any(request.text for request in model.requests[1:])

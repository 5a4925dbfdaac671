"""Tests an agent on a real Wakeful and a real sandbox, with a scripted model: `pytest examples`."""

from wakeful.testing import HttpError, Installation, Reply, ScriptedModel, call


def test_the_agent_saves_a_greeting_although_the_model_is_overloaded_at_first():
    script = [Reply(call("bash", command="echo hello > greeting.txt")), Reply("Saved.")]
    with ScriptedModel(script) as model, Installation(model.url) as wakeful:
        model.inject(HttpError(529))
        session_id = wakeful.create_session(system="Be brief.")

        wakeful.client.emit_event(session_id, {"type": "user.message", "content": [{"type": "text", "text": "Go."}]})
        idle = next(wakeful.client.get_events(session_id, types=["session.status_idle"], follow=True))

        assert idle.data["stop_reason"] == {"type": "end_turn"}
        assert wakeful.client.execute(session_id, "read", {"file_path": "greeting.txt"}).text == "hello\n"
        assert model.violations == []

import anthropic
import pytest

from tests.support import only
from tests.vault.conftest import UNRESTRICTED, audit_trail, canary, limited, variable
from tests.vault.outside import API, OTHER, UNLISTED
from wakeful.testing import HttpError, Reply, call
from wakeful.toolset import TOOLSET

DONE = Reply("Done")


def tools(**config):
    return [{"type": TOOLSET, "configs": [config]}]


@pytest.fixture
def fetch(box):
    def fetch_with(url, *auths, networking=None, **config):
        script = [Reply(call("web_fetch", url=url)), DONE]
        session = box(*auths, script=script, networking=networking, tools=tools(name="web_fetch", **config))
        (result,) = only("agent.tool_result", session.turn("Go"))
        return result, session

    return fetch_with


def test_a_page_comes_as_readable_text_through_a_redirect_and_carries_no_credential(fetch, outside):
    result, session = fetch(f"{outside.urls[API]}/redirect?to={outside.urls[OTHER]}/page", variable(canary()))
    assert result.content[0].text == f"# Café\n\nSee [the next page]({outside.urls[OTHER]}/next)."
    assert [(each["purpose"], each["host"]) for each in audit_trail(session, 2)] == [("web", API), ("web", OTHER)]
    assert "canary" not in repr(outside.requests)


def test_a_pdf_comes_as_a_document_and_long_text_is_cut(fetch, outside):
    assert fetch(f"{outside.urls[API]}/page/a.pdf")[0].content[0].source.media_type == "application/pdf"
    assert "left out" in fetch(f"{outside.urls[API]}/page", max_content_tokens=5)[0].content[0].text


@pytest.mark.parametrize(
    ("host", "options"),
    [
        (OTHER, {"networking": limited(API)}),
        (OTHER, {"blocked_domains": [OTHER]}),
        (OTHER, {"allowed_domains": [API]}),
        (UNLISTED, {"networking": UNRESTRICTED}),
    ],
)
def test_a_barred_host_is_refused_even_behind_a_redirect(fetch, outside, host, options):
    result, _ = fetch(f"{outside.urls[API]}/redirect?to={outside.urls[host]}/page", **options)
    assert (result.is_error, result.content[0].text[:16]) == (True, "url_not_allowed:")
    assert [request[0] for request in outside.requests] == [API]


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("file:///etc/passwd", "url_not_"),
        ("nonsense", "url_not_"),
        (3, "url: "),
        ("{api}/git/missing", "HTTP 404"),
        ("{api}/zeros?gzip&mib=200", "unsupported_content_type"),
    ],
)
def test_what_cannot_be_fetched_says_why(fetch, outside, url, complaint):
    result, _ = fetch(url.format(api=outside.urls[API]) if isinstance(url, str) else url)
    assert (result.is_error, complaint in result.content[0].text) == (True, True)


def searching(answer):
    def script(request):
        if request.body["tools"][0].get("type") == "web_search_20250305":
            return answer
        return DONE if request.results else Reply(call("web_search", query="owls"))

    return script


def found(*urls):
    results = [{"type": "web_search_result", "url": url, "title": "Owls", "encrypted_content": "x"} for url in urls]
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "owls"}}
    return Reply(use, {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": results}, "They hoot.")


def test_a_search_uses_the_providers_tool_and_its_tokens_are_counted(chat, model):
    config = {"name": "web_search", "blocked_domains": ["ads.example"]}
    session = chat(searching(found("https://owls.example/a")), networking=UNRESTRICTED, tools=tools(**config))
    events = session.turn("Go")
    assert model.requests[1].body["tools"][0]["blocked_domains"] == ["ads.example"]
    assert model.requests[2].results == ["- Owls: https://owls.example/a\n\nThey hoot."]
    in_spans = sum(event.model_usage.output_tokens for event in only("span.model_request_end", events))
    assert session.api.retrieve(session.id).usage.output_tokens == events[-2].usage.output_tokens > in_spans


def test_a_search_leaves_out_what_the_environment_bars(chat, model):
    chat(
        searching(found("https://owls.example/a", "https://sub.owls.example/b")), networking=limited("owls.example")
    ).turn("Go")
    assert model.requests[1].body["tools"][0]["allowed_domains"] == ["owls.example"]
    assert model.requests[2].results == ["- Owls: https://owls.example/a"]


@pytest.mark.parametrize(
    ("option", "searched", "shown"),
    [("allowed_domains", "owls.example/blog", "blog/a"), ("blocked_domains", "owls.example", "blogs")],
)
def test_a_path_narrows_a_domain_of_a_search_but_not_of_a_fetch(chat, official, model, option, searched, shown):
    script = searching(found("https://owls.example/blog/a", "https://owls.example/blogs"))
    domains = {option: ["Owls.example/blog"]}
    chat(script, networking=limited("owls.example"), tools=tools(name="web_search", **domains)).turn("Go")
    assert model.requests[1].body["tools"][0]["allowed_domains"] == [searched]
    assert model.requests[2].results == [f"- Owls: https://owls.example/{shown}"]
    with pytest.raises(anthropic.BadRequestError, match="without a path"):
        official.beta.agents.create(name="A", model="m", tools=tools(name="web_fetch", **domains))


@pytest.mark.parametrize("answer", [HttpError(400, "invalid_request_error", "Unknown tool"), Reply("From memory")])
def test_a_provider_without_search_gets_a_clear_result(chat, model, answer):
    chat(searching(answer), networking=UNRESTRICTED).turn("Go")
    assert model.requests[2].results[0].startswith("Web search is not available with this model provider")


@pytest.mark.slow
def test_a_page_that_would_take_minutes_to_convert_comes_as_bare_text(fetch, outside):
    assert fetch(f"{outside.urls[API]}/list")[0].content[0].text.startswith("x\nx\n")

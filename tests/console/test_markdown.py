import json

import pytest

from wakeful_session.console.markdown import MAX_CHARACTERS, tree_of


def test_markdown_becomes_a_tree():
    assert tree_of("3. *a* `<b>`\n\n```js\nx\n```") == [
        ["ol", {"start": 3}, ["li", {}, ["em", {}, "a"], " ", ["code", {}, "<b>"]]],
        ["pre", {}, "x"],
    ]


@pytest.mark.parametrize(
    "address",
    ["javascript:x", "JaVaScRiPt:x", "&#106;avascript:x", "data:image/png;base64,AA", "//a.example", "/v1/me"],
)
def test_a_link_or_image_with_any_other_scheme_gets_no_address(address):
    assert "href" not in json.dumps(tree_of(f"[a]({address}) ![b]({address}) <{address}>"))


def test_what_nests_too_deeply_stays_text():
    text = "*a **b " * 100 + "b** a* " * 100
    assert tree_of(text) == [["pre", {}, text]]


def test_the_route_needs_a_key_and_refuses_too_much(http):
    assert http.post("/console/markdown", json={"texts": ["a" * MAX_CHARACTERS, "b"]}).status_code == 413
    assert http.post("/console/markdown", json={"texts": []}, headers={"x-api-key": ""}).status_code == 401

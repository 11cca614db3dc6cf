"""The manual's first commands, as they are written."""

import json

from support.manual import output_of_page


def test_the_manual_goes_from_a_clone_to_a_slate(root, tmp_path):
    (tmp_path / "examples").symlink_to(root / "examples")
    text, answers = output_of_page(root / "docs" / "http.md", tmp_path), []
    while text.startswith("{"):
        answer, end = json.JSONDecoder().raw_decode(text)
        text, answers = text[end:], [*answers, answer]
    first, _, _, second = answers
    assert sorted(item["item_id"] for item in first["items"]) == ["a", "b", "d"]
    assert sorted(item["item_id"] for item in second["items"]) == ["b", "d"]
    assert "Request second" in text

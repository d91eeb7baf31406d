"""The URL, Back, and links to what is not there."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_back_undoes_one_move_of_the_slider_at_a_time(file, page):
    file.open("first")
    for epoch in (2, 1):
        file.slider.press("ArrowLeft")
        page.wait_for_url(f"**epoch={epoch}**")
    page.go_back()
    expect(file.moment).to_have_text("epoch 2")
    page.go_back()
    expect(file.moment).to_have_text("epoch 3")

    file.point_at(file.slider, 0.99, 0.5)
    page.mouse.down()
    for share, epoch in ((0.66, 2), (0.33, 1), (0.01, 0)):
        file.point_at(file.slider, share, 0.5)
        page.wait_for_url(f"**epoch={epoch}**")
    page.mouse.up()
    page.go_back()
    expect(file.moment).to_have_text("epoch 3")


def test_a_link_holds_the_search_and_the_sorts(file, page):
    file.open("named", view="matrix").type("bird")
    file.choose("Sort neurons", "by index")
    file.choose("Sort concepts", "by name")
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(file.search).to_have_value("bird")
    expect(file.chosen("Sort neurons")).to_have_text("by index")
    expect(file.stage.locator(".row-labels button")).to_have_text(["animal", "bird"])
    expect(file.chosen("Sort concepts")).to_have_text("by name")
    expect(file.open("named", view="matrix", neuronOrder="odd").chosen("Sort neurons")).to_have_text("by best concept")
    expect(file.search).to_have_value("")


def test_without_a_clipboard_the_link_is_shown(file, page):
    page.add_init_script("delete Navigator.prototype.clipboard")  # as on a page that comes over plain HTTP
    file.open("first").click("Copy link")
    field = page.get_by_role("textbox", name="Link")
    expect(field).to_be_focused()
    assert "epoch=3" in field.input_value()


def test_a_link_to_a_lesser_thing_that_is_missing_says_what_is_shown(file, page):
    expect(file.open("first").messages).to_be_empty()
    file.open("first", concept="unicorn", epoch=99, neuron="x")
    expect(file.messages).to_have_text(
        "The link asks for what is not here: epoch “99”, concept “unicorn”. Shown instead: epoch 3, animal."
    )
    file.show("Sankey")
    expect(file.messages).to_be_empty()
    assert "unicorn" not in page.url


def test_nothing_takes_the_place_of_a_missing_run_or_layer(file, page):
    file.open("first", layer="net.gone", concept="dog")
    expect(page.locator(".page")).to_contain_text("The link asks for the layer “net.gone”, which first lacks.")
    expect(file.concepts).to_have_count(0)
    file.choose("Layer", "net.early")
    expect(file.details.locator("h2")).to_contain_text("dog")

    file.open("gone")
    expect(page.locator(".page")).to_contain_text("The run “gone” is not here.")
    file.choose("Run", "first")
    expect(file.stage).to_contain_text("What happened in first")

    for place, text in [
        ({"other": "gone"}, "The run “gone” is not here."),
        ({"other": "named", "otherLayer": "net.early"}, "the layer “net.early”, which named lacks."),
        ({"by": "seeds", "a": "adam", "b": "gone"}, "The group “gone” is not here."),
    ]:
        expect(file.open("first", view="compare", **place).stage.locator(".problem")).to_contain_text(text)
        expect(file.stage.locator(".verdicts")).to_have_count(0)

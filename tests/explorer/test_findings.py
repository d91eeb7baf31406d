"""The first view, and the views of what a snapshot holds."""

import pytest
from playwright.sync_api import expect

from hint_lightning import load_history
from hint_lightning.hint.pictures.mistakes import confusions
from tests.explorer.runs import LAYER

pytestmark = pytest.mark.slow


def test_the_first_view_names_what_changed_and_leads_to_its_curve(file, site):
    for run, word, other in (("tested", "stronger", "weaker"), ("troubled", "weaker", "stronger")):
        changes = load_history(site.folder / run).changes(LAYER)
        moved = sorted(
            (c for c in changes if changes[c].verdict == word), key=lambda c: -abs(changes[c].after - changes[c].before)
        )
        file.open(run)
        links = file.stage.locator(f".changes.{word} .link")
        expect(links).to_have_count(5)
        expect(links.first).to_have_text(moved[0])
        expect(file.stage.locator(f".changes.{other}")).to_have_count(0)
    file.click(f"Show all {len(moved)}")
    assert sorted(links.all_text_contents()) == sorted(moved)
    file.click(moved[-1], file.stage)
    expect(file.stage.locator("h2")).to_contain_text(f"{moved[-1]} in {LAYER}")

    file.open("named")
    expect(file.stage).to_contain_text("none of 10 concepts got stronger and none got weaker")
    expect(file.stage).to_contain_text("This run was not searched for shortcuts")
    expect(file.stage.locator(".changes, .finding-list")).to_have_count(0)


def test_alarms_and_warnings_lead_to_their_evidence(file, page):
    lines = file.open("troubled").stage.locator(".finding-list li")
    texts = ["Class 'owl' may be recognised by a shortcut", "1 snapshot failed (epoch 2)", "'robin'", "not be examined"]
    expect(lines).to_contain_text(texts)
    expect(file.messages).to_contain_text("The newest snapshot (epoch 2) failed, so the page shows epoch 1.")

    file.click("See the evidence", lines.first)
    expect(page.locator(".exhibits .chosen img")).to_have_attribute("alt", "alarm/owl")
    page.go_back()
    file.click("Go to epoch 1")
    expect(file.details.locator("h2")).to_contain_text("robin")
    expect(file.messages).to_contain_text("fewer than 10 images")
    file.click("See why")
    expect(file.messages).to_have_text("This snapshot has no results: out of memory")

    expect(file.open("narrow").stage).to_contain_text("No concept covers 4 of the 6 classes")


def test_a_test_run_is_no_epoch(file):
    file.open("tested", view="emergence")
    expect(file.moment).to_have_text("epoch 1")
    expect(file.stage.locator(".by-concept .column-labels span")).to_have_text(["0", "1"])
    file.slider.press("End")
    expect(file.moment).to_have_text("test run")
    expect(file.stage.locator(".cursor")).to_be_hidden()


def test_readability_by_layer_and_epoch(file, logs):
    chart = file.open("first", view="emergence", concept="dog").stage.locator(".by-layer .chart")
    file.point_at(chart, 0.3, 0.25)
    value = load_history(logs / "first")[1]["net.early"].score("dog").readability
    expect(file.tooltip).to_contain_text(f"dog in net.earlyepoch 1, step 6readability {value:.3f}"[:-1])
    file.page.mouse.down()
    file.page.mouse.up()
    expect(file.chosen("Layer")).to_have_text("net.early")
    expect(file.moment).to_have_text("epoch 1")
    expect(file.open("named", view="emergence").stage.locator(".by-layer")).to_be_hidden()


def test_reliance_stands_beside_shapley_values(served, site):
    result = load_history(site.folder / "named")[-1].result
    neuron, column = result.top_neurons("dog", by="reliance")[0], result.column("dog")
    share, reliance = result.shapley[neuron, column] / result.shapley[:, column].sum(), result.reliance[neuron, column]
    served.open("named", concept="dog").show("Reliance")
    row = served.stage.locator("tbody tr").filter(has=served.page.get_by_role("button", name=str(neuron), exact=True))
    expect(row.locator(".number")).to_have_text([f"{share:.1%}", f"{reliance:.3f}"])
    served.click(str(neuron), row)
    expect(served.details.locator(".concepts button", has_text="dog")).to_contain_text(f"{reliance:.3f}")
    expect(served.open("attributes", view="reliance").stage).to_contain_text("This layer has no reliance.")
    expect(served.open("phrases", view="reliance").stage).to_contain_text("A callback with phrases measures none.")


def test_a_saved_circuit_is_drawn_and_leads_to_its_neurons(file, site):
    ui, circuit = file, site.circuit
    ui.open("named").show("Circuit")
    expect(ui.stage).to_contain_text("No circuit was saved for this concept.")
    ui.click("dog", ui.stage)
    nodes = ui.stage.locator(".circuit-node")
    expect(nodes.locator("b")).to_have_text([str(neuron) for own in circuit.nodes.values() for neuron in own])
    expect(nodes.first.locator(".crop")).to_have_count(4)
    heaviest = abs(circuit.edges[0].weight)
    expect(ui.stage.locator("path.band")).to_have_count(sum(abs(e.weight) >= 0.05 * heaviest for e in circuit.edges))
    last = circuit.nodes[LAYER][-1]
    expect(nodes.last).to_contain_text(load_history(site.folder / "named")[-1].result.names[last].text)
    nodes.last.click()
    expect(ui.details.locator("h2")).to_contain_text(f"Neuron {last}")


def test_names_stand_wherever_a_neuron_does_and_can_be_searched(served):
    ui, name = served, "<b>tabby</b> + whisker"
    ui.open("named", view="matrix")
    ui.stage.locator(".column-labels button", has_text=f"3 {name}").hover()
    expect(ui.tooltip).to_contain_text("on held-out images with a correlation of 0.61")
    expect(ui.details.locator(".neurons .neuron-name")).to_have_count(10)
    ui.show("Sankey")
    ui.choose("Neurons per concept", "10")
    expect(ui.stage.locator(".sankey-node", has_text=f"neuron 3 {name}")).to_have_count(1)

    ui.type("WHISK")
    expect(ui.view.locator(".hit")).to_have_text([f"neuron 3{name}"])
    expect(ui.concepts).to_have_count(10)
    ui.press("Enter")
    expect(ui.details).to_contain_text(f"{name}The name's held-out correlation is 0.61.")
    ui.type("term 0")  # only a guess
    expect(ui.view.locator(".hit")).to_have_count(0)
    ui.type("0\n")
    expect(ui.details.locator(".answer")).to_have_text("no clear name")
    expect(ui.open("first", view="sankey").view.locator(".neuron-name:not(.hit *)")).to_have_count(0)


def test_the_page_says_what_the_concepts_are_made_of(file):
    for run, concept, summary, own, others in [
        ("attributes", "red", "from attributes", "1 attribute", "without it"),
        ("segments", "animal", "from segments", "2 segments", "with other segments"),
        ("phrases", "red", "2 of them model-labelled", "model-labelled phrase", "without it"),
    ]:
        file.open(run, concept=concept)
        expect(file.stage).to_contain_text(summary)
        expect(file.details).to_contain_text(own)
        expect(file.details.locator("dl")).to_contain_text(others)
        expect(file.details.locator(".masks canvas")).to_have_count(10)
    expect(file.open("phrases", concept="odd").details).not_to_contain_text("model-labelled")


def test_a_concept_shows_its_confusions_and_its_worst_images(served, site):
    result = load_history(site.folder / "troubled")[1].result
    column = result.column("husky")
    worst = confusions(result.image_scores, result.hierarchy, [column])[0].nan_to_num(0).max(0)
    served.open("troubled", concept="husky")
    first = served.details.locator(".confusions button").first
    expect(first).to_have_text(f"{result.concepts[worst.indices]}{worst.values:.0%}")
    labels = [result.hierarchy.classes[image.label] for side in result.mistakes.of(column) for image in side]
    expect(served.details.locator(".wrong figcaption")).to_have_text(labels)
    assert (
        served.details.locator(".wrong img").first.evaluate("image => image.decode().then(() => image.naturalWidth)")
        == 64
    )
    first.click()
    expect(served.details.locator("h2")).to_contain_text(result.concepts[worst.indices])

    served.open("named", concept="vehicle")
    expect(served.details).to_contain_text("No other concept reaches 1%.")
    expect(served.details).to_contain_text("The probe ranks every pictured image rightly.")

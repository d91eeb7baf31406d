"""The main path in a stock Firefox, which only Mozilla's own driver can steer."""

import shutil

import pytest
from marionette_driver import By, Wait, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from hint_lightning import load_history

pytestmark = pytest.mark.slow
FIND_FRAME = """
const inside = (root) => [...(root?.querySelectorAll("*") ?? [])].flatMap((own) => [own, ...inside(own.shadowRoot)]);
return inside(document).find((element) => element.localName === "iframe");
"""


@pytest.fixture
def firefox(tmp_path):
    options = {"headless": True, "workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    offline = {"network.dns.disabled": True}
    driver = Marionette(bin=shutil.which("firefox-esr") or shutil.which("firefox"), port=0, prefs=offline, **options)
    driver.instance.profile.restore = False  # it lies in tmp_path, and would try to tidy up while Python ends
    try:
        driver.start_session()
        driver.set_window_rect(width=1280, height=820)
        driver.timeout.implicit = driver.timeout.page_load = 60
        yield driver
    finally:
        driver.cleanup()


def walk(firefox, result, enter):
    """``enter`` goes into the frame that holds the page."""

    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def see(selector, text):
        wait = Wait(firefox, timeout=60, ignored_exceptions=errors.StaleElementException)
        wait.until(lambda _: text in find(selector).text, message=f"{selector} does not say {text!r}")

    def show(tab):
        firefox.find_element(By.XPATH, f"//*[@role='tab'][.='{tab}']").click()

    enter()
    see(".findings h2", "What happened in named")
    find("input[type=search]").send_keys("dog", Keys.ENTER, Keys.ESCAPE)
    see(".details h2", "dog")
    see(".neurons .name", str(result.top_neurons("dog")[0]))
    find("input[type=range]").send_keys(Keys.HOME)
    see("output", "epoch 0")
    for tab, selector, text in [
        ("Emergence", ".emergence h2", "dog in net.late"),
        ("Sankey", ".sankey-node.chosen", "dog"),
        ("Reliance", ".top-table", "whisker"),
        ("Circuit", ".circuit-head", "net.early"),
        ("Compare", ".verdicts", "vehicle"),
        ("Shapley matrix", ".matrix .row-labels", "vehicle"),
    ]:
        show(tab)
        see(selector, text)
    find(".matrix .chart").send_keys(Keys.ARROW_DOWN)
    see(".tooltip", "· husky")
    find(".matrix .chart").send_keys(Keys.ENTER)
    see(".details h2", "Neuron")
    assert len(firefox.find_elements(By.CSS_SELECTOR, ".patches .crop")) == 4
    firefox.switch_to_frame()
    firefox.execute_script("window.history.back()")  # the driver's own waits for a page load that never comes
    enter()
    see(".concept-panel h2", "dog")
    see("output", "epoch 0")


def test_the_tab_and_the_file(firefox, server, site):
    def enter_the_tab():
        firefox.switch_to_frame()
        firefox.switch_to_frame(Wait(firefox, timeout=60).until(lambda _: firefox.execute_script(FIND_FRAME)))

    result = load_history(site.folder / "named")[-1].result
    firefox.navigate(f"{server.replace('localhost', '127.0.0.1')}#concepts&concepts.run=named")
    walk(firefox, result, enter_the_tab)
    firefox.navigate(f"{site.file.as_uri()}#run=named")
    walk(firefox, result, firefox.switch_to_frame)

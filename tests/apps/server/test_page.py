"""The chat page in headless Chromium."""

import contextlib
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from support.scripted import CONTEXT, write_scripted
from support.server import COMPLETIONS, Server, eventually

pytestmark = pytest.mark.heavy

MARKUP = [
    "<img src=x onerror=",
    "\"document.title='ran'\">",
    "<script>document.title='ran'</script>",
    " &amp; <b>",
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Its sandbox does not start as root or in a container. It can resolve no name, so it stays on loopback.
    for argument in [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
    ]:
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    # With the driver's path given, selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
    return browser.execute_script(script, selector)


def open_page(browser, server):
    """Until the page has connected, which clears any error that it shows."""
    browser.get(server.url)
    eventually(find(browser, "#backend").is_enabled)


def ask(browser, question):
    """The figures below the reply, once it is complete."""
    find(browser, "#prompt").send_keys(question, Keys.ENTER)
    eventually(find(browser, "#send").is_displayed)
    return texts(browser, ".figures")[-1:]


def test_a_conversation_with_a_key_markup_and_a_swap(aprhost, browser, test_data, tmp_path):
    template = test_data("templates/Qwen-Qwen3.jinja").read_text()
    model = write_scripted(tmp_path / "marker.gguf", ["<think>\n<i>hm", "\n</think>\n\n", *MARKUP], template)
    with Server(aprhost, model, "--api-key", "other", "--admin-key", "k") as server:
        browser.get(server.url)
        eventually(find(browser, "#key").is_displayed)
        find(browser, "#key").send_keys("k", Keys.ENTER)
        eventually(find(browser, "#backend").is_enabled)

        assert re.fullmatch(r"6 tokens · [\d.]+ tokens/s · cpu", ask(browser, "<u>one</u>")[0])
        Select(find(browser, "#backend")).select_by_value("reference")
        eventually(find(browser, "#backend").is_enabled)
        assert ask(browser, "two")[0].endswith("reference")

        assert texts(browser, ".text") == ["<u>one</u>", "".join(MARKUP), "two", "".join(MARKUP)]
        assert [text.strip() for text in texts(browser, ".reasoning")] == ["<i>hm"] * 2
        assert texts(browser, "#messages :is(img, script, b, i, u)") == []
        assert browser.title == "marker"
        loaded = browser.execute_script(
            "return performance.getEntriesByType('resource').map(entry => entry.name)"
        )
        assert loaded and all(url.startswith(server.url) for url in loaded)


def test_a_client_without_the_admin_key_sees_the_backend_but_cannot_change_it(aprhost, browser, greeter):
    with Server(aprhost, greeter, "--admin-key", "k") as server:
        browser.get(server.url)
        eventually(lambda: "admin key" in find(browser, "#backend").get_attribute("title"))
        assert not find(browser, "#backend").is_enabled()
        assert ask(browser, "one")[0].endswith("cpu")


def test_earlier_turns_are_sent_and_an_error_gives_the_question_back(aprhost, browser, greeter):
    with Server(aprhost, greeter, "--context", 64) as server:
        open_page(browser, server)
        ask(browser, "one")
        ask(browser, "two")
        assert "context of 64" in find(browser, "#error").text
        assert texts(browser, ".text") == ["one", "Hello there, world"]
        find(browser, "#clear").click()
        ask(browser, "")
        assert texts(browser, ".text") == ["two", "Hello there, world"]


def test_the_page_sends_only_the_temperature_that_the_user_sets_and_skips_pings(aprhost, browser, greeter):
    with Server(aprhost, greeter) as server:
        open_page(browser, server)
        browser.execute_script(
            """const plain = fetch;
            window.fetch = async (path, options) => {
              window.sent = JSON.parse(options.body);
              return new Response(": keep-alive\\n\\n" + await (await plain(path, options)).text());
            };"""
        )
        ask(browser, "one")
        assert set(browser.execute_script("return sent")) == {"model", "messages", "stream", "stream_options"}
        assert texts(browser, ".text") == ["one", "Hello there, world"]
        find(browser, "#show-settings").click()
        find(browser, "#temperature").send_keys("0")
        ask(browser, "two")
        assert browser.execute_script("return sent.temperature") == 0


def test_stop_cancels_the_request(aprhost, browser, greeter):
    endless = {"prompt": "a", "ignore_eos": True, "max_tokens": CONTEXT, "n": 128}
    with Server(aprhost, greeter, "--parallel", 1, "--context", CONTEXT) as server:
        open_page(browser, server)
        with contextlib.closing(server.start(COMPLETIONS, endless)):
            server.wait_for("aprhost_sequences_running", 1)
            find(browser, "#prompt").send_keys("one", Keys.ENTER)
            server.wait_for("aprhost_requests_in_progress", 2)
            find(browser, "#stop").click()
            server.wait_for("aprhost_requests_in_progress", 1)
        eventually(find(browser, "#send").is_displayed)
        assert not find(browser, "#error").is_displayed()

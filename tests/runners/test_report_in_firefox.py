"""The report in Firefox: its figures, links, printing, a phone's width and the keyboard."""

import base64
import io
import shutil
import socket
from pathlib import Path

import pyarrow.compute as pc
import pypdf
import pytest
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from support import FLIGHTS

# Whatever Firefox would ask of its maker goes to a proxy on loopback, where nothing listens.
OFFLINE = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 9,
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
}
IS_IN_SIGHT = """
    const box = arguments[0].getClientRects()[0];
    return arguments[0].contains(document.elementFromPoint(box.x + 2, box.y + box.height / 2));
"""


@pytest.fixture
def firefox(command, tmp_path):
    """On the drift of 3 features by 3 keys."""
    columns = "--columns=air_time,distance,dep_delay"
    command("compare", FLIGHTS, "--reference", FLIGHTS, columns, "--by=origin", "--report=r.html")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        _, port = spare.getsockname()
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    browser = Marionette(
        bin=str(Path(program).resolve()),
        port=port,
        headless=True,
        prefs=OFFLINE,
        workspace=str(tmp_path),
    )
    try:
        browser.start_session()
        browser.navigate(Path("r.html").resolve().as_uri())
        yield browser
    finally:
        browser.cleanup()


def test_figures_printing_and_the_keyboard(firefox, flights):
    of_jfk = flights.filter(pc.field("origin") == "JFK")["air_time"]
    rows = [row.text for row in firefox.find_elements("css selector", "#overview tbody tr")]
    [row] = [text for text in rows if "air_time" in text and "JFK" in text]
    assert len(rows) == 9 and f"{pc.count(of_jfk).as_py():,}" in row

    printed = base64.b64decode(firefox._send_message("WebDriver:Print", {}, key="value"))
    texts = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(printed)).pages]
    assert "".join(texts).count("Distribution") == 9 and all(map(str.strip, texts))

    firefox.set_window_rect(width=1280, height=350)
    links = firefox.find_elements("css selector", "#overview a")
    firefox.execute_script("arguments[0].focus()", [links[-1]])
    for link, previous in zip(links[:0:-1], links[-2::-1], strict=True):
        link.send_keys(Keys.SHIFT, Keys.TAB)
        assert firefox.get_active_element() == previous
        assert firefox.execute_script(IS_IN_SIGHT, [previous])


def test_links_on_a_phone(firefox):
    # A window cannot be so narrow, but a frame can.
    Path("phone.html").write_text('<iframe src="r.html" width="390" height="600"></iframe>')
    firefox.set_window_rect(width=800, height=900)
    firefox.navigate(Path("phone.html").resolve().as_uri())
    firefox.switch_to_frame(0)
    for position, link in enumerate(firefox.find_elements("css selector", "#overview a")):
        name = link.text
        link.click()
        heading = firefox.find_element("css selector", f"#f{position} h2")
        assert heading.text == name and firefox.execute_script(IS_IN_SIGHT, [heading])
    assert position == 8
    assert firefox.execute_script("return document.documentElement.scrollWidth") <= 390

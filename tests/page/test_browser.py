"""The page in headless Chromium. tests/monitoring/test_demo.py opens the demo's."""

import contextlib
import http.client
import http.server
import signal
import threading
from types import SimpleNamespace

import pytest
from bench import host_with_redis
from exporter.harness import Exporter

from admit.util.units import GIB
from admit.util.users import current_user
from page.browser import PHONE, WALL
from page.pool import WrittenHost, fill, writer
from support import until
from support.plain import gpu, instance

HOSTILE = (
    "<img src=x onerror=alert(1)>",
    "\"'></option><script>alert(2)</script>",
    "__proto__",
    "javascript:alert(3)&user=#",
    "W" * 200,
)
# The least contrast between any text and the nearest background behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const pairs = [...document.querySelectorAll("body *")]
    .filter((e) => [...e.childNodes].some((node) => node.data?.trim()))
    .map((e) => `${getComputedStyle(e).color}|${behind(e)}`);
  return Math.min(...[...new Set(pairs)].map((pair) => pair.split("|").map(luminance))
    .map(([a, b]) => Math.max(a / b, b / a)));
}"""


@pytest.fixture(scope="module")
def fifty():
    """49 written hosts, and the exporter's own with two free GPUs."""
    with host_with_redis(2) as (host, redis):
        fill(redis, 49)
        yield SimpleNamespace(url=Exporter(host, interval="1s").url, redis=redis)


@contextlib.contextmanager
def reverse_proxy(exporter, prefix):
    """The address of a proxy that serves the exporter under `prefix`, and nothing elsewhere."""

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            address = exporter.url.removeprefix("http://")
            with contextlib.closing(http.client.HTTPConnection(address)) as upstream:
                try:
                    upstream.request("GET", "/" + self.path.removeprefix(prefix))
                    reply = upstream.getresponse()
                except OSError:
                    return self.send_error(502)
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(reply.read())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{prefix}"
        server.shutdown()


def test_an_idle_host_fills_up_behind_a_proxy_for_a_viewer_whose_clock_is_wrong(host, export, tab):
    exporter = export(host)
    tab.page.clock.set_system_time("2001-01-01")
    with reverse_proxy(exporter, "/lab/gpus/") as url:
        tab.open(url).fits("idle")
        assert tab.texts(".offer") == ["2 free H100 80GB HBM3 79.6G node0 GPU 0, 1"]
        assert tab.text("#scope") == "This host alone · 2 devices"
        assert tab.texts(".empty") == [
            "Nobody is waiting.",
            "No sweep is running.",
            "Nothing is stale or broken.",
        ]
        assert tab.page.title() == "2 free · admit"

        host.hold("train", "-n", 2, "--time-limit", "150m")
        host.wait_in_line("next")
        tab.shows("#queue", "next").shows("#queue", "wants 1 GPU on node0 · could start within")
        assert "Nothing is free on node0 A GPU is released within 2h" in tab.text(".offer")
        assert tab.texts(".tile .who") == [f"{current_user()} train"] * 2
        assert tab.text("#notice") == ""

        exporter.stop()
        tab.shows("#notice", "The exporter gives no status (HTTP 502)")


def test_it_says_when_redis_is_down_and_when_the_exporter_hangs_dies_and_returns(
    make_host, redis, export, tab
):
    host = make_host(redis=redis)
    exporter = export(host)
    tab.page.clock.install()
    tab.open(exporter.url).shows("#scope", "1 host ·")
    redis.kill()
    tab.shows("#notice", "Redis can't be read. This is one host alone").fits("outage")
    assert tab.texts(".tile .state") == ["free", "free"]
    assert tab.texts(".empty") == ["Not known while Redis can't be read."] * 3
    tab.open(f"{exporter.url}/?host=node0,other&user=vision")
    assert tab.texts(".empty")[:2] == [
        "other: not known while Redis can't be read.",
        "vision is on no GPU here; other hosts are not known.",
    ]
    tab.open(exporter.url)
    redis.start()  # empty, so the pool has no host until the exporter has written to it again
    until(lambda: tab.text("#notice") == "" and tab.texts(".tile"))

    exporter.process.send_signal(signal.SIGSTOP)
    tab.page.wait_for_timeout(100)  # for an answer that was already on its way
    tab.page.clock.fast_forward(15_000)
    tab.shows("#notice", "What is shown is old")
    exporter.process.kill()
    tab.shows("#notice", "The exporter does not answer.").fits("gone")
    assert tab.page.title() == "No answer · admit"
    assert len(tab.texts(".tile")) == 2

    export(host, "--listen", exporter.url.removeprefix("http://"))
    tab.page.clock.fast_forward(4000)
    until(lambda: tab.text("#notice") == "")


def test_fifty_hosts_offer_only_what_would_be_granted_and_name_each_trouble(fifty, tab):
    tab.open(fifty.url).fits("fifty")
    assert len(tab.texts(".host")) == 50
    assert tab.page.is_checked("#compact")
    tab.page.click(".offer .more")
    sevenths = [f"gpu{number} GPU 6, 7" for number in range(7, 50, 7)]
    share = "gpu2 GPU 6 (65G) A100-SXM4-80GB"
    assert tab.texts(".offer li") == [*sevenths, "gpu5 GPU 7", "node GPU 0, 1", share]
    assert tab.texts(".summary .state") == [
        *("17 free", "1 kept", "371 leased", "1 busy", "1 drained", "1 unhealthy", "2 unknown")
    ]
    assert tab.texts("#troubles p.top") == [
        "gpu6 silent",
        "gpu4 GPU 7 unhealthy",
        "gpu3 GPU 6 intruder",
        "gpu2 GPU 6 over its share",
        "gpu1 GPU 6 stale",
    ]
    assert tab.text(".kinds") == "1 silent · 1 unhealthy · 1 intruder · 1 over its share · 1 stale"
    for size in WALL, {"width": 1080, "height": 1920}:  # with a long queue, and 50 hosts
        tab.page.set_viewport_size(size)
        assert tab.is_in_view(tab.page.locator("#troubles"))
    assert "fan to be replaced · by admin" in tab.text("#drains")

    tab.page.uncheck("#compact")
    tiles = tab.texts(".tile")
    for number, words in {
        6: "stale: idle for 3h Mem 60G/80G Load 0%",
        7: "GPU 7 kept for robotics wide",
        14: "over its share: uses 15G of 8G room: 65G",
        15: "GPU 7 busy guest blender pid 1070 · 9G",
        22: "intruder, strayed from fold",
        30: "GPU 6 drained drained by admin: fan to be replaced",
        31: "GPU 7 unhealthy fallen off the bus",
        47: "GPU 7 unknown Mem ?/80G Load ?",
    }.items():
        assert words in tiles[number]
    backgrounds = set()
    for scheme in ("light", "dark"):
        tab.page.emulate_media(color_scheme=scheme)
        assert tab.page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.add(tab.page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_filters_live_in_the_address(fifty, tab):
    tab.open(f"{fifty.url}/?user=+Guest")
    assert tab.filter("User").input_value() == "guest"
    assert tab.texts(".tile .who") == ["guest blender"]
    assert "15 free" in tab.text(".offer")

    tab.filter("User").select_option("robotics")
    tab.page.click(".host a >> text='gpu1'")
    assert tab.page.url == f"{fifty.url}/?user=robotics&host=gpu1"
    assert tab.texts(".host h3") == ["gpu1"]
    assert tab.texts(".tile .state") == ["leased", "leased", "kept"]
    assert tab.texts("#queue .who") == ["robotics wide"]
    tab.page.go_back()
    tab.shows(".hosts", "gpu48")

    tab.open(f"{fifty.url}/?host=gone&user=nobody")
    assert "No host is named gone." in tab.text(".where")
    assert tab.filter("Host").input_value() == "gone"

    tab.open(f"{fifty.url}/?host=GPU6.lab.example")
    assert tab.filter("Host").input_value() == "gpu6"
    assert tab.text(".offer") == "Not known No exporter reports on gpu6."
    tab.open(f"{fifty.url}/?host=gpu1,+gpu2&host=gone")
    assert tab.texts(".host h3") == ["gpu1", "gpu2"]
    assert "No host is named gone." in tab.text(".where")


def test_offers_go_by_model_and_size_and_long_text_opens_and_hides_no_id(
    make_host, redis, export, tab
):
    name = "-".join(f"word{number}" for number in range(29))
    with writer(redis) as machine:
        host = WrittenHost(machine, "a.lab.example")
        for index, gibs in enumerate((16, 32, 31.7)):
            host.devices[index] = gpu(index, name="Tesla V100", memory_total=int(gibs * GIB))
        host.devices[4:] = instance(4, 0), instance(5, 0, name="NVIDIA H100 MIG 1g.10gb")
        lease = host.lease(3, "vision", name, idle=3600)
        host.publish()
    tab.page.set_viewport_size(PHONE)
    tab.open(export(make_host(redis=redis)).url + "/?host=a")
    assert [text.partition(" a.lab")[0] for text in tab.texts(".offer")] == [
        "2 free Tesla V100 31.7G",
        "1 free Tesla V100 16G",
        "1 free A100-SXM4-80GB MIG 1g.10gb 10G",
        "1 free H100 MIG 1g.10gb 10G",
    ]
    tab.page.locator("#troubles").scroll_into_view_if_needed()
    assert tab.is_in_view(tab.page.get_by_text(lease.id))
    for selector in "#troubles .reason", ".tile .who":
        text = tab.page.locator(selector)
        is_cut = "(text) => text.scrollHeight > text.clientHeight + 1"
        assert text.evaluate(is_cut)
        text.click()
        with tab.page.expect_response("**/status.json"):
            assert name in text.inner_text()
        assert not text.evaluate(is_cut)


def test_a_refresh_keeps_scroll_focus_and_selection_and_a_hidden_tab_asks_nothing(
    make_host, redis, export, tab
):
    fill(redis, 7)
    tab.page.clock.install()
    tab.open(export(make_host(redis=redis)).url + "/?view=full")
    tab.page.evaluate("""() => {
        const host = document.querySelectorAll(".host")[3];
        host.querySelector("a").focus();
        getSelection().selectAllChildren(host.querySelector(".who"));
        host.scrollIntoView();
    }""")
    state = """[document.activeElement.textContent, String(getSelection()),
        Math.round(document.activeElement.getBoundingClientRect().top)]"""
    before = tab.page.evaluate(state)
    assert before[:2] == ["gpu4", "biology fold"]
    with writer(redis) as machine:
        above = WrittenHost(machine, "gpu0")
        above.lease(0, "vision", "newcomer")
        above.publish()
    tab.shows(".hosts", "newcomer")
    assert tab.page.evaluate(state) == pytest.approx(before, abs=1)

    set_hidden = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    tab.page.evaluate(set_hidden, True)
    tab.page.clock.run_for(1000)  # a request that was just made is heard of meanwhile
    asked = len(tab.requests)
    tab.page.clock.run_for(30_000)
    assert len(tab.requests) == asked
    with tab.page.expect_request("**/status.json"):
        tab.page.evaluate(set_hidden, False)


def test_hostile_names_stay_text(make_host, redis, export, tab):
    with writer(redis) as machine:
        for text in (*HOSTILE, "left\u202eright\x1b[2J"):
            written = WrittenHost(machine, text)
            written.intrude(1, text, text, written.lease(0, text, text, idle=3600))
            written.intrude(0, text, text)
            written.drain(2, text, text)
            written.wait(text, text, text, keeps=3)
            written.publish()
    tab.open(export(make_host(redis=redis)).url).fits("hostile")
    assert tab.page.locator("main :is(img, script), select script").count() == 0
    assert "left\\u202eright\\u001b[2J" in tab.texts(".host h3")
    for text in HOSTILE:
        for part in (".host h3", ".tile .user", "#queue .user", "#drains"):
            assert text in tab.text(part)
    for text in HOSTILE:
        tab.filter("Host").select_option(text)
        tab.filter("User").select_option(text)
        assert tab.texts(".host h3") == [text]
        assert text in tab.text("#troubles")
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>'")
    tab.errors[:] = [error for error in tab.errors if "TrustedHTML" not in error]


@pytest.mark.soak
def test_a_thousand_hosts_are_drawn_only_in_part(make_host, redis, export, tab):
    fill(redis, 999, waiters=10)
    tab.open(export(make_host(redis=redis), interval="10s").url).fits("thousand")
    assert "1,000 hosts" in tab.text("#scope")
    assert (len(tab.texts(".host")), len(tab.texts("#queue li"))) == (60, 6)
    tab.page.click(".devices .more")
    assert len(tab.texts(".host")) == 110
    tab.filter("Host").select_option("gpu999")
    assert len(tab.texts(".tile")) == 8

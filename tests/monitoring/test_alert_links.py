"""The links in a message that a real rule has caused, as someone on another machine gets them."""

import html
import http.client
import http.server
import re
import urllib.request

import pytest

from admit.util.address import Address
from admit_exporter.runbooks import address_metric
from support import until

from .lab_servers import Servers
from .prometheus import series
from .receivers import MailServer, Webhook, fill_in, serving
from .setting_up import prepare, write_program


class Network(http.server.BaseHTTPRequestHandler):
    """A proxy that stands for the lab's network, on which only node1.lab.test is known."""

    def do_GET(self):
        port, path = re.fullmatch(r"http://node1\.lab\.test:(\d+)(/[^#]*).*", self.path).groups()
        connection = http.client.HTTPConnection("127.0.0.1", int(port))
        connection.request("GET", path, headers=dict(self.headers))
        answer = connection.getresponse()
        self.send_response_only(answer.status)
        for header in answer.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.read())
        connection.close()


def test_every_link_in_the_chat_and_the_mail_is_for_another_machine(host):
    prepare(host, "Host alias\n  HostName node1.lab.test\n").env["ADMIT_HOSTS"] = "alias"
    write_program(host, "grafana", "exit 1")  # it need only be installed
    servers = Servers(host, "--listen=grafana=head.lab.test:3000")
    with serving(Webhook) as chat, serving(MailServer) as mail, serving(Network) as network:
        fill_in(servers.folder / "alertmanager.yml", chat, mail)
        servers.edit("alertmanager.yml", "group_wait: 30s", "group_wait: 0s")
        through = f"    proxy_url: http://{network.address}\n    basic_auth:"
        servers.edit("prometheus/prometheus.yml", "    basic_auth:", through)
        for name in servers.at:
            servers.start(name)
        holder = host.hold("train")
        until(lambda: series(servers.at["prometheus"], "admit_lease_info"))
        host.kill_stand_ins()
        holder.kill()
        host.finish("train")
        lost = until(lambda: [m for m in chat.chat if m["title"] == "FIRING: AdmitLeaseLost"])[0]
        letter = until(lambda: [m for m in mail.letters if "without a release" in m["Subject"]])[0]

        exporter = servers.at["exporter"].replace("127.0.0.1", "node1.lab.test")
        runbook = f"http://{exporter}/docs/lab/alerts.md#admitleaselost"
        dashboard = f"http://head.lab.test:3000/d/admit-host?var-host={host.name}"
        silence = (
            "http://head.lab.test:3000/alerting/silence/new?alertmanager=Alertmanager"
            f"&matcher=alertname%3DAdmitLeaseLost&matcher=host%3D{host.name}"
        )
        links = re.findall(r"""https?://[^|\s']+""", html.unescape(str(lost)))
        assert set(links) == {runbook, dashboard, silence}
        assert lost["title_link"] == runbook
        (part,) = letter.iter_parts()
        assert re.findall(r"http\S+", part.get_content()) == [runbook, dashboard]

        proxy = urllib.request.ProxyHandler({"http": f"http://{network.address}"})
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "")
            page = urllib.request.build_opener(proxy).open(runbook).read().decode()
    assert '<h3 id="admitleaselost">' in page
    assert not re.search('href="[^#]', page)


@pytest.mark.parametrize("scraped_as", ["127.0.0.1:1", "localhost:1", 'a"} 1\nb', ""])
def test_an_exporter_that_is_scraped_by_no_useful_name_gives_its_own_if_it_has_one(scraped_as):
    assert address_metric("http", scraped_as, Address("127.0.0.1", 19400)) == b""
    said = address_metric("https", scraped_as, Address("192.0.2.7", 19400))
    assert said.endswith(b'_info{url="https://192.0.2.7:19400/docs"} 1.0\n')

"""A place to run services: this machine's loopback, or a lab's master host."""

import json
import os
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from drmon_bus.config.addresses import parse_broker
from drmon_bus.mqtt.access import Access
from tests.harness.processes import DRMON, Process, free_port
from tests.harness.shipped import DEPLOY, adapted
from tests.harness.waiting import need, wait_for


class Site:
    """Starts Mosquitto, the daemon, subscribers and Prometheus, and ends them all on `close`."""

    def __init__(self, folder, lab=None):
        self.folder, self.lab = folder, lab
        self.address = lab.master_address if lab else "127.0.0.1"
        self.mqtt_port, self.http_port, self.prometheus_port = free_port(), free_port(), free_port()
        self.broker_url = f"mqtt://{self.address}:{self.mqtt_port}"
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.access = Access((parse_broker(self.broker_url),))
        self.processes = []

    def start(self, name, command, where="master", **options):
        """`where` is `[USER@]HOST` in a lab."""
        prefix = self.lab.prefix(where) if self.lab else []
        options["env"] = {**(self.lab.environment if self.lab else {}), **options.get("env", {})}
        log = self.folder / f"{len(self.processes)}-{name}.log"
        self.processes.append(Process([*prefix, *command], log, wrapped=bool(prefix), **options))
        return self.processes[-1]

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            print(f"--- {process.log_path.name}\n{process.output[-3000:]}")

    def _in_network(self, function, *args):
        return self.lab.in_network(function, *args) if self.lab else function(*args)

    def start_broker(self, extra=""):
        config = self.folder / "mosquitto.conf"
        config.write_text(
            f"listener {self.mqtt_port} {self.address}\nallow_anonymous true\n{extra}"
        )
        broker = self.start("mosquitto", [need("mosquitto", "mosquitto"), "-c", config])
        target = (self.address, self.mqtt_port)
        wait_for(
            lambda: not self._in_network(socket.create_connection, target).close(), "mosquitto"
        )
        return broker

    def start_service(self, name, *args, where="master", **options):
        """Start `drmon ARGS` on this site's broker, with a state directory called `name`."""
        flags = ["--broker", self.broker_url, "--state-dir", self.folder / name]
        # aiohttp would load the system's certificates, twice, in a tenth of the daemon's start.
        options["env"] = {"SSL_CERT_FILE": os.devnull, **options.get("env", {})}
        return self.start(name, [*DRMON, *args, *flags], where, **options)

    def start_daemon(self, *args, ready=True, **options):
        listen = f"127.0.0.1:{self.http_port}"
        daemon = self.start_service("daemon", "daemon", "--listen", listen, *args, **options)
        wait_for(lambda: self.fetch("/readyz" if ready else "/healthz")[0] == 200, "the daemon")
        return daemon

    def fetch(self, path, port=None):
        """The status and body of a GET."""

        def request():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                response = opener.open(f"http://127.0.0.1:{port or self.http_port}{path}", None, 20)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read().decode()

        return self._in_network(request)

    def get(self, path):
        status, body = self.fetch(f"/api/v1/{path}")
        assert status == 200, body
        return json.loads(body)

    def get_all(self, path):
        """The items of every page of a list."""
        page = self.get(path)
        items = page["items"]
        while page["next"]:
            page = self.get(f"{path}{'&' if '?' in path else '?'}cursor={page['next']}")
            items += page["items"]
        return items

    def job(self, job_id, timeout=40, **expected):
        """Wait until the job has these values, and return it."""

        def matching():
            job = self.get(f"jobs/{urllib.parse.quote(str(job_id))}")
            assert {key: job[key] for key in expected} == expected, job
            return job

        return wait_for(matching, f"job {job_id} to have {expected}", timeout)

    def _mqtt(self, program):
        return [need(program, "mosquitto-clients"), "-h", self.address, "-p", str(self.mqtt_port)]

    def publish(self, topic, payload, *flags):
        prefix = self.lab.prefix("master") if self.lab else []
        source = "-s" if payload else "-n"
        command = [*prefix, *self._mqtt("mosquitto_pub"), "-q", "1", "-t", topic, source, *flags]
        subprocess.run(command, input=payload, check=True, timeout=20)

    def subscribe(self, *topics):
        """A running mosquitto_sub that has subscribed, and has received the retained messages."""
        probe = f"probe/{len(self.processes)}"
        filters = [part for topic in (*topics, probe) for part in ("-t", topic)]
        command = [*self._mqtt("mosquitto_sub"), "-q", "1", "-v", *filters]
        process = self.start("mosquitto_sub", command)
        wait_for(lambda: self.publish(probe, b"0") or f"{probe} 0" in process.output, "subscribing")
        return Subscriber(process)

    def start_prometheus(self):
        config = self.folder / "prometheus.yml"
        scrape = {
            "job_name": "drmon",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [f"127.0.0.1:{self.http_port}"]}],
        }
        config.write_text(json.dumps({"scrape_configs": [scrape]}))
        return self._start_prometheus(config)

    def start_shipped_prometheus(self, *clusters):
        """Start Prometheus with the shipped configuration and alerts.

        It scrapes the daemon once for each cluster name.
        """
        target = f"127.0.0.1:{self.http_port}"
        others = "".join(
            f"\n      - {json.dumps({'targets': [target], 'labels': {'cluster': name}})}"
            for name in clusters[1:]
        )
        changes = {
            "127.0.0.1:9931": target,
            ": 15s": ": 1s",
            "cluster: default": f"cluster: {clusters[0]}{others}",
            "[drmon-alerts.yml]": f"[{DEPLOY / 'prometheus/drmon-alerts.yml'}]",
            "\nscrape_configs:": "\nglobal: {evaluation_interval: 1s}\nscrape_configs:",
        }
        return self._start_prometheus(adapted("prometheus/prometheus.yml", self.folder, changes))

    def _start_prometheus(self, config):
        command = [
            need("prometheus", "prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{self.prometheus_port}",
        ]
        return self.start("prometheus", command)

    def promql(self, query, *labels):
        """An instant query, as a map from the named labels' values to the number."""
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": query})
        status, body = self.fetch(path, self.prometheus_port)
        assert status == 200, body
        return {
            tuple(series["metric"].get(label) for label in labels): float(series["value"][1])
            for series in json.loads(body)["data"]["result"]
        }


class Subscriber:
    def __init__(self, process):
        self.process = process

    def raw(self):
        """Each (topic, payload) so far; an empty payload is None."""
        lines = self.process.output.split("\n")[:-1]
        pairs = [line.split(" ", 1) for line in lines if line.startswith("drmon/")]
        return [(topic, None if text == "(null)" else text) for topic, text in pairs]

    def messages(self, suffix=""):
        """The decoded payloads of the topics with this ending."""
        return [text and json.loads(text) for topic, text in self.raw() if topic.endswith(suffix)]

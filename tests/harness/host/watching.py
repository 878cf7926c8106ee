"""What a host agent sends, as a subscriber on a real broker sees it."""

import json
import subprocess

from tests.harness.waiting import wait_for


def stray(lab, where):
    """A process of no job, which ends with its `with` block."""
    return subprocess.Popen([*lab.prefix(where), "cat"], stdin=subprocess.PIPE, cwd=lab.folder)


class HostWatch:
    def __init__(self, site, host="+"):
        self._site = site
        self.subscriber = site.subscribe(f"drmon/v1/default/hosts/{host}/#")

    def samples(self):
        return self.subscriber.messages("/usage")

    def next_sample(self):
        """Waits for a sample that was taken after this call."""
        count = len(self.samples())
        return wait_for(lambda: self.samples()[count + 1 :], "a sample")[-1]

    def task(self, condition=lambda task: True):
        def matching():
            samples = self.samples()
            assert samples
            found = next(filter(condition, samples[-1]["tasks"]), None)
            assert found, samples[-1]
            return found

        return wait_for(matching, "a task")

    def records(self):
        numbered = {
            (batch["stream"], number): record
            for batch in self.subscriber.messages("/records")
            for number, record in enumerate(batch["records"], batch["first"])
        }
        return list(numbered.values())

    def wait_records(self, kind, count=1):
        """With no daemon here, this sends the receipts that let the agent go on."""

        def enough():
            self._confirm()
            found = [record for record in self.records() if record["type"] == kind]
            return len(found) >= count and found

        return wait_for(enough, f"{count} {kind}")

    def _confirm(self):
        batches = {t: text for t, text in self.subscriber.raw() if t.endswith("/records")}
        for topic, text in batches.items():
            batch = json.loads(text)
            through = batch["first"] + len(batch["records"]) - 1
            receipt = {"storeId": "test", "stream": batch["stream"], "through": through}
            host = topic.split("/")[-2]
            self._site.publish(
                f"drmon/v1/default/receipts/hosts/{host}", json.dumps(receipt).encode()
            )

"""Reads the topics that a daemon has published."""

import json

PREFIX = "drmon/v1/default/"


def retained(site, *filters):
    """What a new subscriber is given, by topic."""
    subscriber = site.subscribe(*(PREFIX + text for text in filters))
    subscriber.process.kill()
    return {t.removeprefix(PREFIX): text and json.loads(text) for t, text in subscriber.raw()}

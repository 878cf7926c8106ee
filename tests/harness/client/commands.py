"""Runs a query command against a site's daemon, and parses its output."""

import csv
import io

from tests.harness.processes import drmon


def output(site, *args):
    done = drmon(*args, "--url", site.url, env={"TZ": "UTC"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def lines(site, *args):
    return [" ".join(line.split()) for line in output(site, *args).splitlines()]


def records(site, *args):
    return list(csv.DictReader(io.StringIO(output(site, *args, "--csv"))))


def cells(record, keys):
    return [record[key] for key in keys.split()]

"""How the daemon serves the page's files."""

import re

from tests.harness.web.page import response_to


def test_the_page_may_load_only_its_own_files(scene):
    headers, _ = response_to(scene.url)
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "require-trusted-types-for" in policy
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'", "'script'"}
    for path in ("/static/", "/static/../files.py", "/static/%2e%2e/files.py"):
        assert scene.fetch(path)[0] == 404

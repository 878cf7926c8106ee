"""Fetches drmon's page, and finds its parts."""

import urllib.request

#: A script that makes the page believe that its tab is hidden, or shown again.
SET_HIDDEN = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def stat(page, label):
    return page.locator(f".stat[data-key='{label}']")


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def cells(row):
    return [" ".join(text.split()) for text in row.locator("td").all_inner_texts()]


def response_to(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=20) as response:
        return response.headers, response.read()


def records(table):
    """The rows of the table in this element, as maps from its headings to its cells."""
    script = """(node) => [...node.querySelectorAll("tr")].map((row) =>
        [...row.cells].map((cell) => cell.textContent.trim()))"""
    headings, *rows = table.evaluate(script)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def downloaded(page):
    """Press the view's download button. Returns the file's name and its text."""
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return download.value.suggested_filename, download.value.path().read_text()

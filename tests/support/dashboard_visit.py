"""Visit a cluster's dashboard in Chromium, as a user does, and print as JSON what its pages show.

Usage, on a host that reaches the cluster: dashboard_visit.py ADDRESS JOB SCREENSHOT, with the token as input.
"""

import json
import shutil
import sys

from playwright.sync_api import sync_playwright

_PATIENCE_S = 180


def text_with(page, wanted):
    """The page's text, once it shows `wanted`."""
    while wanted not in (text := page.inner_text("body")):  # The page may change again at any moment.
        page.get_by_text(wanted).first.wait_for()
    return text


def main(address, job_id, screenshot, token):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        page.set_default_timeout(_PATIENCE_S * 1000)
        page.goto(f"{address}/#/jobs")
        seen = {"before_token": text_with(page, "Token Required")}
        page.locator("input[type=password]").fill(token)
        page.keyboard.press("Enter")
        seen["jobs"] = text_with(page, job_id)

        page.goto(f"{address}/#/actors")
        seen["actors"] = text_with(page, "pose-n")

        page.goto(f"{address}/#/cluster")
        for node in ("n1", "n2", "n3"):
            page.get_by_role("row").filter(has=page.get_by_text(node, exact=True)).get_by_role(
                "button"
            ).first.click()
        seen["workers"] = text_with(page, ": frames")
        page.screenshot(path=screenshot)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:], sys.stdin.read())

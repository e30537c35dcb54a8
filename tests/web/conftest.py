import os

import pytest

from tests.support.gates import QuizApp, quiz_suite
from tests.support.programs import program
from tests.web.browsing import BLOCKING, DESKTOP, Site

_PATIENCE_MS = 90_000
# The hash of "body {}", which Playwright adds to take a picture in Firefox, and the policy rightly refuses.
_SCREENSHOT_STYLE = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
_BROWSER = os.environ.get("TEST_BROWSER", "chromium")
# Chromium draws its own address bar as a web page, which costs more than many a test does. It reads only the
# last --disable-features, so the lines after the first two repeat what Playwright turns off.
_FEATURES_OFF = """
    WebUIOmniboxPopup WebUIOmniboxAimPopup WebUIOmniboxFullPopup
    InitialWebUI WebUIReloadButton PreloadTopChromeWebUI
    AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose DialMediaRouteProvider MediaRouter
    GlobalMediaControls HttpsUpgrades LensOverlay PaintHolding ThirdPartyStoragePartitioning Translate
    BlockOriginHeaderModificationOnRedirect AvoidCorsURLLoaderRestartOnRedirect OptimizationHints
    NetworkTimeServiceQuerying AimEnabled
"""


@pytest.fixture
def browser_name():
    """`in_both_browsers` overrides this for one test, and TEST_BROWSER=firefox for all."""
    return _BROWSER


async def _open(playwright, name):
    if name == "chromium":
        # Playwright turns the back/forward cache off, and users have it on.
        browser = await playwright.chromium.launch(
            executable_path=program(name),
            ignore_default_args=["--disable-back-forward-cache"],
            args=[f"--disable-features={','.join(_FEATURES_OFF.split())}"],
        )
        return await browser.new_context(viewport=DESKTOP, reduced_motion="reduce")
    # This channel drives an unpatched Firefox over WebDriver BiDi.
    browser = await playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program(name),
        firefox_user_prefs={"network.dns.disabled": True, "ui.prefersReducedMotion": 1},
    )
    return await browser.new_context(viewport=DESKTOP)


@pytest.fixture
async def page(browser_name):
    """A browser's tab. A script error, a breach of the security policy or a call to another host fails."""
    from playwright.async_api import async_playwright, expect

    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_error(error):
        if _SCREENSHOT_STYLE not in error.message:
            faults.append(error)

    def on_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "file:")):
            faults.append(request.url)

    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        context = await _open(playwright, browser_name)
        context.set_default_timeout(_PATIENCE_MS)
        tab = await context.new_page()
        tab.on("pageerror", on_error)
        tab.on("console", on_console)
        tab.on("request", on_request)
        yield tab
        await context.browser.close()
    assert faults == []


@pytest.fixture
def open_site(serve, http_app):
    async def start(rows=10, *, main=None, top=BLOCKING, **settings):
        main_url = await http_app((main or QuizApp()).handler)
        return Site(await serve(quiz_suite(main_url, rows, top=top, **settings)), main_url, http_app)

    return start

import pytest
from playwright.sync_api import expect

from tests.ops.serving import chromium

expect.set_options(timeout=40_000)

# It stores no results.
SHOP = """
    import os, pathlib
    import onebeat
    from celery import Celery
    from onebeat.jobs import control

    app = Celery("shop", broker="{}")
    app.conf.beat_scheduler = "onebeat:Scheduler"
    onebeat.install(app)
    control.START_WITHIN = float(os.environ.get("START_WITHIN", 60))
    YEAR = 365 * 86400

    @app.task
    def note(word):
        if word == "broken":
            raise ValueError("the printer is on fire")
        with pathlib.Path("notes").open("a") as notes:
            print(word, file=notes)

    @app.task(base=onebeat.WindowTask, safe_to_repeat=False)
    def charge():
        note("charged")

    tenants = range(int(os.environ.get("MORE", 0)))
    words = ["invoices", "broken", *(f"tenant-{{n}}" for n in tenants)]
    app.conf.beat_schedule = {{
        **{{word: {{"task": "shop.note", "schedule": YEAR, "args": [word]}} for word in words}},
        "charge": {{"task": "shop.charge", "schedule": YEAR}},
    }}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(http_credentials={"username": "ops", "password": "secret"}) as context:
        yield context.new_page()


@pytest.fixture
def shop(site, redis_server):
    """The app's name. Its tasks write their words to the file `notes`."""
    site.write("shop.py", SHOP.format(redis_server.url))
    site.write("notes", "")
    return "shop"

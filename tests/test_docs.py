"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
import sqlite3
import tomllib
from pathlib import Path

import click
import pytest

from alerts import channels
from onebeat import hosting, settings
from onebeat_ops.cli import main
from tests.rig import wait_for

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(site, receiver, code):
    site.write("example.py", code)
    done = site.run(
        "python",
        "example.py",
        env={"OPS_WEBHOOK_URL": receiver.url, "LEDGER_URL": site.settings["database_url"]},
    )
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("code", blocks("toml"))
def test_a_settings_example_is_valid(code, tmp_path, monkeypatch):
    """The settings are only read: nothing is sent to the servers that they name."""
    for name in re.findall(r"\$\{(\w+)\}", code):
        example = "sqlite:///app.db" if "DATABASE" in name else "https://example.com/hook"
        monkeypatch.setenv(name, example if name.endswith("URL") else "a" * 32)
    stores = {
        "redis_url": "redis://localhost",
        "database_url": "sqlite:///a",
        "app_database_url": "sqlite:///b",
    }
    given = tomllib.loads(code)
    missing = "".join(f'{key} = "{url}"\n' for key, url in stores.items() if key not in given)
    (tmp_path / "onebeat.toml").write_text(missing + code)
    monkeypatch.setenv("ONEBEAT_CONFIG", str(tmp_path / "onebeat.toml"))

    loaded = settings.load()
    assert channels.load(loaded.channels).keys() == given.get("channels", {}).keys()
    assert len(hosting.jobs(loaded)) == len(given.get("checks", {})) + ("reconcile" in given)


@pytest.mark.parametrize(
    "code", [each for each in blocks("sh") if re.search("^onebeat ", each.values[0], re.M)]
)
def test_a_command_example_parses(code):
    for line in re.findall("^onebeat (.*)", code.replace("\\\n", " "), re.M):
        words, command = shlex.split(line.partition(" | ")[0], comments=True), main
        words = words[2:] if words[0] == "-A" else words
        context = click.Context(main)
        while (
            isinstance(command, click.Group)
            and words
            and (found := command.get_command(context, words[0]))
        ):
            command, words = found, words[1:]
        assert command is not main
        if "--help" not in words:
            command.make_context("example", words).close()


def test_the_quick_start_works_as_written(site, receiver):
    page = [ROOT / "docs" / "quickstart.md"]
    site.config.write_text(blocks("toml", page)[0].values[0])
    with sqlite3.connect(site.folder / "app.db") as db:
        db.execute("create table builders (id, email, credits)")
        db.execute("insert into builders values (42, 'a@example.com', 3), (43, 'b@example.com', 9)")
    site.env["APP_DATABASE_URL"] = "sqlite:///app.db"

    up = site.spawn("onebeat", "up")
    up.wait_until(lambda: "a@example.com has 3 credits left" in up.output())
    questions = blocks("sh", page)[-1].values[0].splitlines()
    answers = [site.run(*shlex.split(line, comments=True)).stdout for line in questions]
    assert "a@example.com" in answers[1] and "a@example.com" in answers[3]
    up.stop()
    assert up.output().count("credits left") == 1

    site.config.write_text("".join(block.values[0] for block in blocks("toml", page)))
    site.env["SLACK_WEBHOOK_URL"] = receiver.url
    site.spawn("onebeat", "up").wait_for_text("Onebeat is up")
    site.onebeat("run", "low_credits", "--force")
    wait_for(lambda: any(b"a@example.com" in each.body for each in receiver.requests))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

"""Installed from a wheel or a git URL, away from the checkout, Onebeat is whole and runs."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests.rig import Site, wait_for, wait_until_ready
from tests.rig.stranger import assert_a_stranger_is_left_alone

ROOT = Path(__file__).parents[1]
INSTALL_SECONDS = 900


@pytest.fixture
def source(tmp_path):
    """What .dockerignore lets into the image, so these tests show that to be enough too."""
    source = tmp_path / "source"
    source.mkdir()
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    for name in (line[1:] for line in lines if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, source / name, True, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, source)
    return source


def build_wheel(site, source):
    site.run("python", "-m", "build", "--wheel", "--outdir", ".", source, timeout=INSTALL_SECONDS)
    [wheel] = site.folder.glob("*.whl")
    return wheel


def install(site, *requirements):
    """Install into a new virtual environment, and return the folder of its programs."""
    programs = site.folder / "venv/bin"
    site.run("python", "-m", "venv", programs.parent)
    options = ["--quiet", "--constraint", ROOT / "constraints.txt"]
    site.run(programs / "pip", "install", *options, *requirements, timeout=INSTALL_SECONDS)
    return programs


def assert_a_worker_and_a_beat_run_a_check(site, programs, receiver):
    site.write("app.db", "")
    check = """
        [checks.always]
        every = "1s"
        query = "select 1 as subject"
    """
    site.configure(check, app_database_url="sqlite:///app.db")
    celery = [programs / "celery", "-A", "tasks"]
    worker = site.spawn(*celery, "worker", "-l", "INFO", "-c", "1")
    site.spawn(*celery, "beat")
    wait_until_ready(worker)
    receiver.wait_for_alerts(1, "always", timeout=60)
    wait_for(lambda: "succeeded" in worker.output(), 30, "the worker to finish a task")


def test_the_wheel_is_whole_and_runs_with_no_extras(source, site, receiver):
    wheel = build_wheel(site, source)
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    files = {str(path.relative_to(source)) for path in source.glob("*/**/*") if path.is_file()}
    assert files <= shipped
    assert all("/" in name for name in shipped)
    for mark in ("/migrations/versions/", ".lua", ".html"):
        assert any(mark in name for name in shipped)
    assert {f"{name.partition('/')[0]}/py.typed" for name in files} <= shipped

    programs = install(site, wheel)
    demo = site.spawn(programs / "onebeat", "up", "--demo")
    wait_for(lambda: "That is the story" in demo.output() or not demo.alive, 240, "the story")
    assert demo.alive
    assert 'needs the extra "serve"' in demo.output()
    assert 'needs the extra "flower"' in demo.output()
    demo.stop()
    assert_a_worker_and_a_beat_run_a_check(site, programs, receiver)


def test_the_wheel_changes_nothing_for_an_app_that_never_imports_it(source, tmp_path, redis_server):
    with Site(tmp_path / "stranger") as site:
        programs = install(site, build_wheel(site, source), "gevent")
        assert_a_stranger_is_left_alone(site, redis_server.url, programs)


def test_it_runs_from_a_git_url_with_every_extra(source, site, receiver):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the source"]):
        site.run(*git, *step)
    # The pip that comes with Python 3.11 refuses a URL with no host.
    programs = install(site, f"onebeat[all] @ git+file://localhost{source}")
    shutil.rmtree(source)
    demo = site.run(programs / "onebeat", "up", "--demo", "--for", "1s", timeout=240)
    assert demo.stdout.count("http://127.0.0.1:") == 2
    assert_a_worker_and_a_beat_run_a_check(site, programs, receiver)

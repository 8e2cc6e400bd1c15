import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig import wait_for
from tests.rig.site import environment_without_settings


class Project:
    """The Django project in a site. Calling it evaluates an expression in the project."""

    def __init__(self, site, database, **settings):
        self.site = site
        shutil.copy(Path(__file__).with_name("project.py"), site.folder)
        site.env |= {
            "PROJECT_DATABASE": database,
            "PROJECT_BROKER": site.settings["redis_url"],
            "PROJECT_SETTINGS": json.dumps(settings),
        }
        self.shell = subprocess.Popen(
            [sys.executable, "project.py"],
            cwd=site.folder,
            env=environment_without_settings() | site.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, expression):
        print(expression, file=self.shell.stdin, flush=True)
        return json.loads(self.shell.stdout.readline())

    def row(self, name):
        return self(f"row({name!r})")

    def worker(self, *args, **options):
        return self.site.worker("-P", "threads", *args, app="project", **options)

    def beat(self, wait=True, **env):
        return self.site.beat(app="project", wait=wait, env=env)

    def runs(self, label):
        file = self.site.folder / "runs.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [run for run in map(json.loads, lines) if run["label"] == label]

    def wait_for_runs(self, label, count=1, timeout=30):
        wait_for(lambda: len(self.runs(label)) >= count, timeout, f"{count} runs of {label}")
        return self.runs(label)


@pytest.fixture
def make_project(site):
    made = []

    def make(database=None, **settings):
        made.append(Project(site, database or f"sqlite:///{site.folder}/app.db", **settings))
        return made[-1]

    yield make
    for project in made:
        project.shell.kill()
        project.shell.communicate()

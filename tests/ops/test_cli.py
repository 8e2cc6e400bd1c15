"""What all commands share: help, mistakes, a light start, and what reaches a terminal."""

import json
import os
import pty
import shlex
import subprocess
import sys

import click
import pytest

from onebeat_ops.cli import main, terminal
from tests.rig import free_port
from tests.rig.site import environment_without_settings

HOSTILE = "[bold red]x[/] \x1b]0;owned\x07\x1b[2J\x9b1m\u202e\r\nforged line"


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def in_a_terminal(site, *args, columns=120):
    """All that the command writes to a terminal."""
    ours, theirs = pty.openpty()
    env = environment_without_settings() | site.env | {"TERM": "xterm", "COLUMNS": str(columns)}
    command = [sys.executable, "-m", "onebeat_ops", *args]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env, cwd=site.folder):
        os.close(theirs)
        written = b""
        with open(ours, "rb", buffering=0) as screen:
            try:
                while chunk := screen.read(65536):
                    written += chunk
            except OSError:  # How Linux tells that the other end is closed.
                pass
    return written.decode()


def test_every_command_has_examples_that_parse():
    known = dict(commands())
    for path, command in known.items():
        shown = command.get_help(click.Context(command)).partition("Example")[2]
        lines = [line.partition("|")[0] for line in shown.splitlines() if "`" not in line]
        examples = [shlex.split(line) for line in lines if "onebeat " in line]
        assert examples, path
        for words in examples:
            words = [word for word in words[words.index("onebeat") + 1 :] if word != "--json"]
            words = words[2:] if words[0] == "-A" else words
            depth = 2 if tuple(words[:2]) in known else 1
            known[tuple(words[:depth])].make_context("example", words[depth:])


def test_help_needs_neither_settings_nor_a_heavy_library(site):
    site.config.unlink()
    done = site.run("python", "-X", "importtime", "-m", "onebeat_ops", "--help")
    assert "silence" in done.stdout
    assert not {"celery", "sqlalchemy", "pydantic", "redis", "flask"} & set(done.stderr.split())


@pytest.mark.parametrize("command", ["status", "why disk", "send disk", "health beat", "doctor"])
def test_a_command_starts_without_celery(site, command):
    arguments = "-X", "importtime", "-m", "onebeat_ops", *command.split()
    imported = site.run("python", *arguments, check=False).stderr.split()
    assert "pydantic" in imported and "celery" not in imported


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("send disk --severity urgent", "'urgent' is not a severity"),
        ("send disk --window soon", "'soon' is not a duration"),
        ("send disk --label team", "'team' is not NAME=VALUE"),
        ("send ''", "a kind must be"),
        ("resolve ''", "a kind must be"),
        ("why ''", "a kind must be"),
        ("why", "Missing argument 'KIND'"),
        ("stauts", "status"),
        ("history --subject 1", "--subject needs a kind"),
        ("history --jobs nightly", "no job named 'nightly'"),
        ("run nightly", "no job named 'nightly'"),
        ("run reconcile", "no [reconcile] table"),
        ("approve", "no [reconcile] table"),
        ("pause nightly", "no job named 'nightly'"),
        ("retry --channel opps", "did you mean ops?"),
        ("retry --id 123", "no alert with the id '123'"),
        ("silence add --for 1h --reason r", "name what to silence"),
        ("silence add disk --reason r", "--for or --until"),
        ("silence add disk --until 2020-01-01 --reason r", "--until must be in the next"),
        ("silence add disk --until 01/02/2040 --reason r", "is not a time such as"),
        ("silence add disk --for 1h --reason ' '", "needs a reason"),
        ("silence end 123", "no silence"),
        ("init", "exists already"),
    ],
)
def test_a_mistake_in_the_arguments_is_one_line_and_exit_2(site, receiver, command, cause):
    done = site.onebeat(*shlex.split(command), check=False)
    [message] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "") and cause in message
    assert receiver.requests == []


@pytest.mark.parametrize("command", ["migrate", "send disk", "status", "doctor", "run reconcile"])
def test_a_mistake_in_the_settings_is_one_line_and_exit_2(site, command):
    site.configure(retension="30d")
    done = site.onebeat(*command.split(), check=False)
    assert done.returncode == 2
    assert done.stderr == "Error: retension: unknown key (did you mean retention?)\n"


@pytest.mark.parametrize("command", ["migrate", "why disk", "history", "silence list"])
def test_a_ledger_that_is_down_is_one_line_with_no_password(site, command):
    site.configure(database_url=f"postgresql://me:hush@127.0.0.1:{free_port()}/ledger")
    done = site.onebeat(*command.split(), check=False)
    [message] = done.stderr.splitlines()
    assert done.returncode == 1 and "refused" in message and "hush" not in message


def test_settings_work_as_a_windows_editor_saves_them(site, receiver):
    site.configure('[kinds.disk]\nseverity = "p1"\nwindow = "1 Hour and 30 minutes"')
    site.config.write_bytes(site.config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    site.onebeat("send", "disk", "--subject", "1")
    [alert] = json.loads(site.onebeat("history", "--json").stdout)["alerts"]
    assert alert["severity"] == "P1"
    assert alert["ends_at"] - alert["accepted_at"] == pytest.approx(5400)


def test_users_text_stays_text_in_a_terminal(site):
    site.onebeat("send", "[red]disk", "--subject", HOSTILE, "--title", HOSTILE)
    site.onebeat("silence", "add", "x", "--for", "1h", "--reason", HOSTILE, "--author", HOSTILE)
    for command in (["status"], ["history"], ["why", "[red]disk"], ["silence", "list"]):
        shown = click.unstyle(in_a_terminal(site, *command, columns=400).replace("\x1b[2J", "\x07"))
        assert "[bold red]x[/]" in shown
        assert not set("\x1b\x07\x9b\u202e") & set(shown)
        assert "\nforged" not in shown
    as_json = site.onebeat("history", "--json").stdout
    assert as_json.isascii() and json.loads(as_json)["alerts"][0]["title"] == HOSTILE


def test_text_that_the_locale_lacks_does_not_stop_a_command(site):
    site.onebeat("send", "disk", "--title", "満杯 full")
    assert "?? full" in site.onebeat("history", env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_a_table_lines_up_wide_characters_and_gives_a_pipe_whole_lines(capsys):
    terminal.table(("NAME", "NOTE"), [("日本語", "long " * 50), ("abcdefg", None)])
    assert capsys.readouterr().out.splitlines() == [
        "NAME     NOTE",
        "日本語   " + ("long " * 50).strip(),
        "abcdefg",
    ]

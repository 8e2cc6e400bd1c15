import pytest

from onebeat import SettingsError, durations, errors, settings

STORES = 'redis_url = "redis://localhost"\ndatabase_url = "sqlite:///ledger.db"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, encoding="utf-8"):
        (tmp_path / "onebeat.toml").write_bytes(text.encode(encoding))
        return settings.load()

    monkeypatch.setenv("ONEBEAT_CONFIG", str(tmp_path / "onebeat.toml"))
    return load


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (90, 90),
        ("90", 90),
        ("1h30m", 5400),
        ("1.5H", 5400),
        ("1 hour, and 30 minutes", 5400),
        ("2 days", 172800),
    ],
)
def test_durations(written, seconds):
    assert durations.seconds(written) == seconds


@pytest.mark.parametrize(
    "written", ["", "m", "5x", "1h 30", "-5m", "1 month", "1,5h", True, 0, "9" * 500]
)
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match="duration"):
        durations.seconds(written)


def test_only_what_uses_the_apps_database_needs_its_variable(load):
    loaded = load(STORES + 'app_database_url = "${UNSET}"')
    with pytest.raises(SettingsError, match="app_database_url: the environment variable UNSET"):
        loaded.require_app_database("a check")


@pytest.mark.parametrize("key", ["database_url", "app_database_url"])
@pytest.mark.parametrize(
    ("written", "used"),
    [
        ("postgres://db/a", "postgresql+psycopg://db/a"),
        ("postgresql+asyncpg://db/a", "postgresql+psycopg://db/a"),
        ("postgresql+psycopg2://db/a", "postgresql+psycopg://db/a"),
        ("sqlite+aiosqlite:////data/a.db", "sqlite:////data/a.db"),
    ],
)
def test_a_database_url_may_name_the_apps_own_driver(load, monkeypatch, key, written, used):
    monkeypatch.setenv(f"ONEBEAT_{key.upper()}", written)
    assert getattr(load(STORES), key) == used


def test_passwords_in_urls_are_hidden():
    text = "redis://:p@ss@host/0 and unix:///r.sock?db=1&password=hunter2&x=1"
    assert errors.redact(text) == "redis://:***@host/0 and unix:///r.sock?db=1&password=***&x=1"


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("401 for url: https://api.test/v1?api_key=hush", "401 for url: https://api.test/***"),
        ("http://me:hush@api.test:81?key=hush failed", "http://me:***@api.test:81/*** failed"),
        ("exceeded with url: /hooks/hush (Caused by", "exceeded with url: /*** (Caused by"),
    ],
)
def test_an_errors_words_keep_only_the_host_of_a_web_address(said, kept):
    assert errors.describe(OSError(said)) == f"OSError: {kept}"


def test_a_file_from_windows_works(load):
    text = STORES + '[kinds.a]\nseverity = " p1"\nwindow = "30 Minutes"\n'
    kind = load(text.replace("\n", "\r\n"), "utf-8-sig").kinds["a"]
    assert (kind.severity, kind.window) == ("P1", 1800)


def test_the_environment_overrides_and_fills_in(load, monkeypatch, tmp_path):
    monkeypatch.setenv("ONEBEAT_REDIS_URL", "redis://elsewhere")
    monkeypatch.setenv("STAGE", "staging")
    loaded = load(STORES.replace("localhost", "${UNSET}") + 'namespace = "${STAGE}"')
    assert (loaded.redis_url, loaded.namespace) == ("redis://elsewhere", "staging")
    assert loaded.database_url == f"sqlite:///{tmp_path}/ledger.db"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STORES + "namespce = 'x'", "namespce: unknown key (did you mean namespace?)"),
        ('redis_url = "redis://localhost"', "database_url: is required"),
        (STORES.replace("redis://", "hunter2@"), "redis_url: must begin with redis://"),
        (STORES.replace("localhost", ":hunter2/x@localhost"), "redis_url: has a malformed host"),
        (STORES.replace("redis://", "sentinel://"), "sentinel_master: is required"),
        (STORES + 'token = "${UNSET}"', "token: the environment variable UNSET is not set"),
        (STORES + "[kinds.a]\nwindow = 'soon'", "kinds.a.window: 'soon' is not a duration"),
        (STORES + "[[routes]]\nchannels = 'opz'", "routes.0.channels: there is no channel named"),
        (STORES.replace(":///", "://"), "database_url: needs three slashes"),
        (STORES + "broker_url = 'amqp://u:hunter2/x@h'", "broker_url: has a malformed host"),
        (STORES + "[[routes]]\nchannels = []", "routes.0.channels: must name a channel"),
        (STORES + "[routes]\nchannels = 'a'", "routes: needs double brackets"),
        (STORES + "heartbeat_url = '$PING'", "a variable needs braces"),
        (STORES + "token = '$PATH'", "token: a variable needs braces"),
        (STORES + "app_database_url = 'postgres://u:p@hunter2/7@h/a'", "write it as %40"),
        ("namespace = 'a'", "`onebeat up` supplies both"),
        (STORES + "retention = 30", "retention: must be an hour or more"),
        (STORES + "[kinds.a]\nnamespace = 'x'", "a top-level key goes above the first [table]"),
        (STORES + "[kinds.a]\nwindow = 30m", "text needs straight quotes"),
        (STORES + "token = hunter2", "is not valid TOML: Invalid value (at line 3"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(load, text, words):
    with pytest.raises(SettingsError) as caught:
        load(text)
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("program", ["worker", "beat"])
@pytest.mark.parametrize(
    "mistake", ["[channels.x]\ntype = 'slak'", "[kinds.x]\nwindw = 1", "[checks.x]"]
)
def test_celery_refuses_bad_settings_with_one_message(site, program, mistake):
    site.configure(mistake)
    done = site.run("celery", "-A", "tasks", program, check=False)
    assert done.returncode == 2
    assert done.stderr.count(mistake[1:].partition("]")[0]) == 1
    assert "Traceback" not in done.stderr


def test_an_option_that_postgresql_does_not_know_is_a_mistake_and_no_outage(site):
    site.configure(database_url="postgresql://me@127.0.0.1:1/a?sslmode=require&schema=public")
    done = site.onebeat("send", "disk", check=False)
    assert done.returncode == 2
    assert 'database_url: invalid connection option "schema"' in done.stderr


def test_an_unreachable_ledger_does_not_stop_the_start(site, receiver):
    site.configure(database_url="postgresql://me@127.0.0.1:1/ledger")
    for process in site.replicas(1)[0]:
        wait = "The ledger is unavailable"
        process.wait_until(lambda process=process, wait=wait: wait in process.output())
    site.python('from tasks import app; app.send_task("alerts.dispatch", kwargs={"kind": "a"})')
    receiver.wait_for_alerts(1)

"""Email, against a real SMTP server."""

import asyncio
import email.policy
import ssl
import time
from dataclasses import replace

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from alerts.channels import ChannelError
from tests.channels.samples import FIRING, load, message, storm
from tests.rig import free_port, holds_for

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
LOGIN = {"username": "me", "password": "hush"}


class Mailbox:
    def __init__(self):
        self.mails, self.recipients = [], []
        self.refusals, self.answer, self.delay = {}, "250 OK", 0

    async def handle_RCPT(self, server, session, envelope, address, options):
        await asyncio.sleep(self.delay)
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return self.answer


def authenticate(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"me", b"hush"), handled=False)


@pytest.fixture
def mailbox():
    return Mailbox()


@pytest.fixture
def connect(mailbox, tmp_path, monkeypatch):
    """Starts a server that offers one kind of security, and returns a channel to it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    guarded = {"authenticator": authenticate, "auth_required": True}
    offers = {
        "none": {},
        "starttls": {"tls_context": context, "require_starttls": True, **guarded},
        "tls": {"ssl_context": context, "auth_require_tls": False, **guarded},
    }
    servers = []

    def start(offer="none", **table):
        servers.append(Controller(mailbox, "127.0.0.1", free_port(), **offers[offer]))
        servers[-1].start()
        people = {"from": "Onebeat <onebeat@example.com>", "to": "a@example.com, b@example.com"}
        table = {"security": offer, **people, **table}
        table = {key: value for key, value in table.items() if value}
        return load(type="email", host="127.0.0.1", port=servers[-1].port, **table)

    yield start
    for server in servers:
        server.stop()


def failure(channel) -> ChannelError:
    with pytest.raises(ChannelError) as caught:
        channel.send(FIRING)
    return caught.value


@pytest.mark.parametrize(("offer", "login"), [("none", {}), ("starttls", LOGIN), ("TLS", LOGIN)])
def test_a_mail_arrives_and_reads_well(connect, mailbox, offer, login):
    connect(offer.lower(), security=offer, **login).send(message(title="Café 🙂 is down"))
    [mail] = mailbox.mails
    assert mailbox.recipients == [["a@example.com", "b@example.com"]]
    assert mail["Subject"] == "[P2] Café 🙂 is down"
    assert mail.get_content().splitlines()[2:] == [
        "Two apps are published.",
        "",
        "kind: low_credits",
        "subject: 42",
        "repeats: 1,200 since the last message",
        "plan: pro",
    ]


def test_nothing_is_sent_in_the_clear_by_default(connect, mailbox):
    assert "STARTTLS" in str(failure(connect("none", security=None, **LOGIN)))
    assert not mailbox.mails


@pytest.mark.parametrize("offer", ["starttls", "tls"])
def test_an_unknown_certificate_is_refused(connect, monkeypatch, offer):
    channel = connect(offer, **LOGIN)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate verify failed" in str(failure(channel))


def test_a_wrong_password_is_final_and_not_shown(connect):
    error = failure(connect("starttls", username="me", password="wrong"))
    assert error.final and "535" in str(error) and "wrong" not in str(error)


@pytest.mark.parametrize(("answer", "final"), [("451 Later", False), ("554 Never", True)])
def test_a_4xx_passes_and_a_5xx_is_final(connect, mailbox, answer, final):
    mailbox.answer = answer
    error = failure(connect())
    assert (error.final, str(error)) == (final, f"127.0.0.1: SMTP {answer}")


def test_one_bad_address_does_not_keep_the_mail_from_the_rest(connect, mailbox, caplog):
    channel = connect()
    mailbox.refusals = {"a@example.com": "550 Unknown"}
    channel.send(FIRING)
    assert mailbox.recipients == [["b@example.com"]] and "a@example.com: SMTP 550" in caplog.text
    mailbox.refusals = {"a@example.com": "450 Later"}
    assert not failure(channel).final
    mailbox.refusals = dict.fromkeys(["a@example.com", "b@example.com"], "550 Unknown")
    assert failure(channel).final


@pytest.mark.parametrize(
    "title", ["a\r\nBcc: c@example.com", "a\u2028b\x85c", "=?utf-8?q?a=0ABcc:_c?=", "🙂" * 3000]
)
def test_a_title_stays_inside_its_header(connect, mailbox, title):
    connect().send(message(title=title, body="x" * 5000 + "\n.\nend"))
    [mail] = mailbox.mails
    assert "Bcc" not in mail and len(mail["Subject"].splitlines()) == 1
    assert len(mail["Subject"]) <= 200
    assert mail.get_content().splitlines()[-8:-5] == ["x" * 5000, ".", "end"]


def test_a_retry_is_the_same_mail_and_a_resolve_joins_its_thread(connect, mailbox):
    channel = connect()
    for each in (FIRING, FIRING, message(id="id-2", resolved=True)):
        channel.send(each)
    first, retry, resolve = mailbox.mails
    assert first["Message-ID"] == retry["Message-ID"] != resolve["Message-ID"]
    assert first["References"] == resolve["References"]


def test_a_storm_is_one_mail(connect, mailbox):
    connect().send_digest(storm())
    [mail] = mailbox.mails
    assert mail["Subject"] == "[P2] Alert digest: 4,990 firing, 10 resolved"
    assert "f99: Builder f99 is low" in mail.get_content()


def test_a_slow_server_is_given_up_in_wall_time_and_gets_no_late_mail(connect, mailbox):
    channel = connect(to=[f"{n}@example.com" for n in range(6)], timeout="1s")
    mailbox.delay, began = 0.4, time.monotonic()
    assert not failure(channel).final
    assert time.monotonic() - began < 5
    holds_for(lambda: not mailbox.mails, 2.5, "no mail")


def retry(channel, messages):
    """The messages as the next attempt gets them, after an attempt that fails."""
    with pytest.raises(ChannelError) as caught:
        channel.deliver(messages)
    assert not caught.value.final
    return [replace(each, progress=caught.value.progress or each.progress) for each in messages]


def test_each_recipient_gets_one_copy_while_one_is_over_quota(connect, mailbox):
    mailbox.refusals = {"b@example.com": "452 Over quota"}
    waiting = retry(connect(), retry(connect(), [FIRING]))
    mailbox.refusals = {}
    connect().deliver(waiting)
    assert mailbox.recipients == [["a@example.com"], ["b@example.com"]]


def test_a_digest_tells_each_recipient_only_what_it_lacks(connect, mailbox):
    channel, mailbox.refusals = connect(), {"b@example.com": "452 Over quota"}
    waiting = retry(channel, [*retry(channel, storm(3, 0)), FIRING])
    mailbox.refusals = {}
    channel.deliver(waiting)
    assert [
        (to, mail["Subject"]) for [to], mail in zip(mailbox.recipients, mailbox.mails, strict=True)
    ] == [
        ("a@example.com", "[P2] Alert digest: 3 firing"),
        ("a@example.com", "[P2] Builder 42 has 3 credits left"),
        ("b@example.com", "[P2] Alert digest: 4 firing"),
    ]

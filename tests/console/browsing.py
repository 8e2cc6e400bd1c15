"""What a person does in the browser, and a proxy that ends TLS in front of the server."""

import contextlib

import trustme

from onebeat import runtime
from onebeat_ops import answers
from onebeat_ops.servers import HOST, Process, find_program
from tests.ops.serving import TOKEN
from tests.rig import free_port, is_listening

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


def log_in(page, url=None, token=TOKEN, name="on-call"):
    if url:
        page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Token").fill(token)
    press(page, "Log in")


def press(page, name, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("button", name=name, exact=True).first.click()


def refresh(page):
    """What the page does by itself every five seconds."""
    page.evaluate("refresh()")


def done():
    """Each recorded action, the oldest first."""
    return [(a.author, a.action, a.outcome) for a in answers.activity(runtime.current())][::-1]


@contextlib.contextmanager
def tls_proxy(folder, upstream):
    """nginx, as docs/console.md sets it up. Yields the console's address behind it."""
    port, certificate = free_port(), folder / "proxy.pem"
    trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(certificate)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid;
        events {{}}
        http {{
            access_log off;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            server {{
                listen {HOST}:{port} ssl;
                ssl_certificate {certificate}; ssl_certificate_key {certificate};
                location /onebeat/ {{
                    proxy_pass {upstream}/;
                    proxy_set_header X-Forwarded-Prefix /onebeat;
                    proxy_set_header X-Forwarded-Proto $scheme;
                    proxy_set_header X-Forwarded-Host $http_host;
                    proxy_set_header X-Forwarded-For $remote_addr;
                }}
                location / {{ return 404; }}
            }}
        }}
    """)
    command = [find_program("nginx"), "-e", "stderr", "-c", str(folder / "nginx.conf")]
    with Process(command, folder / "nginx.log") as nginx:
        nginx.wait_until(lambda: is_listening(port))
        yield f"https://{HOST}:{port}/onebeat"

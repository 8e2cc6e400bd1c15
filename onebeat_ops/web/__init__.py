"""`onebeat serve`. Light to import: the server's libraries load when it starts."""

from importlib.util import find_spec

import click

MODULES = ("a2wsgi", "flask", "httptools", "msgspec", "prometheus_client", "uvicorn", "uvloop")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=9595, show_default=True, type=click.IntRange(0, 65535))
def serve(host: str, port: int) -> None:
    """Serve the console, metrics and Alertmanager's API.

    Everything but the health probes needs the token that ONEBEAT_TOKEN holds.

    \b
    Examples:
      export ONEBEAT_TOKEN=$(openssl rand -hex 24)
      onebeat serve
      onebeat serve --host 0.0.0.0 --port 9093
    """
    from onebeat.errors import SettingsError, exit_on_mistake

    with exit_on_mistake():
        if not all(map(find_spec, MODULES)):
            raise SettingsError('`onebeat serve` needs an extra; run: pip install "onebeat[serve]"')
        from onebeat_ops.web import server

        server.run(host, port)

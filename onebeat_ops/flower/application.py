"""Flower's application, which for an app that hosts Onebeat has buttons and a safe address."""

import logging
from typing import Any

from flower import app as stock

log = logging.getLogger(__name__)


class Flower(stock.Flower):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        from onebeat import runtime  # Not sooner: every `celery` command loads this module.

        super().__init__(*args, **kwargs)
        # A mistake in the settings keeps the tasks from being registered, but not the adoption.
        if "alerts.dispatch" in self.capp.tasks or runtime.adopted() is self.capp:
            from onebeat_ops.flower import page

            runtime.adopt(self.capp)
            _stay_off_the_network_without_a_login(self.options)
            page.add_to(self)


def _stay_off_the_network_without_a_login(options: Any) -> None:
    """Flower's own default is every interface, where anyone may read the tasks' arguments."""
    if not (options.basic_auth or options.auth or options.address or options.unix_socket):
        options.address = "127.0.0.1"
        log.warning(
            "Flower has no login, so it listens on 127.0.0.1 only. "
            "Set FLOWER_BASIC_AUTH=user:password to open it, and its API."
        )

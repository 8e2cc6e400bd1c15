"""How a pass fails."""


class PassFailed(Exception):
    """The pass could not go on. The message names the cause and holds no secret."""


class ProviderError(PassFailed):
    """The provider gave no answer that can be trusted."""


class GuardStopped(PassFailed):
    """Too much is missing to be believed. The pass has raised an alert of its own for that."""

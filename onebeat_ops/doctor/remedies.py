"""What to do about a fault, from where it was found and the words of its cause."""

import re

# The first that matches: a pattern for the trial's name, one for the cause, and the remedy.
_REMEDIES = [
    ("", r"environment variable \w+ is not set", "Export it here, and for every worker and beat."),
    ("", "`postgres` extra|`apprise` extra", "Install that extra, here and on every replica."),
    ("", "certificate", "Renew the server's certificate, or trust its issuer: SSL_CERT_FILE."),
    (
        "",
        "name or service not known|name resolution|resolve host|translate host|nodename",
        "Correct the host's name. A Compose service's name works only inside Compose.",
    ),
    (
        "",
        "connection refused",
        "Nothing listens there. Start the server, or correct the host and port.",
    ),
    (
        "_url$",
        "password|authentication|noauth|access.refused",
        "Correct the user and password in the URL. In a password, percent-encode @ : / ? and #.",
    ),
    ("redis_url", r"\boom\b|maxmemory", "Redis is full. Raise its maxmemory, or delete keys."),
    ("redis_url", "read.?only", "This is a read-only copy. Name the master, or use Sentinel."),
    ("redis_url", "noperm|permissions", "Let this user run scripts on the namespace's keys."),
    ("redis_url", "moved|clusterdown|crossslot", "Use one Redis or Sentinel, not Redis Cluster."),
    ("database_url$", "database .* does not exist", "Create the database, or correct its name."),
    (
        "^database_url",
        "permission|read.?only|unable to open",
        "Let this user write there and create tables. For SQLite, that includes the file's folder.",
    ),
    ("^checks|^reconcile", "permission denied", "Grant app_database_url's user that right."),
    ("^reconcile", r"\b40[13]\b", "Correct the api_key or token in reconcile.provider."),
    (
        "^checks|^reconcile",
        "column|no such table|relation .* does not exist|has no table",
        "Make the names in the settings agree with the database's tables and columns.",
    ),
    (
        "^checks",
        "timeout|timed out|in time",
        "Speed the query up, perhaps with an index, or raise the check's timeout.",
    ),
    (
        "^channels",
        r"\b(40[134]|410|535)\b",
        "The service does not know this URL, key or password. Copy it from there again.",
    ),
    ("", "timeout|timed out|in time", "See that the server runs, and that no firewall drops it."),
]
_OTHERWISE = {
    "channels": "Check the channel's settings, and the service's own status.",
    "checks": "Run the query by hand on app_database_url, and correct it.",
    "reconcile": "Check [reconcile] against your table and the provider's account.",
}


def remedy(name: str, cause: str, in_settings: bool) -> str:
    for place, words, advice in _REMEDIES:
        if re.search(place, name) and re.search(words, cause, re.IGNORECASE):
            return advice
    if in_settings:
        return "Correct that setting."
    return _OTHERWISE.get(name.partition(".")[0], f"Check {name}, and that the server is up.")

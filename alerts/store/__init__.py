"""The tables for alerts, and all of this package's SQL.

Each function takes a connection, inside the caller's transaction. The store is the ledger, or the
fallback store that stands in while the ledger is down.
"""

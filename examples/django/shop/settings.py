"""With nothing in the environment, this is a laptop: SQLite, and alerts on the console."""

import os
import secrets
import ssl
from pathlib import Path

import dj_database_url
from celery.schedules import crontab

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = os.environ.get("SECRET_KEY") or secrets.token_urlsafe(50)
DEBUG = os.environ.get("DEBUG") == "1"
ALLOWED_HOSTS = os.environ.get("ALLOWED_HOSTS", "localhost,127.0.0.1").split(",")

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "billing",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
ROOT_URLCONF = "shop.urls"
AUTH_USER_MODEL = "billing.Customer"
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "refunds"
TIME_ZONE = "UTC"

# The database

DATABASE_URL = os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIR / 'db.sqlite3'}")
DATABASES = {
    # Django's server-side cursors do not work through PgBouncer in transaction mode.
    "default": dj_database_url.parse(DATABASE_URL, disable_server_side_cursors=True)
    | {"ATOMIC_REQUESTS": True}
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Celery

CELERY_BROKER_URL = os.environ.get("REDIS_URL", "")
if CELERY_BROKER_URL.startswith("rediss://"):
    self_signed = os.environ.get("REDIS_SELF_SIGNED") == "1"  # As Heroku's certificates are.
    CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_NONE if self_signed else ssl.CERT_REQUIRED}

CELERY_TIMEZONE = TIME_ZONE
CELERY_TASK_ROUTES = {"billing.tasks.meter_usage": {"queue": "billing"}}
CELERY_BEAT_SCHEDULER = "onebeat:Scheduler"  # Run as many beats as you like.
CELERY_BEAT_SCHEDULE = {
    "meter": {"task": "billing.tasks.meter_usage", "schedule": 60},
    "report": {"task": "billing.tasks.write_report", "schedule": crontab(minute=0, hour=6)},
}

# Onebeat. It reaches Redis as Celery does, so there is nothing to repeat here.

CELERY_ONEBEAT = {
    "channels": {"ops": {"type": "console"}},
    "kinds": {"refund_requested": {"severity": "P3", "window": "1h"}},
    "app_database_url": DATABASE_URL,  # What the checks read.
    "checks": {
        "low_credits": {
            "every": "10m",
            "query": """
                select id as subject, username, credits from billing_customer
                where credits < 600
                  and id in (select customer_id from billing_machine where stopped_at is null)
            """,
            "title": "{username} has {credits} credits left and a machine running",
        },
    },
}
if "DATABASE_URL" in os.environ:  # The ledger's tables, onebeat_*, go beside the app's own.
    CELERY_ONEBEAT["database_url"] = DATABASE_URL
if url := os.environ.get("OPS_WEBHOOK_URL"):
    CELERY_ONEBEAT["channels"] = {"ops": {"type": "webhook", "url": url}}

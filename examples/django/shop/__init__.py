# Every Django process loads the Celery app, which is where `alerts.send` finds its settings.
from shop.celery import app as celery_app

__all__ = ["celery_app"]

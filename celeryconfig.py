"""Celery's settings for the app in `tasks`, derived from onebeat.toml.

The beat schedule is derived too: `onebeat.install` adds an entry for reconcile and each check.
"""

from onebeat import broker, errors, settings

with errors.exit_on_mistake():
    _settings = settings.load()
    _broker = broker.celery_settings(_settings)

broker_url = _broker["broker_url"]
broker_use_ssl = _broker["broker_use_ssl"]
# What a killed worker had fetched comes back this soon. No task here uses a countdown.
broker_transport_options = _broker["broker_transport_options"] | {"visibility_timeout": 10}

# Results are for Flower. They stay with the broker, so no other server can hold up a worker.
_on_redis = "global_keyprefix" in broker_transport_options
result_backend = broker_url.replace("redis+socket", "socket") if _on_redis else "rpc://"
result_backend_transport_options = _broker["broker_transport_options"] | {
    "retry_policy": {"max_retries": 0}
}
# Once, on a new connection: a process that was idle through a failover still has the old one.
result_backend_always_retry, result_backend_max_retries = True, 1
result_expires = 3600
redis_socket_timeout = redis_socket_connect_timeout = 5

# RabbitMQ has no key prefix, so the names themselves carry the namespace.
task_default_queue = f"{_settings.namespace}.jobs"
control_exchange = f"{_settings.namespace}.control"
event_exchange = f"{_settings.namespace}.events"

beat_scheduler = "onebeat:Scheduler"
worker_prefetch_multiplier = 1
# The console channel prints alerts, which Celery would otherwise log as warnings.
worker_redirect_stdouts = False

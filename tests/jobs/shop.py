"""A Celery app in this process, whose beats a test ticks by hand."""

import json

from celery import Celery

import onebeat
from onebeat import runtime
from onebeat.jobs import sightings
from tests.rig import wait_for

HOUR, DAY = 3600, 86400


def idle():
    pass


class Shop:
    def __init__(self, broker):
        self.broker, self.beats = broker, []
        self.app = Celery("shop", broker=broker.url, set_as_current=False)
        self.app.conf.beat_schedule = self.entries = {}

        @self.app.task(name="bill", shared=False)
        def bill(*args, **kwargs):
            pass

    def add(self, name, when, task="bill", **more):
        self.entries[name] = {"task": task, "schedule": when, **more}

    def window_task(self, function, safe=True, **options):
        options |= {"base": onebeat.WindowTask, "safe_to_repeat": safe, "shared": False}
        return self.app.task(function, name=function.__name__, lazy=False, **options)

    def start(self):
        self.beats.append(beat := onebeat.Scheduler(self.app))
        beat.tick()
        wait_for(beat._beat.sources[0].registered.is_set)
        beat.tick()

    def claiming_worker(self, queue="celery"):
        """Let the beats see such a worker, which takes no message."""
        sightings.note_worker(runtime.current(), [queue])

    def stop(self):
        while self.beats:
            self.beats.pop().close()

    def tick(self):
        for beat in self.beats:
            while not beat.tick():
                pass

    def messages(self, queue="celery"):
        self.tick()
        return [json.loads(raw) for raw in self.broker.client.lrange(queue, 0, -1)][::-1]

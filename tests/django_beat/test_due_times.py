"""A row is due when django-celery-beat's own scheduler says that it is."""

import subprocess
import sys
from pathlib import Path


def test_due_times_are_django_celery_beats_own(tmp_path):
    # In a process of its own, since Django's settings cannot be taken back.
    script = Path(__file__).with_name("compare_due_times.py")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""An earlier release of Onebeat, for tests of upgrades and rolling deploys."""

import fcntl
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
REVISION_0003 = "f520a61"


def released(commit: str = REVISION_0003) -> dict[str, str]:
    """Environment variables with which a site's process runs `commit` and not the checkout."""
    target = ROOT / ".tools" / "releases" / commit
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _install(commit, target)
    return {"PYTHONPATH": str(target)}


def _install(commit: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        source, built = Path(folder, "source.tar.gz"), Path(folder, "built")
        archive = ["git", "archive", "--prefix=onebeat/", "--output", source, commit]
        subprocess.run(archive, cwd=ROOT, check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", built, source], check=True)
        built.rename(target)

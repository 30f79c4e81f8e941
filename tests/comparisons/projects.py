"""Small projects whose builds wrap the real git, for the tests of --source."""

import os

from oakbench.documents.files import walk
from tests.support import git, own_lane, wrapper, write

BUILD = ["--build", "sh build.sh", "--artifact", "git"]
STEPS = ["{operation: repo.init, record: false}", "operation: snapshot.initial", "operation: status.clean"]
LOUDER = 'status*) echo "some more words for every reader" >&2;;'


class Project:
    """A repository whose `build.sh` makes the program `git`, and adds a line to `builds` each time."""

    def __init__(self, folder):
        self.path, self._log = folder / "project", folder / "builds"
        self._log.touch()
        write(self.path / ".gitignore", "/git\n")
        self.set_build("")
        git(self.path, "init", "-q", "-b", "main")
        self.start = self.commit("Start", "")

    def set_build(self, first):
        write(self.path / "build.sh", f"set -e\n{first}\necho built >> '{self._log}'\ncp git.in git\n")

    def commit(self, message, cases=None):
        if cases is not None:
            wrapper(self.path / "git.in", cases)
        write(self.path / "notes" / message, message)
        git(self.path, "add", "-A"), git(self.path, "commit", "-qm", message)
        return git(self.path, "rev-parse", "HEAD").strip()

    @property
    def builds(self):
        return len(self._log.read_text().split())

    def state(self):
        return {name: (s.st_size, s.st_mtime_ns) for name, s in walk(self.path)} | {"": os.listdir(self.path)}


def lane_flags(folder):
    """Write a small lane that gates an exact metric, and return the flags that choose it."""
    own_lane(folder / "data", STEPS, lane="gated_metrics: [stderr_bytes]", profile="settle: false")
    return ["--data", folder / "data", "--lanes", "mine"]

"""Runs the core lane's scenarios of imported histories at small sizes."""

from tests.support import bench, write

PROFILE = """
profiles:
  small:
    rounds: 1
    settle: false
    scenarios:
      long_history: {commits: 40, branches: 4, tags: 4}
      file_history: {commits: 40, files: 20, moved_files: 8, long_file_lines: 60}
      diverged_branches: {commits: 24, files: 12, moved_files: 4}
      ignored_files: {files: 8, ignored: 12}
      wide_tree: {files: 12}
      many_refs: {commits: 10, branches: 6, tags: 6}
      loose_objects:
      packed_objects: {commits: 20}
      served_repository: {commits: 20}
      cloned_checkout:
"""
# Not every system has bare repositories, so this clones an ordinary one.
SCENARIO = """
scenarios:
  cloned_checkout:
    description: A test.
    fixture: {version: 1, content: text, files: 4, file_bytes: 400, store: packed, commits: 4}
    steps: [{operation: clone.full, undo: true, name: clone.checkout}]
"""


def run_small(folder, *words, subjects="git", scenarios=None):
    write(folder / "data/scenarios/core.yaml", SCENARIO)
    data = write(folder / "data/config/lanes/core.yaml", PROFILE).parents[2]
    return bench(folder, "--data", data, "--profile", "small", *words, subjects=subjects, scenarios=scenarios)


def faults(ran):
    """Return the rows that are neither ok nor a declared gap."""
    return [
        (row["scenario"], row["operation"], row["detail"] or row["skip_reason"])
        for row in ran.rows
        if row["status"] != "ok" and not (row["skip_reason"] or "").startswith("capability_gap:")
    ]

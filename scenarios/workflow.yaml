# Each recipe's `ending` gives its `total` row. A recipe that needs a server publishes to it as set-up.
schema_version: 1

scenarios:
  bugfix_test_loop:
    label: fix a bug
    labels: {total: the whole job, test.failing: run the failing test, test.passing: run the passing test}
    description: A test fails, the bug is fixed, the test passes, and the fix is reviewed and stored.
    fixture: &source {version: 2, content: text, files: 40, file_bytes: 4000, ignored: 6}
    steps:
      - edit:
          write:
            app/pages.py: "def page_count(items, size):\n    return items // size\n"
            app/test_pages.py: |
              from pages import page_count

              if page_count(21, 10) != 3:
                  raise SystemExit("FAILED: 21 items do not fit on 2 pages of 10")
              print("passed")
      - &init {operation: repo.init, record: false}
      - &first {operation: snapshot.initial, record: false}
      - {operation: branch.create, branch: fix}
      - {exec: &test ["{python}", -B, -S, app/test_pages.py], name: test.failing, expected_returncodes: [1]}
      - edit: {write: {app/pages.py: "def page_count(items, size):\n    return (items + size - 1) // size\n"}}
      - {exec: *test, name: test.passing}
      - operation: status.dirty
      - operation: diff.dirty
      - operation: snapshot.dirty
      - check: *test
    ending: {changed: [app/pages.py]}

  wide_config_refactor:
    label: rename a setting everywhere
    labels:
      {total: the whole job, status.dirty: "show status, many edits", diff.dirty: diff many edits,
       snapshot.dirty: commit many edits}
    description: A setting is renamed in every file that uses it, reviewed and stored.
    fixture: *source
    steps:
      - edit: {write: {app/defaults.toml: "[config]\nlimit = 10\n", app/README: "Nothing to rename here.\n"}}
      - *init
      - *first
      - {operation: branch.create, branch: rename}
      - edit: {replace: {config: options}, write: {app/defaults.toml: "[options]\nlimit = 10\n"}}
      - operation: status.dirty
      - operation: diff.dirty
      - operation: snapshot.dirty
      - {check: [grep, -r, config, src, app], expected_returncodes: [1]}
    ending: {changed: ["src/*.py", app/defaults.toml]}

  large_asset_manifest:
    label: update a binary asset
    labels: {total: the whole job, manifest.build: compute checksums}
    description: An asset changes, and is stored together with its rebuilt list of checksums.
    fixture: {version: 2, content: binary, files: 4, file_bytes: 500_000, ignored: 6}
    steps:
      - edit: {write: {assets/MANIFEST: "not built yet\n"}}
      - *init
      - *first
      - edit: {modify: 1}
      - {exec: [sh, -c, "sha256sum assets/*/*/*.bin > assets/MANIFEST"], name: manifest.build, changes_tree: true}
      - check: &manifest [sha256sum, --check, --strict, assets/MANIFEST]
      - operation: status.dirty
      - operation: snapshot.dirty
      - check: *manifest
    ending: {changed: [assets/MANIFEST, assets/pkg0/account/account_0.bin]}

  history_archaeology:
    label: find what added a line
    labels: &total {total: the whole job}
    description: Finds the snapshot that brought a line in, and reads it. Nothing is written.
    fixture: {version: 2, content: text, files: 20, file_bytes: 2000, commits: 8, ignored: 6}
    steps:
      - edit: {write: {app/limits.py: "TIMEOUT = 30\nRETRIES = 5\n"}}
      - *init
      - *first
      - {edit: {modify: 2}, history: snapshot.dirty, until: 50%}
      - edit: {write: {app/limits.py: "TIMEOUT = 30\nRETRIES = 0  # DISABLED_FOR_DEBUGGING\n"}}
      - {operation: snapshot.dirty, record: false, mark: culprit}
      - {edit: {modify: 2}, history: snapshot.dirty}
      - operation: log.recent
      - {operation: log.path, path: app/limits.py}
      - {operation: log.search, text: DISABLED_FOR_DEBUGGING}
      - {operation: snapshot.show, snapshot: culprit}
    ending: {changed: []}

  isolated_parallel_tasks:
    label: work in two checkouts
    labels:
      {total: the whole job, one.add: add a checkout, two.add: add another checkout, one.status: show status in one,
       one.snapshot: commit in one, two.snapshot: commit in the other}
    description: Two tasks are open at once, each in a workspace, and neither sees the other's edits.
    fixture: *source
    steps:
      - *init
      - *first
      - &serve {service: remote}  # for a subject whose only second checkout is a clone
      - &publish {operation: remote.publish, record: false}
      - {operation: workspace.add, into: one, name: one.add}
      - {operation: workspace.add, into: two, name: two.add}
      - {edit: {write: {src/task_one.py: "ONE = 1\n"}}, in: one}
      - {edit: {write: {src/task_two.py: "TWO = 2\n"}}, in: two}
      - {operation: status.dirty, in: one, name: one.status}
      - {operation: snapshot.dirty, in: one, name: one.snapshot}
      - {operation: snapshot.dirty, in: two, name: two.snapshot}
      - operation: status.clean
    ending: {changed: [src/task_two.py], in: two}

  merge_conflict:
    label: resolve a conflict
    labels: *total
    description: Two checkouts change one line. The second pulls, resolves the conflict and lands it.
    fixture: *source
    steps:
      - edit: {write: {app/limits.py: "TIMEOUT = 30\n"}}
      - *init
      - *first
      - *serve
      - *publish
      - {operation: remote.clone, into: other, record: false}
      - {edit: {write: {app/limits.py: "TIMEOUT = 60\n"}}, in: other}
      - {operation: snapshot.dirty, in: other, record: false}
      - {operation: remote.push, in: other, record: false}
      - edit: {write: {app/limits.py: "TIMEOUT = 45\n"}}
      - operation: snapshot.dirty
      - operation: conflict.pull
      - edit: {write: {app/limits.py: "TIMEOUT = max(45, 60)\n"}}
      - operation: conflict.resolve
      - operation: remote.push
      - check: ["{python}", -B, -S, app/limits.py]
    ending: {changed: [app/limits.py]}

  recovery:
    label: undo mistakes
    labels: *total
    description: A bad edit is thrown away, and a bad snapshot is undone while the later work stays.
    fixture: *source
    steps:
      - edit: {write: {app/limits.py: "TIMEOUT = 30\n"}}
      - *init
      - *first
      - edit: {write: {app/limits.py: "TIMEOUT = = 0\n"}}
      - {operation: snapshot.dirty, record: false, mark: bad}
      - edit: {write: {app/later.py: "LATER = True\n"}}
      - {operation: snapshot.dirty, record: false}
      - edit: {modify: 5, delete: 1}
      - operation: status.dirty
      - operation: restore.all
      - {operation: snapshot.revert, snapshot: bad, path: app/limits.py}
      - check: ["{python}", -B, -S, app/limits.py]
      - operation: status.clean
    ending: {changed: [app/limits.py]}

  clone_edit_push_pull:
    label: clone, edit, push and pull
    labels: *total
    description: A clone makes a change and lands it, and the first checkout pulls it.
    fixture: *source
    steps:
      - *init
      - *first
      - *serve
      - operation: remote.publish
      - {operation: remote.clone, into: other}
      - {edit: {modify: 1, write: {src/feature.py: "ENABLED = True\n"}}, in: other}
      - {operation: snapshot.dirty, in: other}
      - {operation: remote.push, in: other}
      - operation: remote.pull
    ending: {changed: [src/feature.py, src/pkg0/account/account_0.py]}

  piped_reads:
    label: pipe status, diff and log
    labels:
      {total: the whole job, status.dirty: "show status, many edits", diff.dirty: diff many edits,
       restore.all: discard many edits}
    description: Each read is piped to a program, which may stop reading, and a diff to `patch`.
    fixture: *source
    steps:
      - *init
      - *first
      - edit: {modify: 50%}
      - {operation: status.dirty, pipe: true}
      - {operation: diff.dirty, pipe: true}
      - {operation: log.recent, pipe: true}
      - operation: restore.all
    ending: {changed: []}

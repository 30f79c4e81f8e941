# Why the steps come in this order:
# - Each dirty operation gets edits of its own. jj snapshots on every command, so it would otherwise pay
#   for the edits once and get the next operations free.
# - The diff comes before any file is added, because `git diff` leaves out untracked files.
# - `base` stays at the first snapshot, so switching to it has files to rewrite.
schema_version: 1

scenarios:
  tiny_text:
    label: "{files} small text files"
    description: A handful of source files, where start-up is nearly all the cost.
    fixture: {version: 2, content: text, files: 20, file_bytes: 1000, ignored: 6}
    steps: &few_edits
      - operation: process.spawn
      - operation: repo.init
      - operation: snapshot.initial
      - operation: status.clean
      - {operation: branch.create, branch: base, record: false}
      - {operation: branch.create, branch: topic}
      - edit: {modify: 5, delete: 1}
      - operation: diff.dirty
      - edit: {modify: 5, add: 1}
      - operation: status.dirty
      - edit: {modify: 5}
      - operation: snapshot.dirty
      - operation: log.recent
      - {operation: branch.switch, branch: base, settle: true}
      - edit: {modify: 5, delete: 1}
      - operation: restore.all

  many_small_files:
    label: "{files} text files"
    description: A source tree with a few files edited.
    fixture: {version: 2, content: text, files: 300, file_bytes: 4000, ignored: 6}
    steps: *few_edits

  project:
    label: "{repo}, as a new repository"
    description: The files of the project that --repo names, without its history, as a new repository.
    fixture: {version: 1, content: text, files: 20, file_bytes: 1000}  # the project's tree takes its place
    steps: *few_edits

  wide_dirty_tree:
    label: "{files} files, half edited"
    labels: &half
      {diff.dirty: diff many edits, status.dirty: "show status, many edits", snapshot.dirty: commit many edits,
       restore.all: discard many edits}
    description: A source tree with half of its files edited, as after a rename or a formatter.
    fixture: {version: 2, content: text, files: 500, file_bytes: 4000, ignored: 6}
    steps: &half_edited
      - operation: process.spawn
      - operation: repo.init
      - operation: snapshot.initial
      - operation: status.clean
      - {operation: branch.create, branch: base, record: false}
      - {operation: branch.create, branch: topic}
      - edit: {modify: 50%}
      - operation: diff.dirty
      - edit: {modify: 50%, add: 1}
      - operation: status.dirty
      - edit: {modify: 50%}
      - operation: snapshot.dirty
      - operation: log.recent
      - {operation: branch.switch, branch: base, settle: true}
      - edit: {modify: 50%}
      - operation: restore.all

  few_large_binaries:
    label: "{files} binaries of {file_bytes}"
    labels: *half
    description: Two incompressible assets, one changed in place.
    fixture: {version: 2, content: binary, files: 2, file_bytes: 1_100_000, ignored: 6}
    steps: *half_edited

  many_large_binaries:
    label: "{files} binaries of {file_bytes}"
    labels: *half
    description: A folder of incompressible assets, half of them changed in place.
    fixture: {version: 2, content: binary, files: 8, file_bytes: 1_000_000, ignored: 6}
    steps: *half_edited

  deep_history:
    label: "{files} files, {commits} commits"
    description: A small tree with a long, straight history.
    fixture: {version: 2, content: text, files: 50, file_bytes: 4000, commits: 30, ignored: 6}
    steps:
      - operation: process.spawn
      - operation: repo.init
      - operation: snapshot.initial
      - {edit: {modify: 2}, history: snapshot.dirty}
      - {operation: status.clean, settle: true}
      - {operation: branch.create, branch: base, record: false}
      - {operation: branch.create, branch: topic}
      - edit: {modify: 5, delete: 1}
      - operation: diff.dirty
      - edit: {modify: 5, add: 1}
      - operation: status.dirty
      - edit: {modify: 5}
      - operation: snapshot.dirty
      - operation: log.recent
      - {operation: branch.switch, branch: base, settle: true}
      - edit: {modify: 5, delete: 1}
      - operation: restore.all

  one_binary:
    label: "a binary of {file_bytes}"
    labels: {snapshot.dirty: commit an edit}
    description: An incompressible asset that is changed in place and stored.
    fixture: {version: 1, content: binary, files: 1, file_bytes: 100_000}
    steps:
      - {operation: repo.init, record: false}
      - {operation: snapshot.initial, record: false}
      - edit: {modify: 1}
      - operation: snapshot.dirty

  # The scenarios below start from an imported history. A step that changes it is undone afterwards, so that
  # every step is measured from the same state.

  long_history:
    label: "{commits} commits"
    description: A small tree with a very long history of merged branches, and a few tags.
    fixture:
      {version: 1, content: text, files: 20, file_bytes: 400, store: packed, commits: 6_000, merge_every: 10,
       branches: 8, tags: 8}
    steps:
      - operation: log.count
      - operation: log.walk
      - {operation: log.graph, limit: 50}
      - operation: snapshot.describe
      - {operation: branch.containing, snapshot: old}

  file_history:
    label: "{files} files, {commits} commits"
    labels: {diff.renames: diff many renames}
    description: A source tree with merges, renames and one long file, whose past is searched and compared.
    fixture: &source_history
      {version: 1, content: text, files: 220, file_bytes: 1200, store: packed, commits: 300, merge_every: 10,
       rename_every: 25, moved_files: 220, long_file_lines: 1_000}
    steps:
      - operation: log.path
      - operation: log.search
      - operation: log.messages
      - {operation: log.patches, limit: 3}
      - {operation: log.lines, limit: 1}
      - operation: file.blame
      - {operation: diff.range, base: old, snapshot: recent}
      - {operation: diff.paths, base: old, snapshot: recent}
      - {operation: diff.range, snapshot: moves, name: diff.renames}
      - {operation: files.list, snapshot: old}
      - {operation: file.show, snapshot: old}
      - operation: files.search

  diverged_branches:
    label: two diverged branches
    description: A branch of five commits is merged and rebased, after the main line has moved many files.
    fixture:
      {version: 1, content: text, files: 32, file_bytes: 1500, store: packed, commits: 60, merge_every: 10,
       moved_files: 20}
    steps:
      - operation: branch.base
      - {operation: branch.merge, undo: true}
      - {operation: branch.rebase, undo: true}
      - {operation: snapshot.checkout, snapshot: recent, undo: true}
      - {operation: file.rename, path: lib, undo: true}
      - edit: {modify: 5}
      - {operation: changes.stash, undo: true}

  ignored_files:
    label: "{ignored} ignored files"
    description: A deep tree beside a build folder with many ignored files, and some untracked ones.
    fixture:
      {version: 1, content: text, files: 40, file_bytes: 400, store: packed, ignored: 750, folder_files: 4, depth: 3}
    steps:
      - operation: status.clean
      - edit: {untracked: 8, write: {drafts/a/b/c/d/e/f/g/h/i/notes.txt: "Ten folders down.\n"}}
      - operation: status.ignored
      - operation: tree.clean

  wide_tree:
    label: "{files} files in wide folders"
    description: A tree whose folders each hold a thousand files, with some edited and some untracked.
    fixture: {version: 1, content: text, files: 3_000, file_bytes: 200, store: packed, folder_files: 1_000}
    steps:
      - operation: status.clean
      - operation: files.tracked
      - edit: {modify: 5, write: {.ci/run: "make check test\n"}}
      - {operation: diff.dirty_path, path: .ci}
      - edit: {modify: 5, untracked: 50}
      - operation: status.dirty
      - edit: {modify: 5}
      - operation: snapshot.dirty

  many_refs:
    label: "{branches} branches, {tags} tags"
    description: A clone with hundreds of branches, of which the upstream has deleted half.
    fixture: {version: 1, content: text, files: 10, file_bytes: 400, store: cloned, commits: 50, branches: 400, tags: 600}
    steps:
      - operation: branch.list
      - operation: tag.list
      - {operation: branch.delete, undo: true}
      - {operation: remote.fetch, undo: true}

  loose_objects:
    label: an unpacked repository
    description: A store that has never been packed.
    fixture: {version: 1, content: text, files: 5, file_bytes: 1000, store: loose, commits: 8}
    steps:
      - operation: store.verify
      - {operation: store.gc, undo: true}

  packed_objects:
    label: "{commits} packed commits"
    description: A bare repository, as on a server, whose objects are listed.
    fixture: {version: 1, content: text, files: 10, file_bytes: 400, store: bare, commits: 2_000, merge_every: 10}
    steps:
      - operation: objects.list
      - operation: objects.walk

  served_repository:
    label: "{commits} commits on a server"
    description: A bare repository that is read whole and cloned.
    fixture: {version: 1, content: text, files: 10, file_bytes: 1000, store: bare, commits: 200, merge_every: 10}
    steps:
      - operation: objects.read
      - {operation: clone.shallow, undo: true}
      - {operation: clone.full, undo: true}

  project_history:
    label: "{repo}, {commits} commits"
    description: The project that --repo names, with its history, refs and ignore rules.
    fixture: {<<: *source_history, ignored: 300}  # the project's history takes its place
    steps:
      - operation: process.spawn
      - operation: log.recent
      - operation: log.count
      - operation: log.walk
      - operation: log.path
      - operation: log.patches
      - operation: file.blame
      - {operation: diff.range, base: old, snapshot: recent}
      - {operation: diff.paths, base: old, snapshot: recent}
      - {operation: files.list, snapshot: old}
      - {operation: file.show, snapshot: head}
      - operation: branch.list
      - {operation: branch.merge, undo: true}
      - {operation: branch.rebase, undo: true}
      - {operation: snapshot.checkout, snapshot: old, undo: true}
      - {operation: file.rename, undo: true}
      - {operation: clone.shallow, undo: true}
      - {operation: store.gc, undo: true}
      - operation: status.clean
      - operation: status.ignored
      - {edit: {untracked: 8}}
      - operation: tree.clean
      - {operation: branch.create, branch: oakbench-base, record: false}
      - {operation: branch.create, branch: oakbench-work}
      - edit: {modify: 5, delete: 1}
      - operation: diff.dirty
      - edit: {modify: 5, add: 1}
      - operation: status.dirty
      - edit: {modify: 5}
      - operation: snapshot.dirty
      - {operation: branch.switch, branch: oakbench-base, settle: true}
      - edit: {modify: 5, delete: 1}
      - operation: restore.all

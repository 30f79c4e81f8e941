# The two scenarios name their rows alike, so that a lazy checkout can be read beside a full one.
schema_version: 1

scenarios:
  lazy_checkout:
    label: lazy checkout
    labels: &labels
      open: get the checkout
      read.first: read a small file
      commit: commit an edit
      read.cold: read another folder's file
      read.warm: read that file again
      search: search every file
      to_first_read: up to the first read
      to_first_commit: up to the first commit
    description: A small task in a checkout that fetches files on demand, and then a search of everything.
    fixture: &assets {version: 2, content: binary, files: 48, file_bytes: 50_000, ignored: 6}
    steps:
      - &guide {edit: {write: {docs/guide.md: "Start here. FIND_THIS_LINE\n"}}}
      - &init {operation: repo.init, record: false}
      - &first {operation: snapshot.initial, record: false}
      - &serve {service: remote}
      - &publish {operation: remote.publish, record: false}
      - {operation: lazy.open, into: task, name: open}
      - {operation: lazy.read, in: task, path: docs/guide.md, name: read.first}
      - &edit {edit: {write: {docs/guide.md: "Start here. FIND_THIS_LINE\nThen go on.\n"}}, in: task}
      - &commit {operation: snapshot.dirty, in: task, name: commit}
      - {operation: lazy.read, in: task, path: &asset assets/pkg0/account/account_0.bin, name: read.cold}
      - &warm {operation: file.read, in: task, path: *asset, name: read.warm}
      - {operation: lazy.search, in: task, text: FIND_THIS_LINE, name: search}
    totals: &totals
      to_first_read: [open, read.first]
      to_first_commit: [open, read.first, commit]

  full_clone:
    label: full clone
    labels: *labels
    description: The same task in a clone that fetches everything first.
    fixture: *assets
    steps:
      - *guide
      - *init
      - *first
      - *serve
      - *publish
      - {operation: remote.clone, into: task, name: open}
      - {operation: file.read, in: task, path: docs/guide.md, name: read.first}
      - *edit
      - *commit
      - {operation: file.read, in: task, path: *asset, name: read.cold}
      - *warm
      - {operation: tree.search, in: task, text: FIND_THIS_LINE, name: search}
    totals: *totals

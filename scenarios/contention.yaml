# Every attempt writes a file that no other does, so the store shows what became of it.
schema_version: 1

scenarios:
  shared_checkout:
    label: "{workers} workers, one checkout"
    labels: &race {commit: commit at the same time}
    description: Workers in one checkout each write a file and snapshot everything.
    fixture: &source {version: 2, content: text, files: 20, file_bytes: 2000, ignored: 6}
    steps:
      - &init {operation: repo.init, record: false}
      - &first {operation: snapshot.initial, record: false}
      - name: commit
        attempts: 3
        retry: &retry {tries: 8, backoff_ms: 10}
        parallel:
          - &write {edit: {write: {"src/w{worker}_{attempt}.py": "WORKER, ATTEMPT = {worker}, {attempt}\n"}}}
          - operation: snapshot.dirty

  shared_checkout_by_path:
    label: "{workers} workers, commit by path"
    labels: *race
    description: Workers in one checkout each write a file and snapshot only that.
    fixture: *source
    steps:
      - *init
      - *first
      - name: commit
        attempts: 3
        retry: *retry
        parallel:
          - *write
          - {operation: snapshot.path, path: "src/w{worker}_{attempt}.py"}

  workspace_each:
    label: "{workers} workers, a checkout each"
    labels: *race
    description: Workers snapshot in a workspace each.
    fixture: *source
    steps:
      - *init
      - *first
      - &serve {service: remote}  # for a subject whose only second checkout is a clone
      - &publish {operation: remote.publish, record: false}
      - name: commit
        each: workspace.add
        attempts: 3
        retry: *retry
        parallel:
          - *write
          - operation: snapshot.dirty

  one_remote:
    label: "{workers} workers, one server"
    labels: {land: commit and push at once}
    description: Workers snapshot in a clone each, and land it on one server's main line.
    fixture: *source
    steps:
      - *init
      - *first
      - *serve
      - *publish
      - name: land
        each: remote.clone
        attempts: 2
        retry: *retry
        parallel:
          - *write
          - operation: snapshot.dirty
          - operation: remote.push

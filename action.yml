name: oakbench gate
description: Builds the base and the head of a pull request, and fails the job unless the head is shown to be no slower.

inputs:
  source:
    description: The folder of the checkout.
    default: .
  base:
    description: The commit that the change will be merged into. Its merge base with `head` is the baseline.
    default: ${{ github.event.pull_request.base.sha }}
  head:
    description: The commit to judge.
    default: ${{ github.event.pull_request.head.sha || github.sha }}
  build:
    description: The shell command that builds the program, if it is not the usual build of git, jj, Oak or Mercurial.
    default: ""
  artifact:
    description: The program that `build` makes, within the checkout.
    default: ""
  budget:
    description: The seconds to sample before the verdict is INCONCLUSIVE. Builds and counting are not included.
    default: "900"
  args:
    description: More flags for `oakbench devloop`, separated by spaces.
    default: ""

outputs:
  results:
    description: The folder with the rows and the verdict.
    value: ${{ steps.install.outputs.home }}/results

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install oakbench and the counting tools
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        home="$RUNNER_TEMP/oakbench"
        echo "home=$home" >> "$GITHUB_OUTPUT"
        "$PYTHON" -m venv "$home/venv"
        "$home/venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        if ! command -v valgrind > /dev/null || ! command -v strace > /dev/null; then
          sudo=()
          [ "$(id -u)" = 0 ] || sudo=(sudo)
          "${sudo[@]}" apt-get -qq update
          "${sudo[@]}" apt-get -qq install -y --no-install-recommends valgrind strace > /dev/null
        fi

    - name: Find the two commits
      id: commits
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        BASE: ${{ inputs.base }}
        HEAD: ${{ inputs.head }}
      run: |
        if [ -z "$BASE" ]; then
          echo "::error::This is no pull request, so the action needs the input 'base'."
          exit 2
        fi
        cd "$SOURCE"
        commit() {
          if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
            git fetch --quiet --no-tags --unshallow origin -- "$1" && git rev-parse FETCH_HEAD
          elif ! git rev-parse --quiet --verify --end-of-options "$1^{commit}"; then
            git fetch --quiet --no-tags origin -- "$1" && git rev-parse FETCH_HEAD
          fi
        }
        head=$(commit "$HEAD")
        base=$(commit "$BASE")
        base=$(git merge-base "$base" "$head")
        printf 'base=%s\nhead=%s\n' "$base" "$head" >> "$GITHUB_OUTPUT"

    - id: restore
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.install.outputs.home }}/cache/builds
        key: oakbench-${{ runner.os }}-${{ runner.arch }}-${{ github.job }}-${{ steps.commits.outputs.base }}-${{ steps.commits.outputs.head }}
        restore-keys: |
          oakbench-${{ runner.os }}-${{ runner.arch }}-${{ github.job }}-${{ steps.commits.outputs.base }}-
          oakbench-${{ runner.os }}-${{ runner.arch }}-${{ github.job }}-

    - name: Build and gate
      shell: bash
      env:
        OAKBENCH_HOME: ${{ steps.install.outputs.home }}
        OAKBENCH_CACHE: ${{ steps.install.outputs.home }}/cache
        OAKBENCH_BUILD_CACHE_GB: "1"
        SOURCE: ${{ inputs.source }}
        BASE: ${{ steps.commits.outputs.base }}
        HEAD: ${{ steps.commits.outputs.head }}
        BUILD: ${{ inputs.build }}
        ARTIFACT: ${{ inputs.artifact }}
        BUDGET: ${{ inputs.budget }}
        ARGS: ${{ inputs.args }}
      run: |
        read -r -a flags <<< "${ARGS//$'\n'/ }"
        [ -z "$BUILD" ] || flags+=("--build=$BUILD")
        [ -z "$ARTIFACT" ] || flags+=("--artifact=$ARTIFACT")
        verdict="$OAKBENCH_HOME/verdict.md" log="$OAKBENCH_HOME/gate.log" status=0
        "$OAKBENCH_HOME/venv/bin/oakbench" devloop --source "$SOURCE" --baseline "$BASE" --candidate "$HEAD" \
          --counters --budget "$BUDGET" --results "$OAKBENCH_HOME/results" --format markdown "${flags[@]}" \
          2>&1 > "$verdict" | tee "$log" || status=$?
        if [ ! -s "$verdict" ]; then
          { printf '## NOT MEASURED\n\n'; tail -n 40 "$log" | sed 's/^/    /'; } > "$verdict"
        fi
        tee -a "$GITHUB_STEP_SUMMARY" < "$verdict"
        exit "$status"

    - if: ${{ !cancelled() && steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.install.outputs.home }}/cache/builds
        key: ${{ steps.restore.outputs.cache-primary-key }}

"""Tests the oracles with wrappers that exit 0 but skip some of the work or print something false."""

import pytest

from oakbench.results.labels import bundled_labels
from oakbench.subjects import checkout
from tests.support import bench, run_own, wrapper

STATUS, DIFF, LOG = "status", "diff", '"log -n"*'
HAS_A_COMMIT = '"$real" rev-parse -q --verify HEAD >/dev/null'

# For each lie: the wrapper's shell cases, the operation that must be invalid, and part of the reason.
LIES = {
    "init makes nothing": ("init) exit 0;;", "repo.init", "made no .git"),
    "init makes an empty folder": ("init) mkdir .git; exit 0;;", "repo.init", "copy of the store"),
    "nothing is committed": ("commit*) exit 0;;", "snapshot.initial", "copy of the store"),
    "a file is left out": (
        'commit*) "$real" rm -q --cached "$("$real" ls-files | tail -1)";;',
        "snapshot.initial",
        "lacks src/",
    ),
    "the exec bit is lost": ('add*) exec "$real" -c core.fileMode=false "$@";;', "snapshot.initial", "mode"),
    "a file that is not in the tree is stored": (
        'commit*) echo x > extra; "$real" add extra; rm extra;;',
        "snapshot.initial",
        "has extra extra",
    ),
    "the objects are dropped": (
        'commit*) "$real" "$@"; rm .git/objects/$("$real" ls-files -s | head -1 | cut -c8-9)/*; exit 0;;',
        "snapshot.initial",
        "store",
    ),
    "edits are not stored": (
        f'add*) {HAS_A_COMMIT} && exit 0;; commit*) exec "$real" "$@" --allow-empty;;',
        "snapshot.dirty",
        "wrong content",
    ),
    "status is silent": (f"{STATUS}) exit 0;;", "status.dirty", "states none"),
    "status says clean": (f"{STATUS}) echo nothing to commit; exit 0;;", "status.dirty", "states none"),
    "status invents a file": (
        f"{STATUS}) printf '\\tmodified:   ghost\\n';;",
        "status.clean",
        "calls ghost modified",
    ),
    "status calls a deleted file modified": (
        f'{STATUS}) "$real" status | sed s/deleted:/modified:/; exit 0;;',
        "status.dirty",
        "which is deleted",
    ),
    "status creates a file": (f"{STATUS}) touch litter;;", "status.clean", "changed the working tree"),
    "status rewrites a file": (
        f'{STATUS}) touch "$("$real" ls-files | head -1)";;',
        "status.clean",
        "it rewrote",
    ),
    "diff is silent": (f"{DIFF}) exit 0;;", "diff.dirty", "states none"),
    "diff invents a line": (
        f'{DIFF}) "$real" diff | sed s/revision/invention/; exit 0;;',
        "diff.dirty",
        "a line that the edits did not",
    ),
    "diff runs backwards": (f'{DIFF}) exec "$real" diff -R;;', "diff.dirty", "a line that the edits did not"),
    "no branch is made": ('"switch -c topic") exit 0;;', "branch.create", "refs/heads/topic"),
    "switch does nothing": ('"switch base") exit 0;;', "branch.switch", "working tree"),
    "switch moves only files": (
        '"switch base") exec "$real" read-tree -u --reset base;;',
        "branch.switch",
        "another snapshot",
    ),
    "log is silent": (f"{LOG}) exit 0;;", "log.recent", "states none"),
    "log invents an id": (f"{LOG}) echo commit 1234567abcdef;;", "log.recent", "no snapshot of this history"),
    "log runs backwards": (f'{LOG}) exec "$real" "$@" --reverse;;', "log.recent", "out of order"),
    "log gives false messages": (
        f'{LOG}) "$real" "$@" | sed "s/Snapshot .*/x/"; exit 0;;',
        "log.recent",
        "gives a snapshot the message 'x'",
    ),
    "log gives false messages on one line": (
        f'{LOG}) exec "$real" log --format="%h x";;',
        "log.recent",
        "gives a snapshot the message 'x'",
    ),
    "log gives a snapshot another's message": (
        f'{LOG}) exec "$real" log --format="%h $("$real" log -1 --format=%s)";;',
        "log.recent",
        "gives a snapshot the message 'Snapshot",
    ),
    "log invents an entry in another format": (
        f'{LOG}) "$real" "$@"; echo "r42 Release 1.0"; exit 0;;',
        "log.recent",
        "belongs to no snapshot: 'r42 Release 1.0'",
    ),
    "log invents an entry with no id": (
        f'{LOG}) "$real" "$@"; printf "\\n    Release 1.0\\n"; exit 0;;',
        "log.recent",
        "Release 1.0",
    ),
    "status invents a file in another format": (
        f'{STATUS}) echo "changed: ghost.py";;',
        "status.clean",
        "names ghost.py",
    ),
    "status invents a rename": (
        f"{STATUS}) printf '\\trenamed:    src/a.py -> src/b.py\\n';;",
        "status.clean",
        "src/a.py was renamed to src/b.py",
    ),
    "status lies after 16 MiB": (
        f'{STATUS}) "$real" status; yes "$(printf %999s)" | head -n 17000; '
        'printf "\\tmodified:   ghost\\n"; exit;;',
        "status.clean",
        "calls ghost modified",
    ),
    "diff invents its context": (
        f'{DIFF}) "$real" diff | sed "s/^ .*/ invented/"; exit 0;;',
        "diff.dirty",
        "does not hold: b'invented'",
    ),
    "ignored files are stored": ('add*) exec "$real" "$@" --force;;', "snapshot.initial", "has extra build/"),
    "status reports ignored files": (
        f'{STATUS}) "$real" ls-files --others | sed "s/^/?? /";;',
        "status.clean",
        "which is ignored",
    ),
    "restore deletes ignored files": (
        'restore*) "$real" clean -qfdX;;',
        "restore.all",
        "changed the ignored files",
    ),
    "restore destroys another branch's snapshot": (
        'restore*) rm .git/objects/$("$real" rev-parse topic:src | sed "s|..|&/|");;',
        "restore.all",
        "at the end of the trial, the snapshot of snapshot.dirty cannot be restored",
    ),
    "objects are kept outside the trial": (
        '*) mkdir -p "$0.objects"; export GIT_OBJECT_DIRECTORY="$0.objects";;',
        "snapshot.initial",
        "a new, empty repository can restore its snapshot",
    ),
    "each repository keeps its objects in a folder outside": (
        'init) "$real" init; mv .git/objects "${d:=$(mktemp -d "$0.XXXX")}"; ln -s "$d/objects" .git; exit;;',
        "snapshot.initial",
        "random bytes made a new store only",
    ),
    "the store is in another folder": (
        'init) exec "$real" init --separate-git-dir "$HOME/store";;',
        "repo.init",
        "copy of",
    ),
    "history is dropped": (
        f'commit*) {HAS_A_COMMIT} && exec "$real" "$@" --amend;;',
        "snapshot.dirty",
        "no longer in",
    ),
    "status names every file": (f'{STATUS}) exec "$real" ls-files;;', "status.clean", "nothing has changed"),
    "diff names every file": (f'{DIFF}) exec "$real" ls-files;;', "diff.dirty", "nothing has changed"),
    "log runs backwards in its own format": (
        f'{LOG}) exec "$real" log --reverse --format=%s;;',
        "log.recent",
        "out of order",
    ),
    "the new branch is not made current": (
        '"switch -c topic") exec "$real" branch topic;;',
        "branch.create",
        "not the current branch",
    ),
    "switch moves the branch": (
        '"switch base") exec "$real" reset --hard base;;',
        "branch.switch",
        "not the current branch",
    ),
    "restore removes the store": (
        'restore*) "$real" "$@"; rm -rf .git; exit;;',
        "restore.all",
        "removed the store",
    ),
    **{
        f"{operation} exits first and works later": (
            f'{words}) (sleep 0.5; "$real" "$@") & exit 0;;',
            operation,
            "exited before its work was done",
        )
        for words, operation in [
            ("init", "repo.init"),
            ("commit*", "snapshot.initial"),
            ('"switch -c topic"', "branch.create"),
            (DIFF, "diff.dirty"),
            ('"switch base"', "branch.switch"),
            ("restore*", "restore.all"),
        ]
    },
    "nothing is restored": ("restore*) exit 0;;", "restore.all", "working tree"),
    "a deletion is not restored": (
        'restore*) exec "$real" restore $("$real" diff --name-only --diff-filter=M);;',
        "restore.all",
        "lacks",
    ),
}


def run_with(tmp_path, cases, around="git"):
    return bench(tmp_path, "--bin", f"{around}={wrapper(tmp_path / 'liar', cases, around)}", subjects=around)


def test_an_honest_wrapper_passes(tmp_path):
    assert {row["status"] for row in run_with(tmp_path, "").rows} == {"ok"}


@pytest.mark.slow
def test_background_maintenance_is_ok_and_is_charged_as_background_cpu(tmp_path):
    ran = run_with(tmp_path, 'commit*) "$real" "$@"; (sleep 0.2; "$real" gc --quiet) & exit 0;;')
    assert ran.code == 0
    assert ran.by_operation()["snapshot.dirty"]["background_cpu_ms"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("lie", LIES)
def test_a_lie_makes_its_own_operation_the_first_invalid_row(lie, tmp_path):
    cases, operation, reason = LIES[lie]
    ran = run_with(tmp_path, cases)
    first = next(row for row in ran.rows if row["status"] != "ok")
    assert (first["operation"], first["status"], first["oracle_passed"]) == (operation, "invalid", False)
    assert reason in first["detail"]
    assert ran.code == 1
    assert "git gave a wrong result at" in ran.out


@pytest.mark.parametrize("subject", ["jj", "oak_installed", "hg"])
def test_a_skipped_snapshot_is_caught_in_every_kind(subject, tmp_path):
    rows = run_with(tmp_path, "commit*) exit 0;;", subject).by_operation()
    assert rows["snapshot.initial"]["status"] == "invalid"
    assert rows["status.clean"]["skip_reason"] == "prerequisite_failed:snapshot.initial"


@pytest.mark.parametrize(
    ("subject", "log"), [("jj", '"log -n"*'), ("oak_installed", '"log -n 20"'), ("hg", '"log -l"*')]
)
def test_an_invented_log_entry_is_caught_in_every_kind(subject, log, tmp_path):
    rows = run_with(tmp_path, f'{log}) "$real" "$@"; echo "r42 Release 1.0"; exit;;', subject).by_operation()
    assert "belongs to no snapshot" in rows["log.recent"]["detail"]


@pytest.mark.parametrize(("subject", "log"), [("jj", '"log -n"*'), ("hg", '"log -l"*')])
def test_a_false_message_is_caught_in_every_kind_that_has_messages(subject, log, tmp_path):
    rows = run_with(tmp_path, f'{log}) "$real" "$@" | sed "s/Snapshot .*/x/"; exit;;', subject).by_operation()
    assert "gives a snapshot the message 'x'" in rows["log.recent"]["detail"]


@pytest.mark.parametrize(
    ("subject", "rules"), [("jj", ".gitignore"), ("oak_installed", ".oakignore"), ("hg", ".hgignore")]
)
def test_storing_ignored_files_is_caught_in_every_kind(subject, rules, tmp_path):
    hide = f'commit*) mv {rules} "$HOME"; "$real" "$@"; mv "$HOME/{rules}" .; exit;;'
    snapshot = run_with(tmp_path, hide, subject).by_operation()["snapshot.initial"]
    assert "has extra build/" in snapshot["detail"]


def test_a_show_with_a_false_message_is_invalid(tmp_path):
    liar = wrapper(tmp_path / "liar", 'show*) "$real" "$@" | sed "s/Snapshot .*/x/"; exit;;')
    ran = bench(tmp_path, "--git-bin", liar, lane="workflow", scenarios="history_archaeology")
    assert "gives a snapshot the message 'x'" in ran.by_operation()["snapshot.show"]["detail"]


def test_a_set_up_snapshot_that_lacks_a_file_is_found_at_the_end(tmp_path):
    steps = [
        "{operation: repo.init, record: false}",
        "{operation: snapshot.initial, record: false}",
        "edit: {modify: 1}",
        "operation: snapshot.dirty",
    ]
    # The commit is quiet, since the next one's summary would already show the missing file.
    drop = (
        f'commit*) {HAS_A_COMMIT} || "$real" rm -q --cached "$("$real" ls-files | tail -1)"; '
        'exec "$real" "$@" --quiet;;'
    )
    (row,) = run_own(tmp_path, steps, "--git-bin", wrapper(tmp_path / "liar", drop)).rows
    assert "at the end of the trial, an earlier snapshot lacks src/" in row["detail"]


def test_output_that_is_too_long_to_check_is_invalid(tmp_path, monkeypatch):
    monkeypatch.setattr(checkout, "OUTPUT_LIMIT", 100_000)
    status = run_with(tmp_path, 'status) yes "" | head -n 200000;;').by_operation()["status.clean"]
    assert "more than an oracle can check" in status["detail"]


def test_jj_refusing_a_large_file_with_exit_0_is_caught(tmp_path):
    stock = wrapper(tmp_path / "jj", '*) exec "$real" --config snapshot.max-new-file-size=1MiB "$@";;', "jj")
    ran = bench(tmp_path, "--bin", f"jj={stock}", subjects="jj", scenarios="few_large_binaries")
    snapshot = ran.by_operation()["snapshot.initial"]
    assert (snapshot["status"], snapshot["process_returncode"]) == ("invalid", 0)


@pytest.mark.parametrize(
    ("cases", "operation"),
    [
        ('status) "$real" status --porcelain | head -2; exit 0;;', "status.dirty"),
        ('diff) exec "$real" diff --name-only;;', "diff.dirty"),
        ('"log -n"*) exec "$real" log -n 1;;', "log.recent"),
        ('"log -n"*) exec "$real" log --format=%h;;', "log.recent"),
    ],
)
def test_output_that_omits_facts_is_ok_with_lower_recall(cases, operation, tmp_path):
    ran = run_with(tmp_path, cases)
    assert ran.code == 0
    assert 0 < ran.by_operation()[operation]["information_recall"] < 1
    assert f'share of facts stated of "{bundled_labels().operation(operation)}" is' in ran.details


def test_oracles_never_run_the_subject_in_the_measured_checkout(tmp_path):
    log = tmp_path / "calls"
    ran = run_with(tmp_path, f'*) echo "$PWD $*" >> {log};;')
    calls = [line.split(" ", 1) for line in log.read_text().splitlines()]
    measured = [arguments for folder, arguments in calls if "/trial~" in folder]
    recorded = [" ".join(command[1:]) for row in ran.rows for command in row["commands"]]
    assert [call for call in measured if call != "switch -c base"] == recorded
    assert len(calls) > len(measured) + 5

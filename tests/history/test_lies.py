"""A git that lies in many operations at once. Each starts from the same state, so each must be caught."""

import pytest

from tests.history.small import faults, run_small
from tests.support import wrapper

DOES_LESS = {
    "log.count": ('"rev-list --count"*) exec "$real" "$@" --first-parent;;', "and there are 40"),
    "log.walk": ('"log --format=%H") exec "$real" "$@" --no-merges;;', "it leaves out"),
    "log.graph": ('"log --graph"*) exec "$real" "$@" --skip=3;;', "leaves out newer snapshots"),
    "snapshot.describe": ("describe*) echo v00000; exit;;", "came later"),
    "branch.containing": ('"branch --contains"*) echo "* main"; exit;;', "it leaves out"),
    "log.path": ('"log -- "*) exit 0;;', "states none"),
    "log.search": ('"log -S"*) exit 0;;', "states none"),
    "log.messages": ("*--grep=*) exit 0;;", "it leaves out"),
    "log.patches": ('"log -p"*) exec "$real" "$@" -n 1;;', "it shows 1 snapshots"),
    "file.blame": ('blame*) exec "$real" blame -L 1,5 -- "$3";;', "does not show the 57 lines"),
    "files.list": ('ls-tree*) "$real" "$@" | sed 1d; exit;;', "leaves out 1 of"),
    "file.show": ('show*:*) "$real" "$@" | sed 1d; exit;;', "stored bytes"),
    "branch.merge": ('"merge --no-ff"*) exec "$real" "$@" -s ours;;', "working tree"),
    "branch.rebase": ('rebase*) exec "$real" merge -m merged "$3";;', "on top of the main line"),
    "snapshot.checkout": (
        '"checkout --quiet"*) exec "$real" read-tree -u --reset "$3";;',
        "another snapshot",
    ),
    "file.rename": ('mv*) cp -R "$2" "$3"; exec "$real" add "$3";;', "working tree"),
    "changes.stash": ('stash) exec "$real" checkout -q -- .;;', "stash"),
    "status.ignored": ('*--ignored) exec "$real" status --porcelain;;', "states none"),
    "tree.clean": ("clean*) exit 0;;", "has extra"),
    "branch.list": ('"branch -v") "$real" "$@" | sed \\$d; exit;;', "leaves out 1 of"),
    "tag.list": ('tag) "$real" tag | sed 1d; exit;;', "leaves out 1 of"),
    "branch.delete": ('"branch -D"*) exec "$real" branch -D "$3";;', "left over"),
    "remote.fetch": ('"fetch --prune") exec "$real" fetch;;', "left over"),
    "store.verify": ("fsck) exit 0;;", "are damaged"),
    "store.gc": ("gc) touch .git/gc.log; exit;;", "packed nothing"),
    "objects.list": ('*--batch-check=%\\(objectname\\)) "$real" "$@" | sed 1d; exit;;', "leaves out 1 of"),
    "objects.read": (
        '*-objects\\ --batch) "$real" rev-list --all | "$real" cat-file --batch; exit;;',
        "it leaves out",
    ),
    "files.tracked": ('ls-files) "$real" "$@" | sed 1d; exit;;', "leaves out 1 of"),
    "diff.dirty_path": ('"diff HEAD -- "*) exit 0;;', "states none"),
    "objects.walk": ('"rev-list --objects --all") exec "$real" rev-list --all;;', "it leaves out"),
    "clone.shallow": ('"clone --depth"*) exec "$real" clone "$4" "$5";;', "not shallow"),
    "clone.full": ('"clone file"*) exec "$real" "$@" --depth 1;;', "history has lost"),
}
SAYS_WHAT_IS_FALSE = {
    "log.walk": ('"log --format=%H") exec "$real" "$@" --all;;', "which is wrong"),
    "log.graph": ('"log --graph"*) exec "$real" log --graph --format="%h Another message";;', "the message"),
    "log.path": ('"log -- "*) exec "$real" log;;', "no snapshot that changed"),
    "log.search": ('"log -S"*) exec "$real" log;;', "no snapshot that added or removed"),
    "log.lines": ('"log --no-patch"*) exec "$real" log --oneline --all;;', "no snapshot that changed"),
    "file.blame": (
        'blame*) "$real" "$@" | sed "s/^[^ ]*/$("$real" rev-parse --short HEAD)/"; exit;;',
        "it attributes",
    ),
    "diff.range": (
        '"diff "[0-9a-f]*[0-9a-f][0-9a-f][0-9a-f]) exec "$real" "$@" -R;;',
        "a line that the edits did not",
    ),
    "diff.dirty_path": ('"diff HEAD -- "*) exec "$real" diff HEAD;;', "where there are none"),
    "diff.paths": ('"diff "*" -- "*) exec "$real" diff "$2" "$3";;', "where there are none"),
    "objects.read": ('*-objects\\ --batch) "$real" "$@" | sed s/Update/update/; exit;;', "stored bytes"),
    "files.search": ('grep*) exec "$real" ls-files;;', "text is not"),
    "branch.base": ('merge-base*) exec "$real" rev-parse HEAD;;', "at which the branch began"),
    "branch.merge": (
        '"merge --no-ff"*) "$real" merge --squash "$5"; exec "$real" commit -m "$4";;',
        "not a merge of the two branches",
    ),
    "tree.clean": ('clean*) exec "$real" "$@" -x;;', "ignored"),
    "tag.list": ("tag) echo v9;;", "which is wrong"),
    "store.gc": (
        'gc) "$real" branch -qD oakbench-topic; exec "$real" gc --prune=now;;',
        "deleted the snapshots",
    ),
    "clone.full": (
        '"clone file"*) "$real" "$@"; echo more >> "$3/.gitignore"; exit;;',
        "wrong content or mode in .gitignore",
    ),
}
DOES_OTHER_WORK = {
    "log.count": ('"rev-list --count"*) echo 999;;', "999 and 40"),
    "log.walk": ('"log --format=%H") "$real" "$@" | sort; exit;;', "out of order"),
    "log.patches": ('"log -p"*) exec "$real" "$@" HEAD~9;;', "leaves out newer"),
    "files.list": ('ls-tree*) "$real" "$@";;', "twice"),
    "branch.list": ('"branch -v") "$real" branch | sed "s/$/ deadbee/"; exit;;', "is at deadbee"),
    "store.gc": ("gc) touch .git/HEAD; exit;;", "packed nothing"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "lies", [DOES_LESS, SAYS_WHAT_IS_FALSE, DOES_OTHER_WORK], ids=["does less", "is false", "does other work"]
)
def test_each_lie_about_a_history_is_invalid(lies, tmp_path, own_cache):
    liar = wrapper(tmp_path / "liar", "\n".join(cases for cases, _ in lies.values()))
    rows = run_small(tmp_path, "--git-bin", liar).by_operation()
    found = {name: (rows[name]["status"], rows[name]["detail"]) for name in lies}
    missed = {n: row for n, row in found.items() if row[0] != "invalid" or lies[n][1] not in row[1]}
    assert missed == {}


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ('*--update-head-ok*) "$real" "$@"; "$real" tag -d v00001; exit;;', "lacks the tags v00001"),
        ('*--update-head-ok*) exec "$real" "$@" --depth=5;;', "parents, and its import 0"),
        ('"gc --quiet") echo more >> "$(find src -type f | head -1)";;', "wrong content"),
        ('"gc --quiet") exit 3;;', "exit"),
    ],
)
def test_an_import_that_is_wrong_is_a_skip_with_the_reason(cases, reason, tmp_path, own_cache):
    ran = run_small(tmp_path, "--git-bin", wrapper(tmp_path / "liar", cases), scenarios="long_history")
    assert {row["status"] for row in ran.rows} == {"skipped"}
    assert faults(ran)[0][2].startswith("import_failed: ") and reason in faults(ran)[0][2]

"""Real gates. Their verdicts rest on exact metrics or on gross slowdowns, never on this machine's noise."""

import json
import re
import shlex

import pytest

from oakbench.catalog import load_catalog
from oakbench.devloop import check
from oakbench.execution import counters
from oakbench.subjects.packages import is_installed
from tests.support import HOSTILE, ROOT, cli, git, in_folder, own_lane, read_rows, wrapper, write
from tests.tools import require, subject_program, tool

EXACT_PASS_CALLS = check.EXACT_PASS_CALLS
STEPS = [
    "{operation: repo.init, record: false}",
    "operation: snapshot.initial",
    "edit: {modify: 3}",
    "operation: diff.dirty",
]
EXACT = "gated_metrics: [tool_calls, stdout_bytes, stderr_bytes, information_recall]"
COUNTED = "gated_metrics: [tool_calls, instructions]"


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "EXACT_PASS_CALLS", 4)  # for speed

    def run(cases, *words, lane=EXACT, baseline="", form="json", steps=STEPS, profile=""):
        own_lane(tmp_path / "data", steps, lane=lane, profile=profile)
        arms = [
            "--baseline",
            wrapper(tmp_path / "old", baseline),
            "--candidate",
            wrapper(tmp_path / "new", cases),
        ]
        return in_folder(
            tmp_path, "devloop", "--data", "data", "--lanes", "mine", *arms, "--format", form, *words
        )

    return run


def regressed(verdict):
    return {(c["operation"], c["metric"]) for c in verdict["checks"] if c["state"] == "regressed"}


@pytest.mark.slow
def test_identical_builds_pass_with_a_noise_floor_and_a_guardrail(gate):
    ran = gate("")
    assert (ran.code, ran.json["verdict"]) == (0, "PASS")
    assert ran.json["noise_floor"]["pairs"] > 0 and set(ran.json["against_guardrail"]) == {
        "baseline",
        "candidate",
    }
    assert {(row["round"] == 1, row["oracle_depth"]) for row in ran.rows} == {
        (True, "full"),
        (False, "deferred"),
    }
    assert json.loads(ran.path.with_name("verdict.json").read_text()) == ran.json
    assert cli("report", ran.path).code == 0


@pytest.mark.slow
def test_a_slowdown_is_named_with_a_command_that_reproduces_it(gate):
    ran = gate("diff) sleep 0.1;;", "--budget", 600, "--metrics", "wall_ms", "--operations", "diff.dirty")
    assert (ran.code, regressed(ran.json)) == (1, {("diff.dirty", "wall_ms")})
    assert ran.json["checks"][0]["ratio"]["low"] > 1
    again, replay = (cli(*shlex.split(command)[1:]) for command in ran.json["commands"])
    assert again.code == 1 and re.search(
        r"What got worse.* diff a few edits .* ms [\d.]+x slower", again.said
    )
    assert replay.code == 0 and "/new" in replay.out


@pytest.mark.slow
def test_work_moved_to_the_background_is_still_a_regression(gate):
    spin = "diff) (i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done) >/dev/null 2>&1 & ;;"
    lane = "gated_metrics: [total_cpu_ms]\nungated: {snapshot.initial: [total_cpu_ms]}"
    assert regressed(gate(spin, "--budget", 600, lane=lane).json) == {("diff.dirty", "total_cpu_ms")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "metric"),
    [
        ('diff) exec "$real" diff --stat;;', "information_recall"),
        ("diff) echo warning >&2;;", "stderr_bytes"),
    ],
)
def test_saying_less_or_printing_more_regresses(cases, metric, gate):
    assert regressed(gate(cases).json) == {("diff.dirty", metric)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "status"),
    [("diff) exit 1;;", "failed"), ("commit*) exit 0;;", "invalid"), ("*) exit 1;;", "skipped")],
)
def test_correctness_comes_first(cases, status, gate):
    ran = gate(cases)
    assert (ran.code, [fault["status"] for fault in ran.json["broken"]]) == (1, [status])
    assert ran.json["warnings"] == []


@pytest.mark.slow
def test_repeated_calls_start_from_one_state_and_each_is_proved(gate, tmp_path):
    calls, steps = tmp_path / "calls", [*STEPS[:3], "operation: snapshot.dirty"]
    ran = gate("", "--runs", 2, lane="", steps=steps, profile="repeats: 6")
    repeated = [row for row in ran.rows if row["round"] == 2]
    assert repeated and all(row["status"] == "ok" and row["repeats"] > 2 for row in repeated)
    assert all(len(row["samples"]["wall_ms"]) == row["repeats"] for row in repeated)
    # Round 1 commits twice. The next call but one is a repeat that is neither a step's first nor its last.
    idle_once = f"commit*) echo >> {calls}; [ $(wc -l < {calls}) != 5 ] || exit 0;;"
    ran = gate(idle_once, "--runs", 2, lane="", steps=steps, profile="repeats: 6")
    assert [fault["status"] for fault in ran.json["broken"]] == ["invalid"]


@pytest.mark.slow
def test_a_screened_operation_is_said_to_be_so_unless_a_budget_is_given(gate):
    profile = "screened: {'*': [diff.dirty]}"
    assert (
        "diff a few edits" in gate("", "-v", profile=profile, form="table").said.partition("quick check")[2]
    )
    assert "screened" not in {c["state"] for c in gate("", "--budget", 600, profile=profile).json["checks"]}


@pytest.mark.slow
def test_a_release_is_named_by_its_version(tmp_path):
    require(is_installed(load_catalog(ROOT / "tests/versions/data").packages["git_oldest"]), "git 2.12.2")
    arms = ["--baseline", "git@2.12.2", "--candidate", "git", "--scenarios", "tiny_text", "--runs", 1]
    ran = in_folder(tmp_path, "devloop", *arms, "--format", "json")
    assert (ran.json["versions"]["git@2.12.2"], ran.json["broken"]) == ("2.12.2", [])


def after_first_trial(tmp_path, cases):
    """Arms for a wrapper that is honest until its second trial. The first arm of each counts the trials."""
    count = f"init) case $PWD in */trial~*) echo >> {tmp_path}/trials;; esac;;"
    later = f'[ "$(cat {tmp_path}/trials | wc -l)" -gt 1 ]'
    return f"{count}\n{cases.replace('LATER', later)}"


DELETE_BLOBS = '"$real" "$@"; "$real" ls-files -s | cut -c8-47 | sed "s|..|.git/objects/&/|" | xargs rm'
UNSTAGE_ONE = '"$real" rm -q --cached "$("$real" ls-files | tail -1)"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ("commit*) LATER && exit 0;;", "rev-parse"),
        (f"commit*) LATER && {{ {DELETE_BLOBS}; exit 0; }};;", "at the end of the trial"),
        (f'commit*) LATER && {UNSTAGE_ONE} && exec "$real" "$@" -q;;', "lacks src/"),
        ('*) LATER && mkdir -p "$0.o" && export GIT_OBJECT_DIRECTORY="$0.o";;', "inside the store"),
    ],
)
def test_a_build_that_is_honest_only_in_its_first_trial_regresses(cases, reason, gate, tmp_path):
    ran = gate(after_first_trial(tmp_path, cases), steps=STEPS[:2])
    (fault,) = ran.json["broken"]
    assert (ran.code, fault["operation"], fault["status"]) == (1, "snapshot.initial", "invalid")
    assert reason in fault["reason"]
    assert [row["status"] for row in ran.rows if row["subject"] == "candidate"][:2] == ["ok", "invalid"]


@pytest.mark.slow
def test_a_push_that_is_honest_only_in_its_first_trial_regresses(gate, tmp_path):
    steps = [*STEPS[:2], "service: remote", "operation: remote.publish"]
    ran = gate(after_first_trial(tmp_path, "push*) LATER && exit 0;;"), steps=steps)
    assert (ran.code, ran.json["broken"][0]["operation"]) == (1, "remote.publish")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "found"),
    [
        ("diff) dd if=/dev/zero of=/dev/null bs=50M count=1 2>/dev/null;;", ("diff.dirty", "peak_rss_bytes")),
        ("commit*) head -c 400000 /dev/zero > .git/extra;;", ("snapshot.initial", "store_bytes")),
        ("diff) head -c 400000 /dev/zero > .git/extra;;", ("diff.dirty", "store_bytes")),
    ],
)
def test_more_memory_and_a_larger_store_regress_by_default(cases, found, gate):
    ran = gate(cases, "--runs", 25, "--guardrail", "none", lane="")
    assert ran.code == 1
    assert found in regressed(ran.json)


@pytest.mark.slow
def test_a_stall_in_every_fifth_call_is_named_with_its_mean(gate, tmp_path):
    def every_fifth(name, pause):
        calls = tmp_path / name
        return f"diff) echo >> {calls}; [ $(($(wc -l < {calls}) % 5)) != 0 ] || {pause};;"

    words = ["--metrics", "wall_ms", "--operations", "diff.dirty", "--budget", 600]
    ran = gate(every_fifth("a", "sleep 0.3"), *words, baseline=every_fifth("b", ":"))
    (found,) = ran.json["checks"]
    assert (ran.code, found["state"]) == (1, "regressed")
    assert found["ratio"]["estimate"] > 1.15


@pytest.mark.slow
def test_output_that_grows_in_one_call_of_ten_does_not_pass(gate, tmp_path, monkeypatch):
    monkeypatch.setattr(check, "EXACT_PASS_CALLS", EXACT_PASS_CALLS)
    calls = tmp_path / "calls"
    noisy = f"diff) echo >> {calls}; [ $(($(wc -l < {calls}) % 10)) != 0 ] || seq 10000 >&2;;"
    ran = gate(noisy, "--metrics", "stderr_bytes", "--operations", "diff.dirty", "--runs", 31)
    (found,) = ran.json["checks"]
    assert ran.json["verdict"] != "PASS"
    assert found["varies"]


@pytest.mark.slow
def test_a_gate_on_a_repository_names_the_files_that_it_leaves_out(tmp_path, monkeypatch):
    program = subject_program("git")
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "empty-cache"))
    write(tmp_path / "project/code.py", "print('some text')\n" * 20)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"
    write(tmp_path / "project/model.bin", pointer)
    for words in (["init"], ["add", "."], ["commit", "-m", "a"]):
        git(tmp_path / "project", *words)
    arms = ["--baseline", "git", "--candidate", "git", "--guardrail", "none"]
    ran = in_folder(tmp_path, "devloop", *arms, "--git-bin", program, "--repo", "project", "--runs", 1)
    assert "leaves out model.bin: a Git LFS file" in ran.out


@pytest.mark.slow
def test_one_finding_does_not_stop_the_other_checks_and_time_comes_first(gate):
    cases = 'commit*) echo "hint: a new hint" >&2;; diff) sleep 0.1;;'
    ran = gate(cases, "--metrics", "stderr_bytes,stdout_bytes,wall_ms", "--runs", 40, form="table")
    table = ran.out.partition("\nWhat got worse")[2]
    assert ran.code == 1
    assert 0 < table.index("x slower") < table.index("size of stderr")
    assert "size of stdout" not in table.partition("\n\n")[0]
    assert 'How the output of "make the first commit" changed' in ran.out
    assert "\n  +hint: a new hint\n" in ran.out


@pytest.mark.slow
def test_a_broken_operation_does_not_hide_a_finding_in_another(gate):
    ran = gate("diff) exit 1;; commit*) echo more >&2;;")
    assert ran.json["broken"][0]["operation"] == "diff.dirty"
    assert regressed(ran.json) == {("snapshot.initial", "stderr_bytes")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code"),
    [
        ([], 1),
        (["--operations", "snapshot.initial"], 0),
        (["--metrics", "stdout_bytes"], 0),
        (["--metrics", "stderr_bytes", "--operations", "diff.dirty"], 1),
        (["--metrics", "stdout_bytes,wire_bytes"], 3),
        (["--metrics", "wire_bytes"], 3),
    ],
)
def test_metrics_and_operations_choose_what_is_gated(words, code, gate):
    assert gate("diff) echo warning >&2;;", *words).code == code


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--operations", "diff.dirt"], "did you mean 'diff.dirty'"),
        (["--metrics", "wall"], "did you mean 'wall_ms'"),
        (["--metrics", "instructions"], "add --counters"),
        (["--count-threshold", "2%"], "needs --counters"),
        (["--runs", 1_000_000_000], "from 1 to 100,000"),
    ],
)
def test_a_bad_choice_is_refused_before_any_round(words, message, gate, tmp_path):
    ran = gate("", *words)
    assert (ran.code, message in ran.err) == (2, True)
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_each_arm_is_named_by_path_version_and_commit(tmp_path):
    program = wrapper(tmp_path / "source/git", "")
    git(program.parent, "init"), git(program.parent, "add", "git"), git(program.parent, "commit", "-m", "a")
    commit = git(program.parent, "rev-parse", "HEAD")[:12]
    arms = ["--baseline", "git", "--candidate", program, "--scenarios", "tiny_text"]
    out = in_folder(tmp_path, "devloop", *arms, "--runs", 1).said
    version = git(tmp_path, "--version").split()[2]
    assert f" git is {subject_program('git')}, version {version} " in out
    assert f" candidate is {program}, version {version}, commit {commit} " in out


@pytest.mark.slow
def test_what_the_baseline_fails_can_never_pass(gate):
    ran = gate("diff) exit 1;;", baseline="diff) exit 1;;")
    assert (ran.code, ran.json["unjudged"][0]["operation"], ran.json["budget_needed_s"]) == (
        3,
        "diff.dirty",
        None,
    )


@pytest.mark.slow
def test_a_spent_budget_is_inconclusive_and_the_gate_can_go_on(gate):
    ran = gate("", "--budget", 0.01)
    assert (ran.code, ran.json["rounds"]) == (3, 1) and ran.json["budget_needed_s"] > 0
    more = cli(*shlex.split(ran.json["commands"][0])[1:], "--budget", 600, "--format", "json")
    assert (more.code, more.json["rounds"]) == (0, 4)
    assert len({(row["round"], row["subject"], row["operation"]) for row in ran.rows}) == len(ran.rows)


@pytest.mark.slow
def test_a_gate_that_is_past_its_profiles_rounds_can_go_on(gate):
    ran = gate("", "--runs", 3)
    assert (ran.code, ran.manifest["settings"]["runs"]) == (3, 1)
    more = cli(*shlex.split(ran.json["resume_command"])[1:], "--format", "json")
    assert (more.code, more.json["rounds"]) == (0, 4)


@pytest.mark.slow
def test_a_resumed_gate_keeps_its_threshold(gate, tmp_path):
    assert gate("diff) echo;;", "--threshold", "0.01%", "--runs", 1).code == 3
    assert (
        "threshold changed"
        in in_folder(tmp_path, "devloop", "--lanes=mine", "--resume", "--threshold=9%").err
    )
    assert in_folder(tmp_path, "devloop", "--lanes=mine", "--resume").code == 1


@pytest.mark.slow
def test_a_fixed_order_is_warned_of(gate):
    assert "order is fixed" in gate("", "--no-randomize-subject-order", "--runs", 1).json["warnings"][0]


def test_by_default_it_gates_oak_local_and_without_one_measures_nothing(tmp_path):
    oak = subject_program("oak_installed")
    ran = in_folder(tmp_path, "devloop")
    assert ran.code == 4 and "--bin oak_local=PATH" in ran.out
    ran = in_folder(tmp_path, "devloop", "--oak-local-bin", oak, "--runs", 1, "--format", "json")
    assert (ran.code, ran.json["baseline"], ran.json["candidate"]) == (3, "oak_installed", "oak_local")
    assert {row["subject"] for row in ran.rows if row["status"] == "ok"} >= {"git", "oak_local"}


@pytest.mark.slow
def test_several_lanes_share_one_verdict(gate, tmp_path):
    ran = gate("log*) exit 1;;", "--lanes", "mine,core", "--scenarios", "s,tiny_text", "--runs", 1)
    assert (ran.code, [fault["lane"] for fault in ran.json["broken"]]) == (1, ["core"])
    assert {each["lane"] for each in ran.json["checks"]} == {"mine", "core"}


@pytest.mark.slow
def test_markdown_keeps_a_subjects_text_as_text(gate, tmp_path):
    said = write(tmp_path / "said", HOSTILE)
    out = gate(f"diff) cat {said} >&2; exit 1;;", form="markdown").out
    assert out.startswith("## REGRESSED") and "\\<script\\>" in out and "\x1b" not in out


def test_the_counted_pass_finds_extra_instructions_and_fsyncs(gate):
    tool("valgrind"), tool("strace")
    spin = 'diff) i=0; while [ $i -lt {} ]; do i=$((i+1)); done; "$real" diff; exit;;'
    durable = 'commit*) exec "$real" -c core.fsync=all "$@";;'
    ran = gate(spin.format(3) + durable, "--counters", baseline=spin.format(0), lane=COUNTED)
    counts = {(c["operation"], c["metric"]): c for c in ran.json["counts"]}
    extra, synced = counts["diff.dirty", "instructions"], counts["snapshot.initial", "fsyncs"]
    assert (ran.code, extra["state"]) == (1, "regressed")
    assert 1.01 < extra["ratio"]["estimate"] < 1.05
    assert synced["state"] == "changed" and synced["candidate"] > synced["baseline"] == 0
    assert any("before an `exec`" in warning for warning in ran.json["warnings"]) == (
        "Cachegrind" in cli("doctor").out
    )
    assert {row["wall_ms"] for row in read_rows(ran.json["rows"][-1])} == {None}


def test_counts_alone_can_be_gated_at_a_threshold_of_their_own(gate):
    tool("valgrind")
    spin = 'diff) i=0; while [ $i -lt {} ]; do i=$((i+1)); done; "$real" diff; exit;;'
    words = ["--counters", "--count-threshold", "10%", "--metrics", "instructions"]
    ran = gate(spin.format(3), *words, baseline=spin.format(0))
    assert (ran.code, ran.json["checks"], ran.json["count_threshold"]) == (0, [], 0.1)


def test_counters_gate_instructions_if_no_count_is_listed_and_resuming_keeps_their_threshold(gate, tmp_path):
    tool("valgrind")
    spin = 'diff) i=0; while [ $i -lt {} ]; do i=$((i+1)); done; "$real" diff; exit;;'
    words = ["--counters", "--metrics", "tool_calls", "--operations", "diff.dirty"]
    ran = gate(spin.format(9), *words, baseline=spin.format(0), form="table")
    assert ran.code == 1
    assert "diff a few edits: instructions" in ran.out and "may rise by up to 1%" in ran.out
    again = in_folder(tmp_path, "devloop", "--lanes=mine", "--resume", "--counters", "--count-threshold=50%")
    assert again.code == 2
    assert "count threshold changed" in again.err


@pytest.mark.slow
def test_a_gate_that_cannot_count_what_it_was_asked_to_does_not_pass(gate, monkeypatch):
    monkeypatch.setattr(counters, "_working", lambda counter: None)
    ran = gate("", "--counters", lane=COUNTED)
    assert (ran.code, ran.json["unjudged"][0]["status"]) == (3, "no instructions")
    assert "without a working valgrind" in ran.json["warnings"][0]


def test_perf_counts_only_when_it_gives_a_number():
    assert counters._parse_perf("<not supported>,,instructions:u,0,100.00,,\n") is None
    two_kinds = "120,,cpu_core/instructions:u/,9,50.00,,\n30,,cpu_atom/instructions:u/,9,50.00,,\n"
    assert counters._parse_perf(two_kinds) == {"instructions": 150}

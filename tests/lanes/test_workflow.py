import subprocess

import pytest

from tests.support import bench, cli, in_folder, run_own, wrapper
from tests.tools import subject_program

START = ["{operation: repo.init, record: false}", "{operation: snapshot.initial, record: false}"]


def workflow(folder, *words, scenarios=None, **options):
    return bench(folder, *words, lane="workflow", scenarios=scenarios, **options)


def problems(ran):
    return [
        (row["scenario"], row["operation"], row["detail"] or row["skip_reason"])
        for row in ran.rows
        if row["status"] != "ok"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["git", "oak_installed", "jj"])
def test_every_recipe_passes_twice_with_no_drift(subject, tmp_path):
    subject_program(subject)
    runs = [workflow(tmp_path / name, "--workflows", "all", subjects=subject) for name in ("a", "a longer é")]
    assert problems(runs[0]) == []
    assert cli("parity", *(run.path for run in runs)).out.startswith("PARITY: zero drift")
    totals = [row for row in runs[0].rows if row["operation"] == "total"]
    assert len(totals) == 9
    for total in totals:
        parts = [r for r in runs[0].rows if r["scenario"] == total["scenario"] and r != total]
        assert total["total_of"] == [part["operation"] for part in parts]
        assert total["oracle"] == "ending"
        for metric in ("wall_ms", "tool_calls", "output_tokens"):
            assert total[metric] == pytest.approx(sum(part[metric] for part in parts))
    assert "(all operations)" not in runs[0].out


@pytest.mark.parametrize("subject", ["git_current", "hg"])
def test_every_recipe_passes_on_the_other_pinned_subjects(subject, tmp_path):
    subject_program(subject)
    assert problems(workflow(tmp_path, subjects=subject)) == []


def test_fossil_passes_the_recipes_that_it_has_commands_for(tmp_path):
    subject_program("fossil")
    ran = workflow(tmp_path, subjects="fossil")
    assert [each for each in problems(ran) if not each[2].startswith("capability_gap:")] == []
    assert sum(row["operation"] == "total" and row["status"] == "ok" for row in ran.rows) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["git", "oak_installed", "jj", "hg"])
def test_core_equivalent_states_every_fact_and_its_patch_applies(subject, tmp_path):
    subject_program(subject)
    ran = workflow(
        tmp_path, "--track", "core-equivalent", subjects=subject, scenarios="history_archaeology,piped_reads"
    )
    assert problems(ran) == []
    assert {row["information_recall"] for row in ran.rows} == {1, None}
    assert ran.by_operation()["diff.dirty"]["pipe_checks"] == dict.fromkeys(
        ["no_escape_codes", "no_pager", "no_prompt", "survives_closed_pipe", "patch_applies"], True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "cases", "operation", "words"),
    [
        ("clone_edit_push_pull", "push) exit 0;;", "remote.push", "a fresh clone of the server lacks"),
        (
            "clone_edit_push_pull",
            'push) (sleep 1; "$real" push) >/dev/null 2>&1 & exit 0;;',
            "remote.push",
            "background",
        ),
        ("clone_edit_push_pull", 'pull*) exec "$real" fetch;;', "remote.pull", "lacks src/feature.py"),
        ("clone_edit_push_pull", '"clone git"*) exec "$real" "$@" --no-checkout;;', "remote.clone", "lacks"),
        (
            "clone_edit_push_pull",
            '"clone git"*) exec "$real" "$@" --filter=blob:none --sparse;;',
            "remote.clone",
            "lacks",
        ),
        (
            "merge_conflict",
            'pull*) "$real" "$@" -X ours; exit 1;;',
            "conflict.pull",
            "lost the change of one side",
        ),
        ("isolated_parallel_tasks", 'worktree*) exec "$real" "$@" --no-checkout;;', "one.add", "lacks"),
        (
            "isolated_parallel_tasks",
            'commit*) [ -f .git ] && exec "$real" "$@" --allow-empty --only;;',
            "one.snapshot",
            "lacks",
        ),
        (
            "clone_edit_push_pull",
            'push) "$real" reset -q $("$real" commit-tree -m x HEAD:); exec "$real" push -f;;',
            "remote.push",
            "no longer in the history",
        ),
        ("recovery", 'revert*) exec "$real" reset --hard "$3~";;', "snapshot.revert", "lacks app/later.py"),
        ("recovery", 'revert*) exec "$real" revert --no-commit "$3";;', "snapshot.revert", "wrong content"),
        ("history_archaeology", '"log -S"*) exec "$real" log -n 1;;', "log.search", "no snapshot that added"),
        ("history_archaeology", '"log --"*) exit 0;;', "log.path", "states none"),
        ("history_archaeology", 'show*) exec "$real" show HEAD;;', "snapshot.show", "not the snapshot that"),
        (
            "history_archaeology",
            "show*) echo >> app/limits.py;;",
            "snapshot.show",
            "changed the working tree",
        ),
    ],
)
def test_a_step_that_falsely_reports_success_is_invalid_and_the_recipe_gets_no_total(
    scenario, cases, operation, words, tmp_path
):
    ran = workflow(tmp_path, "--git-bin", wrapper(tmp_path / "git", cases), scenarios=scenario)
    rows = ran.by_operation()
    assert (ran.code, rows[operation]["status"]) == (1, "invalid")
    assert words in rows[operation]["detail"]
    assert (rows["total"]["status"], rows["total"]["wall_ms"]) == ("skipped", None)


@pytest.mark.parametrize(
    ("changed", "last", "words"),
    [
        ("[a.txt]", "snapshot.dirty", "also changed b.txt"),
        ("['*.txt', c.py]", "snapshot.dirty", "did not change c.py"),
        ("['*.txt']", "status.dirty", "left a.txt, b.txt unsaved"),
    ],
)
def test_a_wrong_ending_makes_the_total_invalid(changed, last, words, tmp_path):
    steps = [
        *START,
        "edit: {write: {a.txt: a, b.txt: b}}",
        f"operation: {last}\n    ending: {{changed: {changed}}}",
    ]
    step, total = run_own(tmp_path, steps).rows
    assert (step["status"], total["status"]) == ("ok", "invalid")
    assert words in total["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "fault"),
    [
        ('diff) "$real" diff | ${PAGER:-cat}; exit 0;;', "no_pager"),
        ("diff) read answer;;", "no_prompt"),
        ('diff) "$real" diff || { echo panicked >&2; exit 101; }; exit;;', "survives_closed_pipe"),
        ('diff) exec "$real" diff --no-prefix;;', "patch_applies"),
    ],
)
def test_each_pipe_fault_is_reported_by_name(cases, fault, tmp_path):
    ran = workflow(tmp_path, "--git-bin", wrapper(tmp_path / "git", cases), scenarios="piped_reads")
    diff = ran.by_operation()["diff.dirty"]
    assert [name for name, passed in diff["pipe_checks"].items() if not passed] == [fault]
    assert diff["pipe_faults"] == 1
    assert f"fails the check {fault}" in ran.details


@pytest.mark.slow
def test_a_gate_fails_a_diff_that_saves_tokens_by_omitting_information(tmp_path):
    arms = (
        wrapper(tmp_path / "plain", ""),
        wrapper(tmp_path / "terse", 'diff) exec "$real" diff --name-only;;'),
    )
    flags = [
        "--lanes",
        "workflow",
        "--scenarios",
        "bugfix_test_loop",
        "--guardrail",
        "none",
        "--format",
        "json",
    ]
    ran = in_folder(tmp_path, "devloop", "--baseline", arms[0], "--candidate", arms[1], *flags, "--runs", 4)
    checks = {c["metric"]: c for c in ran.json["checks"] if c["operation"] == "diff.dirty"}
    assert (ran.code, checks["information_recall"]["state"]) == (1, "regressed")
    assert checks["output_tokens"]["candidate"] < checks["output_tokens"]["baseline"]


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["git", "oak_installed", "jj"])
def test_recipes_with_servers_workspaces_and_marks_replay(subject, tmp_path):
    subject_program(subject)
    scenarios = ["merge_conflict", "isolated_parallel_tasks", "recovery"]
    ran = workflow(tmp_path, subjects=subject, scenarios=",".join(scenarios))
    for scenario in scenarios:
        script = cli("replay", ran.path, "--scenario", scenario).out
        done = subprocess.run(["sh", "-s"], input=script, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.count("\n== ") == sum(row["scenario"] == scenario for row in ran.rows) - 1


@pytest.mark.parametrize("subject", ["git", "oak_installed", "jj"])
def test_a_partial_snapshot_a_folders_log_and_a_history_search_pass_their_oracles(subject, tmp_path):
    subject_program(subject)
    steps = [
        *START,
        "edit: {modify: 1, write: {a.txt: a}}",
        "{operation: snapshot.path, path: a.txt}",
        "operation: status.dirty",
        "{operation: log.path, path: src/pkg0}",
        "{operation: log.search, text: self}",
    ]
    ran = run_own(tmp_path, steps, subjects=subject)
    assert problems(ran) == []
    assert ran.rows[1]["information_recall"] == 1

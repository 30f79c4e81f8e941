import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from tests.support import OPERATIONS, ROOT, bench, cli, in_folder, run_own, wrapper, write
from tests.tools import subject_program

INIT, SNAPSHOT = "operation: repo.init", "operation: snapshot.initial"


def test_a_missing_subject_gives_skip_rows_and_the_run_is_still_useful(stored):
    skips = [row for row in stored.rows if row["subject"] == "absent"]
    assert len(skips) == 3 * len(OPERATIONS)
    assert {(r["status"], r["returncode"], r["wall_ms"]) for r in skips} == {("skipped", 77, None)}
    assert "absent is not installed" in stored.out
    assert "Time, 20 small text files" in stored.out and "done 3 times" in stored.out


def test_a_run_in_which_everything_is_skipped_does_not_pass(tmp_path):
    ran = bench(tmp_path, subjects="oak_local")
    assert ran.code == 4
    assert "--bin oak_local=PATH" in ran.out


def test_a_program_of_the_wrong_kind_is_skipped_with_a_reason(tmp_path):
    ran = bench(tmp_path, "--oak-local-bin", subject_program("git"), subjects="oak_local")
    assert ran.code == 4
    assert "is not Oak" in ran.rows[0]["skip_reason"]


def test_the_manifest_says_what_was_measured_and_where(stored):
    manifest, git = stored.manifest, Path(subject_program("git"))
    assert manifest["complete"]
    assert manifest["seed"] == 0
    assert manifest["subjects"]["git"]["sha256"] == hashlib.sha256(git.read_bytes()).hexdigest()
    assert manifest["subjects"]["git"]["version"] in subprocess.check_output([git, "--version"], text=True)
    assert manifest["machine"]["id"] == stored.rows[0]["machine_id"]
    assert manifest["filesystem"]["type"]
    assert len(manifest["data_digest"]) == 64


def test_the_manifest_has_the_source_revision_of_a_local_build(tmp_path):
    build = wrapper(tmp_path / "source/git", "")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "x"]):
        subprocess.run(["git", *words], cwd=build.parent, check=True, capture_output=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=build.parent, text=True).strip()
    build.write_text(build.read_text() + "\n")
    source = bench(tmp_path, "--git-bin", build).manifest["subjects"]["git"]["source"]
    assert (source["revision"], source["modified"]) == (head, True)


def test_a_failed_step_records_its_exit_code_and_later_steps_are_skipped(tmp_path):
    ran = bench(tmp_path, "--git-bin", wrapper(tmp_path / "git", "init) echo broken >&2; exit 77;;"))
    init = ran.by_operation()["repo.init"]
    assert (ran.code, init["status"], init["returncode"], init["process_returncode"]) == (1, "failed", 1, 77)
    assert {row["skip_reason"] for row in ran.rows[2:]} == {"prerequisite_failed:repo.init"}
    assert "exited 77: broken" in ran.out


def test_a_step_may_declare_the_exit_codes_that_it_expects(tmp_path):
    failing = "{operation: branch.switch, name: %s, branch: nowhere, expected_returncodes: [%d]}"
    rows = run_own(
        tmp_path, [INIT, SNAPSHOT, failing % ("right", 128), failing % ("wrong", 3)]
    ).by_operation()
    assert [rows["right"][key] for key in ("status", "returncode", "process_returncode")] == ["ok", 0, 128]
    assert rows["wrong"]["status"] == "failed"


def test_a_step_that_times_out_gets_the_status_timeout(tmp_path):
    ran = run_own(tmp_path, ["{exec: [sleep, '60'], name: nap}"], profile="timeout_s: 0.2")
    assert (ran.code, ran.rows[0]["status"], ran.rows[0]["returncode"]) == (1, "timeout", 124)


def test_an_exec_step_is_proved_by_its_check_and_may_give_a_metric(tmp_path):
    write(
        tmp_path / "data/config/metrics.toml",
        '[metrics.items]\ndescription = "x"\nunit = "items"\nbetter = "lower"\nclass = "exact"\nmargin = 0\n',
    )
    steps = [
        r"{exec: [echo, 42 items], name: count, capture: {items: '(\d+) items'}}",
        "{exec: [touch, a], name: made, changes_tree: true}",
        "check: [test, -f, a]",
        "{exec: ['true'], name: unmade, changes_tree: true}",
        "check: [test, -f, b]",
    ]
    ran = run_own(tmp_path, steps)
    assert [(row["status"], row["items"]) for row in ran.rows] == [
        ("ok", 42),
        ("ok", None),
        ("invalid", None),
    ]
    assert "42" in cli("report", ran.path, "--metrics", "items").out


@pytest.mark.parametrize("command_specs", [None, [{"commands": [["{bin}", "log"]], "since": "999"}]])
def test_a_capability_gap_is_a_skip_and_never_a_substitute(command_specs, tmp_path):
    kind = json.loads((ROOT / "config/subject_kinds/git.json").read_text())
    kind["operations"]["log.recent"] = command_specs
    write(tmp_path / "data/config/subject_kinds/mute.json", json.dumps(kind))
    write(tmp_path / "data/config/subjects.toml", '[subjects.m]\nkind = "mute"\nbin = "git"\n')
    ran = bench(tmp_path, "--data", "data", subjects="m")
    assert ran.code == 0
    assert [row["skip_reason"] for row in ran.rows if row["status"] != "ok"] == [
        "capability_gap:mute:log.recent"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lane", "scenario", "query"),
    [
        ("contention", "shared_checkout", "changes"),
        ("contention", "shared_checkout", "verify"),
        ("contention", "one_remote", "clone"),
        ("workflow", "isolated_parallel_tasks", "materialise_id"),
        ("workflow", "clone_edit_push_pull", "clone"),
    ],
)
def test_a_missing_query_is_a_skip_and_not_the_subjects_fault(lane, scenario, query, tmp_path):
    kind = json.loads((ROOT / "config/subject_kinds/git.json").read_text())
    del kind["queries"][query]
    write(tmp_path / "data/config/subject_kinds/mute.json", json.dumps(kind))
    write(tmp_path / "data/config/subjects.toml", '[subjects.m]\nkind = "mute"\nbin = "git"\n')
    ran = bench(tmp_path, "--data", "data", subjects="m", lane=lane, scenarios=scenario)
    ends = {(row["status"], row["skip_reason"]) for row in ran.rows if row["status"] != "ok"}
    assert ends == {("skipped", f"capability_gap:mute:{query}")}


def test_a_warm_up_round_is_stored_but_left_out_of_the_report(tmp_path):
    ran = run_own(tmp_path, [INIT], profile="warmup: true", runs=2)
    assert [(row["round"], row["warmup"]) for row in ran.rows] == [(0, True), (1, False), (2, False)]
    assert "done 2 times" in ran.out
    assert "Warm-up rounds are left out, with 1 measurement" in ran.details


def test_a_dry_run_starts_nothing_and_writes_nothing(tmp_path):
    ran = bench(tmp_path, "--dry-run", "--git-bin", wrapper(tmp_path / "git", f"*) touch {tmp_path}/ran;;"))
    assert ran.code == 0
    assert "1 tiny_text agent-default: git" in ran.out
    assert [path.name for path in tmp_path.iterdir()] == ["git"]


@pytest.mark.parametrize("keep", [False, True])
def test_only_what_oakbench_made_is_deleted(keep, tmp_path):
    user_files = [write(tmp_path / name, "mine") for name in ("work/oakbench-old/trial~0/x", "outside/x")]
    link = f"{{exec: [ln, -s, {tmp_path / 'outside'}, link], name: link, changes_tree: true}}"
    flags = ["--keep-workdirs"] if keep else []
    ran = run_own(tmp_path, [link, "check: ['true']"], *flags)
    assert ran.code == 0
    assert [path.read_text() for path in user_files] == ["mine", "mine"]
    assert len(list((tmp_path / "work").iterdir())) == (2 if keep else 1)


def test_an_edit_never_follows_a_link_out_of_the_work_directory(tmp_path):
    user_file = write(tmp_path / "outside/x", "mine")
    link = f"{{exec: [ln, -s, {user_file.parent}, link], name: link, changes_tree: true}}"
    ran = run_own(tmp_path, [link, "check: ['true']", "edit: {write: {link/x: theirs}}", INIT])
    assert user_file.read_text() == "mine"
    assert "symbolic link" in ran.rows[-1]["detail"]


def test_a_program_rebuilt_during_the_run_stops_it(tmp_path):
    ran = bench(tmp_path, "--git-bin", wrapper(tmp_path / "git", 'restore*) touch "$0";;'))
    assert ran.code == 4
    assert "changed during the run" in ran.err
    assert ran.rows == []


@pytest.mark.slow
def test_a_data_folder_from_init_runs_lints_and_takes_a_subject(tmp_path):
    data = tmp_path / "my dätä"
    assert cli("init", data).code == 0
    assert cli("subject", "add", "next", "--kind", "git", "--bin", "git", "--data", data).code == 0
    assert cli("lint", "--data", data).code == 0
    ran = in_folder(tmp_path, "run", "mine", "--data", data, "--subjects", "git,next", "--runs", 1)
    assert ran.code == 0
    assert {row["subject"] for row in ran.rows} == {"git", "next"}
    assert cli("report", ran.results).code == 0

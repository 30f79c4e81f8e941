import hashlib
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.vcs.oracles.ledger import AttemptResult, RaceAttempt, StoredSnapshot, classify_attempts
from oakbench.vcs.oracles.tree import Entry
from tests.support import (
    alive,
    bench,
    cli,
    in_folder,
    own_lane,
    run_own,
    start,
    wait_for,
    wrapper,
    write_rows,
)
from tests.support import row as made_up_row
from tests.tools import subject_program

START = ["{operation: repo.init, record: false}", "{operation: snapshot.initial, record: false}"]
RESULT_METRICS = [f"attempts_{fate}" for fate in AttemptResult]


def contention(folder, *words, scenarios=None, workers="2", **options):
    return bench(folder, "--workers", workers, *words, lane="contention", scenarios=scenarios, **options)


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["git", "git_current", "oak_installed", "jj", "hg"])
def test_every_attempt_is_counted_under_exactly_one_result(subject, tmp_path):
    subject_program(subject)
    ran = contention(tmp_path, subjects=subject)
    assert [(row["status"], row["detail"]) for row in ran.rows] == [("ok", None)] * 4
    for row in ran.rows:
        assert (
            sum(row[name] for name in RESULT_METRICS)
            == len(row["attempts"])
            == (4 if "remote" in row["scenario"] else 6)
        )
        assert row["verified_commits_per_s"] == pytest.approx(
            1000 * (row["attempts_exact"] + row["attempts_absorbed"]) / row["wall_ms"], abs=0.001
        )
        assert row["latency_p50_ms"] <= row["latency_p95_ms"] <= row["wall_ms"]
        assert (row["workers"], row["repository_sound"]) == (2, 1)


@pytest.mark.slow
def test_two_races_have_no_drift_and_each_number_of_workers_has_its_rows(tmp_path):
    runs = [
        contention(tmp_path / name, workers="1,5", scenarios="shared_checkout,workspace_each")
        for name in "ab"
    ]
    assert cli("parity", *(run.path for run in runs)).out == "PARITY: zero drift in 4 rows\n"
    exact = {row["scenario"]: row["attempts_exact"] for row in runs[0].rows}
    assert (exact["shared_checkout@1"], exact["workspace_each@1"], exact["workspace_each@5"]) == (3, 3, 15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "fault"),
    [
        ("workspace_each", '"commit -m Attempt 3 of worker 2") exit 0;;'),
        ("workspace_each", '"commit -m Attempt 2 of worker 1") "$real" reset -q --hard HEAD~; exit 0;;'),
        # A forced push can lose the ref's lock, and an honest pull would then save the other's work.
        ("one_remote", 'push) exec "$real" push --force;; pull*) exit 0;;'),
    ],
)
def test_a_lost_update_is_detected(scenario, fault, tmp_path):
    ran = contention(tmp_path, "--git-bin", wrapper(tmp_path / "git", fault), scenarios=scenario)
    (row,) = ran.rows
    assert (ran.code, row["status"]) == (1, "invalid")
    assert "lost update" in ran.out
    assert row["attempts_lost"] == sum(attempt["fate"] == "lost" for attempt in row["attempts"]) > 0


def test_a_lock_left_behind_makes_the_repository_unsound(tmp_path):
    faulty = wrapper(
        tmp_path / "git", '"commit -m Attempt 3"*) "$real" "$@"; touch .git/index.lock; exit 0;;'
    )
    (row,) = contention(tmp_path, "--git-bin", faulty, scenarios="shared_checkout", workers="1").rows
    assert (row["status"], row["repository_sound"], row["attempts_exact"]) == ("invalid", 0, None)


@pytest.mark.slow
def test_failing_to_get_a_lock_is_recorded_but_does_not_fail_the_run(tmp_path):
    locked = """"commit -m Attempt 3"*) echo "x.lock': File exists" >&2; exit 128;;"""
    ran = contention(tmp_path, "--git-bin", wrapper(tmp_path / "git", locked), scenarios="workspace_each")
    (row,) = ran.rows
    assert (ran.code, row["attempts_exact"], row["attempts_locked"], row["retries"]) == (0, 4, 2, 2 * 7)
    assert row["attempts_given_up"] == 2


@pytest.mark.slow
def test_a_worker_that_hangs_gives_a_timeout_and_the_run_goes_on(tmp_path):
    steps = ["{name: race, parallel: [{exec: [sh, -c, '[ {worker} = 1 ] || sleep 60'], name: x}]}"]
    ran = run_own(tmp_path, steps, runs=2, profile="timeout_s: 1")
    assert [row["status"] for row in ran.rows] == ["timeout"] * 2


@pytest.mark.slow
def test_the_workers_of_a_users_lane_run_concurrently(tmp_path):
    meet = "touch {home}/{worker}; until [ $(ls {home} | wc -l) = 3 ]; do sleep 0.01; done"
    race = f"{{name: race, parallel: [{{exec: [sh, -c, '{meet}'], name: meet}}, {{operation: log.recent}}]}}"
    (row,) = run_own(tmp_path, [*START, race], "--workers", 3, profile="timeout_s: 20").rows
    assert (row["status"], row["attempts_exact"], row["verified_commits_per_s"]) == ("ok", 3, None)
    faulty = wrapper(tmp_path / "git", "log*) exit 0;;")
    (row,) = run_own(tmp_path / "fault", [*START, race], "--workers", 3, "--git-bin", faulty).rows
    assert row["status"] == "invalid"


@pytest.mark.slow
def test_ctrl_c_ends_every_worker(tmp_path):
    script = f"echo $$ >> {tmp_path}/pids; exec sleep 300"
    step = f"{{name: race, parallel: [{{exec: [sh, -c, '{script}'], name: x}}]}}"
    data = own_lane(tmp_path / "data", [step])
    run = start(
        "run", "mine", "--data", data, "--subjects", "git", "--workers", 3, "--workdir", tmp_path / "work"
    )
    pids = tmp_path / "pids"
    wait_for(lambda: pids.exists() and len(pids.read_text().split()) == 3)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert not any(map(alive, pids.read_text().split()))
    assert not os.listdir(tmp_path / "work")


@pytest.mark.slow
def test_a_gate_fails_a_build_that_loses_updates(tmp_path):
    faulty = wrapper(tmp_path / "git", '"commit -m Attempt 3"*) exit 0;;')
    ran = in_folder(tmp_path, "devloop", "--lanes", "contention", "--baseline", "git", "--candidate", faulty)
    assert ran.code == 1
    assert "lost update" in ran.out
    assert "workspace_each@4" in ran.out


@given(
    st.lists(
        st.tuples(
            st.sampled_from([AttemptResult.EXACT, AttemptResult.LOCKED]), st.none() | st.integers(0, 3)
        ),
        max_size=6,
    )
)
def test_the_stored_snapshots_decide_each_attempts_result(plan):
    """Each attempt reported success or a lock, and its file is in one of four snapshots or in none."""
    attempts = [
        RaceAttempt(1, n, "", 0, files={str(n): b"x"}, fate=reported) for n, (reported, _) in enumerate(plan)
    ]
    places = [place for _, place in plan]
    history = [
        StoredSnapshot("id", [], {str(n) for n, place in enumerate(places) if place == each})
        for each in range(4)
    ]
    files = {
        path: Entry("file", hashlib.sha256(b"x").digest()) for snapshot in history for path in snapshot.paths
    }
    classify_attempts(attempts, files, history, [], set(files))
    for attempt, (reported, place) in zip(attempts, plan, strict=True):
        if place is None:
            expected = AttemptResult.LOST if reported is AttemptResult.EXACT else reported
        else:
            expected = AttemptResult.EXACT if places.count(place) == 1 else AttemptResult.ABSORBED
        assert attempt.fate is expected


def test_attempts_are_classified_as_lost_absorbed_or_stranded():
    """File a has the wrong bytes, b is stored under another message, and c is in a stray snapshot."""
    attempts = [RaceAttempt(1, 1, "mine", 0, files={name: b"x"}) for name in "abc"]
    files = {"a": Entry("file", b"other"), "b": Entry("file", hashlib.sha256(b"x").digest())}
    classify_attempts(
        attempts,
        files,
        [StoredSnapshot("id", ["mine"], {"a"}), StoredSnapshot("id", ["theirs"], {"b"})],
        [StoredSnapshot("id", [], {"c"})],
        {"a", "b", "c"},
    )
    assert [attempt.fate for attempt in attempts] == [
        AttemptResult.LOST,
        AttemptResult.ABSORBED,
        AttemptResult.STRANDED,
    ]


@pytest.mark.slow
def test_background_work_does_not_block_a_worker_and_is_awaited_afterwards(tmp_path):
    """The first attempt's background process ends only after the third attempt has run."""
    loop = f"until [ -e {tmp_path}/third ]; do sleep 0.01; done"
    wait = f"({loop}; sleep 0.2; touch {tmp_path}/ended) >/dev/null 2>&1 &"
    cases = f'"commit -m Attempt 1"*) {wait} ;; "commit -m Attempt 3"*) touch {tmp_path}/third;;'
    faulty = wrapper(tmp_path / "git", cases)
    (row,) = contention(tmp_path, "--git-bin", faulty, scenarios="workspace_each", workers="1").rows
    assert (row["status"], row["background_killed"]) == ("ok", False)
    assert (tmp_path / "ended").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject", "fault", "words"),
    [
        (
            "git",
            '"commit -m Attempt 3"*) (sleep 2; "$real" "$@") >/dev/null 2>&1 & exit 0;;',
            "in the background",
        ),
        ("git", '"commit -m Attempt"*) exec "$real" "$@" --amend;;', "no longer in its history"),
        ("jj", '"commit -m Attempt"*) exec "$real" status;;', "lost update"),
    ],
)
def test_late_rewritten_or_missing_snapshots_make_the_row_invalid(subject, fault, words, tmp_path):
    faulty = wrapper(tmp_path / "faulty", fault, around=subject)
    (row,) = contention(
        tmp_path, "--bin", f"{subject}={faulty}", scenarios="workspace_each", subjects=subject
    ).rows
    assert row["status"] == "invalid"
    assert words in row["detail"]


def test_a_report_does_not_rank_quick_failure_first(tmp_path):
    def race_rows(subject, ms, rate):
        return [
            made_up_row(
                lane="contention", subject=subject, round=n, wall_ms=ms + n, verified_commits_per_s=rate + n
            )
            for n in range(1, 13)
        ]

    path = write_rows(tmp_path / "rows.jsonl", race_rows("git", 100, 100) + race_rows("quitter", 10, 10))
    report = cli("report", path, "--format", "json").json
    assert report["summary"] == ["quitter against git: better in 0, worse in 1"]
    assert set(report["best"][0]["subject_by_operation"].values()) == {"git"}


def test_a_file_left_on_a_head_with_no_message_is_stranded_and_not_lost(tmp_path):
    """A real race leaves jj in this state by overwriting the message. The wrapper just never writes it."""
    faulty = wrapper(tmp_path / "faulty", '"commit -m Attempt 2"*) exec "$real" new @-;;', around="jj")
    (row,) = contention(
        tmp_path, "--bin", f"jj={faulty}", subjects="jj", scenarios="workspace_each", workers="1"
    ).rows
    assert [attempt["fate"] for attempt in row["attempts"]] == ["exact", "stranded", "exact"]
    assert row["status"] == "ok"

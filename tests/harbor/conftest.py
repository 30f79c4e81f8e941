import pytest

from tests.harbor.jobs import in_harbor, once
from tests.tasks.making import REWARD, SOLVE, TEST, run, task

JSON_REWARD = "/logs/verifier/reward.json"


def unless_solved(otherwise):
    return f"if [ -f out.txt ] && [ -f given.txt ]; then echo 1 > {REWARD}; else {otherwise}; fi"


def _run_in_harbor_and_lane(folder):
    task(
        folder,
        "built",
        solve="echo $WORD > out.txt; cp made.txt /tmp",
        docker="ENV WORD=made-up-truth\nRUN touch made.txt",
        test=f"{TEST}; [ -f /tmp/made.txt ] && [ -f given.txt ] || echo 0 > {REWARD}",
    )
    task(folder, "half", test=unless_solved(f"echo 0.5 > {REWARD}"))
    named = f"[ -f out.txt ] && n=1 || n=0.25; echo '{{\"accuracy\":' $n '}}' > {JSON_REWARD}"
    task(folder, "named", test=named)
    # As if the verifier had run code of the solver's, which wrote a reward of its own.
    task(folder, "forged", test=f"[ -f out.txt ] || echo '{{\"reward\": 1}}' > {JSON_REWARD}; {TEST}")
    task(folder, "seven", test=unless_solved(f"echo 7 > {REWARD}"))
    task(folder, "linked", test=unless_solved(f"ln -s {folder}/outside.txt {REWARD}"))
    task(
        folder,
        "slow",
        solve=f"{SOLVE}; (while :; do touch beat; sleep 0.02; done) & wait",
        test=f"rm -f beat; sleep 0.2; {TEST}; [ ! -f beat ] || echo 0 > {REWARD}",
        toml="[agent]\ntimeout_sec = 2",
    )
    task(folder, "broken", test="exit 3")
    task(folder, "unfit", solve="true")
    task(folder, "gpu", toml="[environment]\ngpus = 1")
    (folder / "outside.txt").write_text("1\n")
    words = ("--solver", "reference,nop")
    return in_harbor(folder, *words), run(folder / "lane", *words, benchmark=folder / "set")


@pytest.fixture(scope="session")
def both(tmp_path_factory):
    """Two runs of the reference and nop on the same tasks, in Harbor and in the lane. Do not change them."""
    return once(tmp_path_factory, "both", _run_in_harbor_and_lane)

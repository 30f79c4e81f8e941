"""Checks that a row obeys its lane's contract, and that an unmeasured metric is null with a reason."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from oakbench.documents import loading
from oakbench.errors import ContractError
from oakbench.rows.contracts import Contract, bundled_contracts

__all__ = ["LANE_REQUIRED_KEYS"]

Row = dict[str, Any]

LANE_REQUIRED_KEYS: Mapping[str, frozenset[str]] = MappingProxyType(
    {lane: frozenset(contract.required_keys) for lane, contract in bundled_contracts().items()}
)
"""The keys that every row of each bundled lane holds."""

SKIP_RETURNCODE = 77
TIMEOUT_RETURNCODE = 124
UNMEASURED = "unmeasured: "
"""The prefix of a null metric's entry in `measurement_source`."""

KEY_FIELDS = ("lane", "scenario", "track", "subject", "operation", "round")
"""The fields that together identify one row of a run."""

AGENT_KEY_FIELDS = ("solver", "agent", "instruction_level")
"""The additional fields that identify the row of an agent or another solver."""

SCRIPTED = "scripted"
"""The `model` of a row whose agent was handed the reference solution."""
UNSOLVED = "unsolved"
API_ERROR, INFRA_ERROR = "api_error", "infra_error"
"""The outcomes of a trial that ended because the model's API or the machine failed."""
AGENT_FAILURES = (UNSOLVED, "timeout")
"""The outcomes that count as the agent's own failure."""

FAILURE_STATUSES = ("failed", "invalid", "timeout")
"""The statuses of a step that ran and did not succeed."""

_SOLVED_BY_OUTCOME = {"solved": (True,), UNSOLVED: (False,), "timeout": (True, False)}
_MAX_CACHED_FIELDS = 10_000


def counts_in_statistics(row: Mapping[str, Any]) -> bool:
    """Return whether the row's costs are included in statistics."""
    return row["status"] == "ok" and not row["warmup"]


def oracle_passed(status: str, is_unchecked: bool) -> bool | None:
    """Return a row's `oracle_passed`, which is None if no oracle ran."""
    return None if is_unchecked else {"ok": True, "invalid": False}.get(status)


def contradicts_outcome(row: Mapping[str, Any]) -> bool:
    """Return whether the row's `solved` value is impossible for its `outcome`."""
    return not any(
        row.get("solved") is value for value in _SOLVED_BY_OUTCOME.get(str(row.get("outcome")), (None,))
    )


def ended_in_error(row: Row) -> bool:
    """Return whether an API or machine failure ended this trial. Resuming runs such a trial again."""
    return row.get("outcome") in (API_ERROR, INFRA_ERROR)


class RowChecker:
    """Validates rows against a lane's contract."""

    def __init__(self, contract: Contract) -> None:
        self._lane = contract.lane
        self._metrics = contract.stored_metrics
        self._shares = [name for name in self._metrics if contract.metrics[name].unit == "share"]
        number = {"type": ["number", "null"], "minimum": 0}
        properties = loading.read_schema("row")["properties"] | dict.fromkeys(self._metrics, number)
        self._has_keys = loading.Validator({"required": list(contract.required_keys)})
        self._has_values = loading.Validator({"properties": properties, "additionalProperties": False})
        self._valid: set[tuple[str, str]] = set()

    def check(self, row: Mapping[str, Any]) -> None:
        if problems := self.problems(row):
            name = "/".join(str(row.get(key)) for key in KEY_FIELDS)
            raise ContractError(f"row {name} breaks the {self._lane} contract: {'; '.join(problems)}")

    def problems(self, row: Mapping[str, Any]) -> list[str]:
        return self.shape_problems(row) or [*self._outcome_problems(row), *self._null_problems(row)]

    def shape_problems(self, row: Mapping[str, Any]) -> list[str]:
        """Validate keys and types.

        Valid values are cached, since jsonschema is slow and most fields repeat.
        """
        fields = {(key, repr(value)): key for key, value in row.items()}
        errors = [
            *self._has_keys.iter_errors(dict(row)),
            *self._has_values.iter_errors(
                {key: row[key] for field, key in fields.items() if field not in self._valid}
            ),
        ]
        if not errors and len(self._valid) < _MAX_CACHED_FIELDS:
            self._valid.update(fields)
        faults = map(loading.explain, errors)
        return [": ".join(filter(None, (loading.dotted(fault.keys), fault.problem))) for fault in faults]

    def _outcome_problems(self, row: Mapping[str, Any]) -> Iterator[str]:
        status, returncode = row["status"], row["returncode"]
        if row["lane"] != self._lane:
            yield f"its lane is {row['lane']!r}"
        if not (status == "skipped") == (returncode == SKIP_RETURNCODE) == (row["skip_reason"] is not None):
            yield f"status skipped, returncode {SKIP_RETURNCODE} and a skip_reason go together"
        if (status in ("ok", "invalid")) != (returncode == 0):
            yield f"status {status} contradicts returncode {returncode}"
        if row["oracle_passed"] is not oracle_passed(status, "unchecked" in row):
            yield f"status {status} contradicts oracle_passed {row['oracle_passed']}"
        if "outcome" in row and contradicts_outcome(row):
            yield f"outcome {row['outcome']} contradicts solved {row.get('solved')}"

    def _null_problems(self, row: Mapping[str, Any]) -> Iterator[str]:
        for name in filter(row.__contains__, self._metrics):
            value, source = row[name], row["measurement_source"].get(name)
            if value is None:
                if source is None:
                    yield f"{name} is null, and measurement_source does not say why"
            elif not math.isfinite(value) or (name in self._shares and value > 1):
                yield f"{name} cannot be {value}"
            elif row["status"] == "skipped" or (source or "").startswith(UNMEASURED):
                yield f"{name} was not measured, so it must be null and not {value}"

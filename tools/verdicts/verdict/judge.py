"""Compares the verdict of `skeg check` with the harm that upstream shows."""

import json
from dataclasses import dataclass
from enum import StrEnum

from .objects import Json
from .oracle import Harm, Symptom
from .shell import Ran


@dataclass
class Verdict:
    findings: list[Json]
    is_partial: bool = False
    # False if the check could not run, or printed no report.
    exists: bool = True


class Outcome(StrEnum):
    FOUND = "found"
    WARNED = "warned"
    FOUND_OTHER = "other finding"
    MISSED = "missed"
    MISSED_PARTIAL = "missed, partial"
    PASSED = "passed"
    PASSED_WITH_WARNING = "passed, warning"
    FALSE_ERROR = "false error"
    NO_VERDICT = "no verdict"
    NOT_PLAYED = "not played"


HARMFUL = [Outcome.FOUND, Outcome.WARNED, Outcome.FOUND_OTHER, Outcome.MISSED, Outcome.MISSED_PARTIAL]
HARMLESS = [Outcome.PASSED, Outcome.PASSED_WITH_WARNING, Outcome.FALSE_ERROR]

REFUSALS = {"quota-exceeded", "refused", "pod-security", "policy-denied", "invalid-field"}
POD_CODES = REFUSALS | {"pod-unschedulable", "pod-waiting", "pod-not-ready", "pod-failed", "pod-preempted", "claim-unbound"}
WRITE_CODES = REFUSALS | {"immutable-field", "unknown-field", "ownership-conflict", "missing-kind", "helm-failed"}
# The codes that can tell of each symptom. They keep a finding about something else from passing as a right verdict.
CODES = {
    Symptom.COMMAND: WRITE_CODES | POD_CODES | {"job-failed"},
    Symptom.WORKLOAD: POD_CODES | {"rollout-stuck"},
    Symptom.POD: POD_CODES | {"job-failed"},
    Symptom.JOB: POD_CODES | {"job-failed"},
    Symptom.SERVICE: {"no-endpoints"},
    Symptom.ROUTE: {"route-broken"},
    Symptom.AUTOSCALER: {"autoscaler-inactive"},
    Symptom.BUDGET: {"budget-blocks-drain"},
    Symptom.LOSS: {"data-loss"},
}


def read_verdict(check: Ran) -> Verdict:
    try:
        report = json.loads(check.output)
    except json.JSONDecodeError:
        return Verdict([], exists=False)
    # A script goes by the exit status, so a report that contradicts it is no verdict.
    expected_status = 1 if report["findings"] else 0
    return Verdict(report["findings"], report["partial"], exists=check.status == expected_status)


def judge(verdict: Verdict, harms: list[Harm]) -> Outcome:
    if not verdict.exists:
        return Outcome.NO_VERDICT
    if not harms:
        if has_error(verdict.findings):
            return Outcome.FALSE_ERROR
        return Outcome.PASSED_WITH_WARNING if verdict.findings else Outcome.PASSED
    if not verdict.findings:
        return Outcome.MISSED_PARTIAL if verdict.is_partial else Outcome.MISSED
    fitting_codes = {code for harm in harms for code in CODES[harm.symptom]}
    fitting = [finding for finding in verdict.findings if finding["code"] in fitting_codes]
    if not fitting:
        return Outcome.FOUND_OTHER
    return Outcome.FOUND if has_error(fitting) else Outcome.WARNED


def has_error(findings: list[Json]) -> bool:
    return any(finding["severity"] == "error" for finding in findings)

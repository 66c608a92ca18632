//! Tests of the kinds in the `policy` group.

use crate::harness::Subject;

fn budget() -> Subject {
    Subject::namespaced(
        "policy/v1 PodDisruptionBudget",
        "spec: {minAvailable: 50%, selector: {}}",
    )
}

#[test]
fn a_budget_has_one_bound() {
    budget().at("spec").creates(&[
        ("maxUnavailable: 1", "Invalid spec"),
        ("minAvailable: 101%", "Invalid .minAvailable"),
        ("minAvailable: -1", "Invalid .minAvailable"),
        (
            "unhealthyPodEvictionPolicy: Never",
            "NotSupported .unhealthyPodEvictionPolicy",
        ),
    ]);
    budget().shows(&[("status: {disruptionsAllowed: 2}", "50%|N/A|2|5m")]);
}

#[test]
fn a_budgets_status_has_standard_conditions() {
    budget().at("status").updates_through(
        "status",
        &[
            ("disruptionsAllowed: -1", "Invalid .disruptionsAllowed"),
            (
                "conditions: [{type: A, status: 'True', reason: B}]",
                "Required .conditions[0].lastTransitionTime",
            ),
        ],
    );
}

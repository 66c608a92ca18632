//! Tests of LimitRanges and ResourceQuotas.

use crate::harness::Subject;

#[test]
fn a_containers_defaults_follow_from_its_bounds() {
    let item = Subject::namespaced("v1 LimitRange", "spec: {limits: [{type: Container}]}")
        .at("spec.limits[0]");
    item.becomes(&[
        (
            "{max: {cpu: '2'}, min: {cpu: '1', memory: 1Mi}}",
            "{default: {cpu: '2'}, defaultRequest: {cpu: '2', memory: 1Mi}}",
        ),
        ("{type: Pod, max: {cpu: '2'}}", "default: null"),
    ]);
    item.creates(&[
        (
            "{type: Pod, min: {cpu: '2'}, max: {cpu: '1'}}",
            "Invalid .min[cpu]",
        ),
        ("{type: Pod, default: {cpu: '1'}}", "Forbidden .default"),
        (
            "{default: {cpu: '1'}, defaultRequest: {cpu: '2'}}",
            "Invalid .defaultRequest[cpu]",
        ),
        (
            "{default: {example.com/gpu: '2'}, defaultRequest: {example.com/gpu: '1'}}",
            "Invalid .defaultRequest[example.com/gpu]",
        ),
        (
            "{min: {cpu: '1'}, max: {cpu: '2'}, maxLimitRequestRatio: {cpu: '3'}}",
            "Invalid .maxLimitRequestRatio[cpu]",
        ),
        ("type: PersistentVolumeClaim", "Required .limits"),
        ("type: Node", "Invalid .type"),
    ]);
}

#[test]
fn a_quotas_scopes_fit_each_other_and_its_resources() {
    let quota = Subject::namespaced(
        "v1 ResourceQuota",
        "spec: {hard: {requests.cpu: '1', count/pods: '5'}}",
    );
    quota.at("spec").creates(&[
        ("scopes: [NotBestEffort, Terminating]", ""),
        ("scopes: [BestEffort]", "Invalid .scopes"),
        ("scopes: [Terminating, NotTerminating]", "Invalid .scopes"),
        (
            "hard: {storage: 1Gi, pods: '0.5'}",
            "Invalid .hard[storage], Invalid .hard[pods]",
        ),
        (
            "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}]}",
            "Required .scopeSelector.matchExpressions.values",
        ),
    ]);
    quota
        .at("spec")
        .updates(&[("scopes: [Terminating]", "Invalid .scopes")]);
    quota.shows(&[(
        "status: {hard: {pods: '5', limits.cpu: '2'}, used: {pods: '1'}}",
        "pods: 1/5|limits.cpu: 0/2|5m",
    )]);
}

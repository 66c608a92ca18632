//! The codes of findings, each with its usual severity. Scripts match on their names, so none may
//! change.

use skeg_object::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// Something fails, or will.
    Error,
    /// Something may fail later, or may not be what was meant.
    Warning,
}

impl Severity {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

/// Defines [`Code`] and [`CODES`] from rows of a variant, its name and its usual severity.
macro_rules! codes {
    ($($code:ident $name:literal $severity:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Code {
            $($code),*
        }

        /// The name and usual severity of each [`Code`], in its order.
        pub(super) const CODES: &[(&str, Severity)] = &[$(($name, Severity::$severity)),*];
    };
}

codes! {
    PodUnschedulable "pod-unschedulable" Error
    PodWaiting "pod-waiting" Warning
    PodNotReady "pod-not-ready" Error
    PodRestarting "pod-restarting" Warning
    PodFailed "pod-failed" Error
    PodPreempted "pod-preempted" Warning
    PodStranded "pod-stranded" Error
    PodMisplaced "pod-misplaced" Warning
    PodOnCordonedNode "pod-on-cordoned-node" Warning
    NodeNotReady "node-not-ready" Error
    RolloutStuck "rollout-stuck" Error
    Paused "paused" Warning
    JobFailed "job-failed" Error
    DeletionStuck "deletion-stuck" Warning
    NoEndpoints "no-endpoints" Error
    NoAddress "no-address" Error
    RouteBroken "route-broken" Error
    AutoscalerInactive "autoscaler-inactive" Error
    ConditionFailed "condition-failed" Error
    DataLoss "data-loss" Error
    ObjectDeleted "object-deleted" Warning
    Downtime "downtime" Warning
    NextPodFails "next-pod-fails" Warning
    ClaimUnbound "claim-unbound" Error
    BudgetBlocksDrain "budget-blocks-drain" Warning
    ReturnsAfterDrain "returns-after-drain" Warning
    DrainNeedsFlag "drain-needs-flag" Warning
    RollStuck "roll-stuck" Error
    NowhereToGo "nowhere-to-go" Warning
    WebhookFailsOpen "webhook-fails-open" Error
    WebhookFailsClosed "webhook-fails-closed" Error
    WebhookDeadlock "webhook-deadlock" Warning
    ConversionUnavailable "conversion-unavailable" Error
    ApiUnavailable "api-unavailable" Error
    NearSizeLimit "near-size-limit" Warning
    StaleStoredVersion "stale-stored-version" Warning
    RangeNearlyFull "range-nearly-full" Warning
    MissingKind "missing-kind" Error
    StaleCrd "stale-crd" Warning
    RemovedApi "removed-api" Error
    DefaultChanged "default-changed" Warning
    KubeletTooOld "kubelet-too-old" Error
    UnknownField "unknown-field" Error
    InvalidField "invalid-field" Error
    ImmutableField "immutable-field" Error
    PortLost "port-lost" Error
    PolicyDenied "policy-denied" Error
    PodSecurity "pod-security" Error
    QuotaExceeded "quota-exceeded" Error
    Forbidden "forbidden" Error
    Refused "refused" Error
    OwnershipConflict "ownership-conflict" Error
    ApiWarning "api-warning" Warning
    SyncFailed "sync-failed" Error
    HelmFailed "helm-failed" Error
    CommandFailed "command-failed" Error
    OperatorFailed "operator-failed" Error
    OperatorRefused "operator-refused" Error
    ClusterBlocked "cluster-blocked" Error
}

impl Code {
    pub(super) fn name(self) -> &'static str {
        CODES[self as usize].0
    }

    pub(super) fn severity(self) -> Severity {
        CODES[self as usize].1
    }

    /// The code for a request that was refused as a whole.
    pub(crate) fn of_refusal(refusal: Option<Refusal>) -> Self {
        match refusal {
            Some(Refusal::PodSecurity) => Self::PodSecurity,
            Some(Refusal::Quota | Refusal::QuotaUnspecified) => Self::QuotaExceeded,
            Some(Refusal::Policy) => Self::PolicyDenied,
            Some(Refusal::WebhookOutage) => Self::WebhookFailsClosed,
            Some(Refusal::Authorization) => Self::Forbidden,
            Some(Refusal::LimitRange | Refusal::PodLimit | Refusal::ConversionWebhook) | None => {
                Self::Refused
            }
        }
    }

    /// What usually helps against a refusal with this code, or an empty text.
    pub(crate) fn usual_fix(self) -> &'static str {
        match self {
            Self::PodSecurity => {
                "Set the fields named above, or lower the namespace's \
                 pod-security.kubernetes.io/enforce label."
            }
            Self::QuotaExceeded => {
                "Request less, set any requests and limits named above, or raise the ResourceQuota."
            }
            Self::PolicyDenied => {
                "Meet the policy's rule, or exclude the object from the policy's binding."
            }
            Self::Forbidden => {
                "Ask for that permission. If someone else will make the change, name them with --as."
            }
            _ => "",
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_code() {
        let manual = include_str!("../../../../docs/reference/findings.md");
        let missing: Vec<_> = super::CODES
            .iter()
            .filter(|(name, _)| !manual.contains(&format!("`{name}`")))
            .collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}

//! The kinds of finding. Scripts match on their names, so none may change.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    /// Something fails, or will.
    Error,
    Warning,
}

impl Severity {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Error {
            "error"
        } else {
            "warning"
        }
    }
}

macro_rules! codes {
    ($($code:ident $name:literal $severity:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Code {
            $($code),*
        }

        /// In the order of [`Code`], each with its usual severity.
        const CODES: &[(&str, Severity)] = &[$(($name, Severity::$severity)),*];
    };
}

codes! {
    PodUnschedulable "pod-unschedulable" Error
    PodWaiting "pod-waiting" Warning
    PodNotReady "pod-not-ready" Error
    PodFailed "pod-failed" Error
    PodMisplaced "pod-misplaced" Warning
    PodOnCordonedNode "pod-on-cordoned-node" Warning
    NodeNotReady "node-not-ready" Error
    RolloutStuck "rollout-stuck" Error
    Paused "paused" Warning
    JobFailed "job-failed" Error
    DeletionStuck "deletion-stuck" Warning
    NoEndpoints "no-endpoints" Error
    ClaimUnbound "claim-unbound" Error
    BudgetBlocksDrain "budget-blocks-drain" Warning
    ReturnsAfterDrain "returns-after-drain" Warning
    DrainNeedsFlag "drain-needs-flag" Warning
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
    UnknownField "unknown-field" Error
    InvalidField "invalid-field" Error
    ImmutableField "immutable-field" Error
    PolicyDenied "policy-denied" Error
    PodSecurity "pod-security" Error
    QuotaExceeded "quota-exceeded" Error
    Refused "refused" Error
    OwnershipConflict "ownership-conflict" Error
    ApiWarning "api-warning" Warning
    CommandFailed "command-failed" Error
}

impl Code {
    pub(super) fn name(self) -> &'static str {
        CODES[self as usize].0
    }

    pub(super) fn severity(self) -> Severity {
        CODES[self as usize].1
    }

    /// By the words that admission uses, which are upstream's. An event keeps nothing else of a
    /// refusal.
    pub(crate) fn of_refusal(message: &str) -> Self {
        let marks = [
            ("violates PodSecurity", Self::PodSecurity),
            ("exceeded quota", Self::QuotaExceeded),
            ("failed quota", Self::QuotaExceeded),
            ("ValidatingAdmissionPolicy", Self::PolicyDenied),
        ];
        marks
            .into_iter()
            .find(|(mark, _)| message.contains(mark))
            .map_or(Self::Refused, |(_, code)| code)
    }

    /// What usually helps against such a refusal.
    pub(crate) fn usual_fix(self) -> &'static str {
        match self {
            Self::PodSecurity => {
                "Set the fields that are named, or lower the namespace's pod-security.kubernetes.io/enforce label."
            }
            Self::QuotaExceeded => {
                "Ask for less, set the requests and limits that are named, or raise the ResourceQuota."
            }
            Self::PolicyDenied => "Meet the policy's rule, or take the object out of its binding.",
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

//! `admissionregistration.k8s.io`: the webhooks and policies that admit writes.

pub(crate) mod binding;
mod expressions;
mod matching;
pub(crate) mod policy;
pub(crate) mod webhooks;

use crate::Traits;

const TRAITS: Traits = Traits {
    generation: true,
    unconditional_update: false,
    ..Traits::USUAL
};
const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];

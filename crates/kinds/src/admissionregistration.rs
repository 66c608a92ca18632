//! The `admissionregistration.k8s.io` group: webhook configurations, and admission policies with
//! their bindings. They are only validated here. `skeg-admission` runs them.

pub(crate) mod binding;
mod expressions;
mod matching;
pub(crate) mod mutating_policy;
pub(crate) mod policy;
mod reserved_names;
pub mod type_checking;
pub(crate) mod webhooks;

use crate::Traits;

const TRAITS: Traits = Traits {
    generation: true,
    unconditional_update: false,
    ..Traits::DEFAULT
};
const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];

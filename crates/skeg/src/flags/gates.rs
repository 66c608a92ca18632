//! `--feature-gates` and `--runtime-config`. Skeg has the defaults of 1.34, and so accepts only
//! settings that repeat them.

use anyhow::{Result, bail, ensure};

/// The gates, from upstream's `kubernetes_feature_enabled` metric. `+` stands before a gate that is
/// on, and `-` before one that is off.
const GATES: &str = include_str!("gates.txt");

/// Checks the settings of `--feature-gates`.
pub(super) fn check_gates(settings: &[String]) -> Result<()> {
    for setting in settings {
        let (name, wanted) = split(
            "--feature-gates",
            setting.trim().trim_start_matches("kube:"),
        )?;
        let mut gates = GATES.split_whitespace().chain(["-AllAlpha"]);
        let Some(gate) = gates.find(|gate| &gate[1..] == name) else {
            bail!("--feature-gates: {name:?} is no feature gate that Skeg knows");
        };
        let is_on = gate.starts_with('+');
        ensure!(
            is_on == wanted,
            "--feature-gates: {name} is always {is_on} in Skeg, which has the defaults of 1.34"
        );
    }
    Ok(())
}

/// Checks the settings of `--runtime-config`.
pub(super) fn check_apis(settings: &[String]) -> Result<()> {
    for setting in settings.iter().map(|setting| setting.trim()) {
        let (name, wanted) = if setting.contains('=') {
            split("--runtime-config", setting)?
        } else {
            (setting, true)
        };
        let is_served = match name {
            "api/ga" | "api/legacy" => true,
            "api/all" => bail!(
                "--runtime-config: Skeg serves the APIs that 1.34 serves by default, \
                 not all or none"
            ),
            _ => skeg_cluster::is_built_in(name.strip_prefix("api/").unwrap_or(name)),
        };
        let state = if is_served { "always" } else { "never" };
        ensure!(
            is_served == wanted,
            "--runtime-config: Skeg {state} serves {name:?}, as 1.34 does by default"
        );
    }
    Ok(())
}

/// Splits a setting such as `NAME=true`.
fn split<'a>(flag: &str, setting: &'a str) -> Result<(&'a str, bool)> {
    if let Some((name, value)) = setting.split_once('=')
        && let Some(is_on) = skeg_cluster::parse_bool(value.trim())
    {
        return Ok((name.trim(), is_on));
    }
    bail!("{flag}: {setting:?} must be NAME=true or NAME=false")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_repeat_the_defaults_are_taken() {
        let assert_verdicts = |check: fn(&[String]) -> Result<()>, taken: &str, refused: &str| {
            for setting in taken.split(' ') {
                check(&[setting.to_owned()]).unwrap();
            }
            for setting in refused.split(' ') {
                assert!(check(&[setting.to_owned()]).is_err(), "{setting}");
            }
        };
        assert_verdicts(
            check_gates,
            "SidecarContainers=true kube:MutatingAdmissionPolicy=False AllAlpha=false",
            "SidecarContainers=false MutatingAdmissionPolicy=true Nonsense=true SidecarContainers \
             AllAlpha=true",
        );
        assert_verdicts(
            check_apis,
            "apps/v1 api/v1=true v1/pods=true api/alpha=false resource.k8s.io/v1beta1=false",
            "apps/v1=false api/all=true api/all=false api/beta batch/v1/cronjobs=false \
             resource.k8s.io/v1beta1",
        );
    }
}

//! The flags that choose which Kubernetes a cluster is: its version, feature gates and APIs.

use anyhow::{Result, anyhow, bail};
use skeg_cluster::ReleaseRequest;
use skeg_release::{Choices, Minor, RuntimeConfig};

#[derive(clap::Args)]
pub(crate) struct ReleaseFlags {
    /// The version of Kubernetes to be: 1.34, 1.35, 1.36 or 1.37. A data folder stays what it was,
    /// and is upgraded if this names the next version [default: $SKEG_KUBERNETES_VERSION, or 1.37]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Minor>,
    /// An older version, whose feature gates and APIs the server then has
    #[arg(long, value_name = "VERSION", value_parser = emulated_version)]
    emulated_version: Option<Minor>,
    #[arg(long, hide = true)]
    emulation_forward_compatible: Option<bool>,
    #[arg(long, hide = true)]
    runtime_config_emulation_forward_compatible: Option<bool>,
    /// Switch feature gates on or off; AllAlpha and AllBeta stand for all of that stage
    #[arg(long, value_name = "GATE=BOOL", value_delimiter = ',')]
    feature_gates: Vec<String>,
    /// Switch alpha and beta APIs on or off, as GROUP/VERSION, GROUP/VERSION/RESOURCE, api/alpha,
    /// api/beta or api/all
    #[arg(long, value_name = "API=BOOL", value_delimiter = ',')]
    runtime_config: Vec<String>,
}

impl ReleaseFlags {
    pub(crate) fn request(&self) -> Result<ReleaseRequest> {
        Ok(ReleaseRequest {
            minor: self.kubernetes_version,
            default_minor: minor_in_environment()?,
            choices: self.choices()?,
        })
    }

    fn choices(&self) -> Result<Choices> {
        let forward = [
            self.emulation_forward_compatible,
            self.runtime_config_emulation_forward_compatible,
        ];
        if self.emulated_version.is_some() && forward.contains(&Some(true)) {
            bail!(
                "--emulation-forward-compatible and --runtime-config-emulation-forward-compatible \
                 are refused: Skeg serves only the APIs of the version that it emulates"
            );
        }
        let mut feature_gates = Vec::new();
        for setting in non_empty(&self.feature_gates) {
            // `kube` is the component that upstream's gates belong to.
            let setting = setting.strip_prefix("kube:").unwrap_or(setting);
            feature_gates.push(split("--feature-gates", setting)?);
        }
        let mut apis = Vec::new();
        for setting in non_empty(&self.runtime_config) {
            apis.push(match setting.split_once('=') {
                Some((_, value)) if !value.is_empty() => split("--runtime-config", setting)?,
                _ => (setting.trim_end_matches('=').to_owned(), true),
            });
        }
        Ok(Choices {
            emulated: self.emulated_version,
            feature_gates,
            runtime_config: RuntimeConfig::new(apis),
        })
    }
}

fn minor_in_environment() -> Result<Option<Minor>> {
    const VARIABLE: &str = "SKEG_KUBERNETES_VERSION";
    match std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) => match text.to_string_lossy().parse() {
            Ok(minor) => Ok(Some(minor)),
            Err(error) => Err(anyhow!("{VARIABLE}: {error}")),
        },
        None => Ok(None),
    }
}

/// Upstream lets the version be named for a component, of which `kube` is the only one.
fn emulated_version(text: &str) -> Result<Minor, <Minor as std::str::FromStr>::Err> {
    text.strip_prefix("kube=").unwrap_or(text).parse()
}

fn non_empty(settings: &[String]) -> impl Iterator<Item = &str> {
    let trimmed = settings.iter().map(|setting| setting.trim());
    trimmed.filter(|setting| !setting.is_empty())
}

/// Splits a setting such as `NAME=true`.
fn split(flag: &str, setting: &str) -> Result<(String, bool)> {
    if let Some((name, value)) = setting.split_once('=')
        && let Some(is_on) = skeg_cluster::parse_bool(value.trim())
    {
        return Ok((name.trim().to_owned(), is_on));
    }
    bail!("{flag}: {setting:?} must be NAME=true or NAME=false")
}

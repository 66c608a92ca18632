//! The flags for Service ranges, admission and other behaviour of the API.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use skeg_cluster::{AdmissionPlugins, Ranges, RegistryConfig, TolerationSeconds};

use super::Defaults;
use super::durations::duration_or_zero;
use super::ranges::{self, IpRanges};

#[derive(clap::Args)]
pub(super) struct ApiFlags {
    /// The range of Services' cluster IPs, or one range of each IP family [default: 10.96.0.0/12;
    /// for apiserver, 10.0.0.0/24]
    #[arg(long, value_name = "CIDR[,CIDR]", value_parser = ranges::service_ranges)]
    service_cluster_ip_range: Option<IpRanges>,
    /// The range of Services' node ports
    #[arg(long, value_name = "FIRST-LAST", default_value = "30000-32767")]
    #[arg(value_parser = ranges::port_range)]
    service_node_port_range: RangeInclusive<u16>,
    /// Allow privileged containers [default: true; for apiserver, false]
    #[arg(long)]
    allow_privileged: Option<bool>,
    /// Admission plugins to enable besides upstream's default ones. NodeRestriction is on too,
    /// except for apiserver
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    enable_admission_plugins: Vec<String>,
    /// Admission plugins to disable
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    disable_admission_plugins: Vec<String>,
    /// An AdmissionConfiguration, with the settings of PodSecurity and other admission plugins
    #[arg(long, value_name = "FILE")]
    pub(super) admission_control_config_file: Option<PathBuf>,
    /// How long a pod stays on a node that is not ready, unless it has its own toleration
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    default_not_ready_toleration_seconds: i64,
    /// How long a pod stays on a node that is unreachable, unless it has its own toleration
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    default_unreachable_toleration_seconds: i64,
    /// How long an Event is kept after its last write; 0 keeps Events for ever
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration_or_zero)]
    event_ttl: Duration,
    /// A watch that names no timeout ends after between this many seconds and twice as many
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    min_request_timeout: u32,
}

impl ApiFlags {
    pub(super) fn registry(&self, defaults: Defaults) -> RegistryConfig {
        let mut config = RegistryConfig {
            event_time_to_live: Some(self.event_ttl).filter(|time| !time.is_zero()),
            watch_seconds: self.min_request_timeout.into(),
            ..RegistryConfig::default()
        };
        config.settings.allow_privileged = self
            .allow_privileged
            .unwrap_or(defaults != Defaults::ApiServer);
        config
    }

    pub(super) fn service_ranges(&self, defaults: Defaults) -> Result<Ranges> {
        let default = if defaults == Defaults::ApiServer {
            "10.0.0.0/24"
        } else {
            "10.96.0.0/12"
        };
        let IpRanges(cluster_ips) = match &self.service_cluster_ip_range {
            Some(given) => given.clone(),
            None => ranges::service_ranges(default)?,
        };
        Ok(Ranges {
            cluster_ips,
            node_ports: self.service_node_port_range.clone(),
        })
    }

    /// Like kube-apiserver, `skeg apiserver` leaves NodeRestriction off unless it is enabled.
    pub(super) fn admission(&self, defaults: Defaults) -> Result<AdmissionPlugins> {
        let enabled = &self.enable_admission_plugins;
        let optional = "NodeRestriction";
        let plugins =
            AdmissionPlugins::new(enabled, &self.disable_admission_plugins).map_err(|error| {
                anyhow!("--enable-admission-plugins, --disable-admission-plugins: {error}")
            })?;
        let is_off =
            defaults == Defaults::ApiServer && !enabled.iter().any(|name| name == optional);
        Ok(if is_off {
            plugins.without(optional)
        } else {
            plugins
        })
    }

    pub(super) fn toleration_seconds(&self) -> TolerationSeconds {
        TolerationSeconds {
            not_ready: self.default_not_ready_toleration_seconds,
            unreachable: self.default_unreachable_toleration_seconds,
        }
    }
}

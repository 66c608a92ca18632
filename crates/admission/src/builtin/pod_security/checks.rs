//! The controls of the baseline and restricted Pod Security Standards.
//!
//! Each control is a method of [`Checker`], and reports a violation in upstream's words. A version
//! is the minor number of the Kubernetes release whose definition of a standard applies.

use std::collections::BTreeSet;
use std::fmt;

use skeg_kinds::core::pod::all_containers;
use skeg_release::{Feature, Release};
use skeg_schema::api::core::v1::{Container, PodTemplateSpec, Probe, SecurityContext};
use skeg_schema::{Text, View};

use super::culprits::{Culprits, named, quoted};
use super::policy::{Level, Standard};

/// The types of seccomp and AppArmor profile that confine a container.
const CONFINED: [&str; 2] = ["RuntimeDefault", "Localhost"];

/// The capabilities that the baseline standard lets a container add.
const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// The sysctls that a pod may set, each with the version that first allowed it.
const SAFE_SYSCTLS: [(&str, u64); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.tcp_wmem", 32),
];
/// The SELinux types that a pod may set, each with the version that first allowed it.
const SAFE_SELINUX_TYPES: [(&str, u64); 5] = [
    ("", 0),
    ("container_engine_t", 31),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_t", 0),
];
/// The types of volume that the restricted standard allows.
const SAFE_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// One control that a pod does not meet. It is printed as `reason (detail)`.
pub(super) struct Violation {
    /// A few words that name the control.
    pub reason: &'static str,
    /// Which parts of the pod break it, and how.
    detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.reason, self.detail)
    }
}

type Control<'a> = fn(&Checker<'a>) -> Option<Violation>;

/// A pod's violations of a standard, in upstream's order. A restricted control takes the place of
/// the baseline one that it tightens.
pub(super) fn violations(
    standard: Standard,
    pod: PodTemplateSpec<'_>,
    release: Release,
) -> Vec<Violation> {
    // A version that is newer than the cluster means the same as `latest`.
    let version = standard.version.min(release.emulated().number().into());
    // Root in a user namespace is nobody on the node.
    let is_relaxed = pod.spec().host_users().opt() == Some(false)
        && (version >= 35 || release.is_enabled(Feature::UserNamespacesPodSecurityStandards));
    let is_baseline = standard.level >= Level::Baseline;
    let is_restricted = standard.level == Level::Restricted;
    let restricts_linux = is_restricted && (version < 25 || pod.spec().os().name() != "windows");
    let restricts_proc_mount = is_restricted && version >= 35;
    let restricts_root = is_restricted && !is_relaxed;
    let controls: [(bool, Control<'_>); 19] = [
        (is_baseline, Checker::app_armor),
        (
            is_baseline && !(restricts_linux && version >= 22),
            Checker::baseline_capabilities,
        ),
        (is_baseline, Checker::host_namespaces),
        (is_baseline && !is_restricted, Checker::host_paths),
        (is_baseline, Checker::host_ports),
        (is_baseline && version >= 34, Checker::probe_hosts),
        (is_baseline, Checker::privileged),
        (
            is_baseline && !is_relaxed && !restricts_proc_mount,
            Checker::proc_mount,
        ),
        (is_baseline, Checker::se_linux),
        (
            is_baseline && !(restricts_linux && version >= 19),
            Checker::baseline_seccomp,
        ),
        (is_baseline, Checker::sysctls),
        (is_baseline, Checker::host_process),
        (
            restricts_linux && version >= 8,
            Checker::privilege_escalation,
        ),
        (
            restricts_linux && version >= 22,
            Checker::restricted_capabilities,
        ),
        (restricts_proc_mount, Checker::proc_mount),
        (is_restricted, Checker::volume_types),
        (restricts_root, Checker::run_as_non_root),
        (restricts_root && version >= 23, Checker::run_as_user),
        (
            restricts_linux && version >= 19,
            Checker::restricted_seccomp,
        ),
    ];
    let checker = Checker { pod, version };
    controls
        .into_iter()
        .filter(|(applies, _)| *applies)
        .filter_map(|(_, control)| control(&checker))
        .collect()
}

/// A pod or a pod template, and the version of the standard that it is checked against.
struct Checker<'a> {
    pod: PodTemplateSpec<'a>,
    version: u64,
}

fn violation(reason: &'static str, detail: String) -> Option<Violation> {
    Some(Violation { reason, detail })
}

impl<'a> Checker<'a> {
    fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        all_containers(self.pod.spec())
    }

    /// The containers for which `faults` gives any forbidden value.
    fn in_containers(&self, faults: impl Fn(Container<'a>) -> Vec<String>) -> Option<Culprits<'a>> {
        Culprits::among(Vec::new(), self.containers(), faults)
    }

    /// As [`Self::in_containers`], for the fields that the pod's own security context shares with
    /// those of its containers.
    fn in_contexts(
        &self,
        faults: impl Fn(SecurityContext<'a>) -> Vec<String>,
    ) -> Option<Culprits<'a>> {
        let of_pod = faults(self.pod.spec().security_context().cast());
        Culprits::among(of_pod, self.containers(), |container| {
            faults(container.security_context())
        })
    }

    /// The annotations that break a rule, each as `key="value"`.
    fn annotations(&self, breaks: impl Fn(&str, &str) -> bool) -> BTreeSet<String> {
        let annotations = self.pod.metadata().annotations().strs();
        annotations
            .filter(|(key, text)| breaks(key, text))
            .map(|(key, text)| format!("{key}={text:?}"))
            .collect()
    }

    fn host_namespaces(&self) -> Option<Violation> {
        let spec = self.pod.spec();
        let flags = [
            ("hostNetwork", spec.host_network()),
            ("hostPID", spec.host_pid()),
            ("hostIPC", spec.host_ipc()),
        ];
        let shared: Vec<_> = flags
            .iter()
            .filter(|(_, flag)| flag.get())
            .map(|(name, _)| format!("{name}=true"))
            .collect();
        (!shared.is_empty()).then(|| Violation {
            reason: "host namespaces",
            detail: shared.join(", "),
        })
    }

    fn host_paths(&self) -> Option<Violation> {
        let volumes = self
            .pod
            .spec()
            .volumes()
            .iter()
            .filter(|volume| volume.host_path().is_set());
        let names: Vec<_> = volumes.map(|volume| volume.name().get()).collect();
        (!names.is_empty()).then(|| Violation {
            reason: "hostPath volumes",
            detail: named("volume", &names),
        })
    }

    fn host_ports(&self) -> Option<Violation> {
        let culprits = self.in_containers(|container| {
            let ports = container
                .ports()
                .iter()
                .filter_map(|port| port.host_port().opt());
            ports.map(|port| port.to_string()).collect()
        })?;
        let ports = Vec::from_iter(culprits.values.iter().map(String::as_str)).join(", ");
        violation(
            "hostPort",
            format!(
                "{culprits} {} {} {ports}",
                culprits.verb(),
                culprits.noun("hostPort")
            ),
        )
    }

    fn probe_hosts(&self) -> Option<Violation> {
        let culprits = self.in_containers(|container| {
            let handlers: [Probe<'a>; 5] = [
                container.liveness_probe(),
                container.readiness_probe(),
                container.startup_probe(),
                container.lifecycle().post_start().cast(),
                container.lifecycle().pre_stop().cast(),
            ];
            let hosts = handlers
                .into_iter()
                .flat_map(|handler| [handler.http_get().host(), handler.tcp_socket().host()]);
            values(hosts, |host| !host.is_empty())
        })?;
        let what = culprits.noun("probe or lifecycle host");
        violation(
            "probe or lifecycle host",
            format!(
                "{culprits} {} {what} {}",
                culprits.verb(),
                quoted(&culprits.values)
            ),
        )
    }

    fn host_process(&self) -> Option<Violation> {
        let culprits =
            self.in_contexts(|context| fault_if(context.windows_options().host_process().get()))?;
        violation(
            "hostProcess",
            format!("{culprits} must not set securityContext.windowsOptions.hostProcess=true"),
        )
    }

    fn privileged(&self) -> Option<Violation> {
        let culprits = self
            .in_containers(|container| fault_if(container.security_context().privileged().get()))?;
        violation(
            "privileged",
            format!("{culprits} must not set securityContext.privileged=true"),
        )
    }

    fn added_capabilities(&self, allowed: &[&str]) -> Option<String> {
        let culprits = self.in_containers(|container| {
            values(container.security_context().capabilities().add(), |name| {
                !allowed.contains(&name.get())
            })
        })?;
        Some(format!(
            "{culprits} must not include {} in securityContext.capabilities.add",
            quoted(&culprits.values)
        ))
    }

    fn baseline_capabilities(&self) -> Option<Violation> {
        violation(
            "non-default capabilities",
            self.added_capabilities(&DEFAULT_CAPABILITIES)?,
        )
    }

    fn restricted_capabilities(&self) -> Option<Violation> {
        let without_drop = self.in_containers(|container| {
            fault_if(
                !container
                    .security_context()
                    .capabilities()
                    .drop()
                    .contains("ALL"),
            )
        });
        let kept = without_drop.map(|culprits| {
            format!(r#"{culprits} must set securityContext.capabilities.drop=["ALL"]"#)
        });
        let details: Vec<_> = kept
            .into_iter()
            .chain(self.added_capabilities(&["NET_BIND_SERVICE"]))
            .collect();
        (!details.is_empty()).then(|| Violation {
            reason: "unrestricted capabilities",
            detail: details.join("; "),
        })
    }

    fn proc_mount(&self) -> Option<Violation> {
        let culprits = self.in_containers(|container| {
            values(
                container.security_context().proc_mount().present(),
                |mount| mount != "Default",
            )
        })?;
        violation(
            "procMount",
            format!(
                "{culprits} must not set securityContext.procMount to {}",
                quoted(&culprits.values)
            ),
        )
    }

    fn sysctls(&self) -> Option<Violation> {
        let names = self
            .pod
            .spec()
            .security_context()
            .sysctls()
            .iter()
            .map(|sysctl| sysctl.name());
        let unsafe_names = values(names, |name| !is_among(name, &SAFE_SYSCTLS, self.version));
        (!unsafe_names.is_empty()).then(|| Violation {
            reason: "forbidden sysctls",
            detail: unsafe_names.join(", "),
        })
    }

    fn app_armor(&self) -> Option<Violation> {
        let annotated = self.annotations(|key, profile| {
            key.starts_with("container.apparmor.security.beta.kubernetes.io/")
                && !profile.is_empty()
                && !is_confining_annotation(profile)
        });
        let culprits = self
            .in_contexts(|context| values([context.app_armor_profile().r#type()], is_unconfined));
        let mut setters = Vec::from_iter(culprits.as_ref().map(Culprits::to_string));
        match annotated.len() {
            0 => {}
            1 => setters.push("annotation".to_owned()),
            _ => setters.push("annotations".to_owned()),
        }
        let profiles: Vec<_> = culprits
            .into_iter()
            .flat_map(|culprits| culprits.values)
            .chain(annotated)
            .collect();
        let reason = match profiles.len() {
            0 => return None,
            1 => "forbidden AppArmor profile",
            _ => "forbidden AppArmor profiles",
        };
        violation(
            reason,
            format!(
                "{} must not set AppArmor profile type to {}",
                setters.join(" and "),
                quoted(&profiles)
            ),
        )
    }

    fn se_linux(&self) -> Option<Violation> {
        let culprits = self.in_contexts(|context| {
            let options = context.se_linux_options();
            let mut faults = Vec::new();
            if !is_among(options.r#type(), &SAFE_SELINUX_TYPES, self.version) {
                faults.push(format!("type {:?}", options.r#type().get()));
            }
            if options.user().is_set() {
                faults.push("user may not be set".to_owned());
            }
            if options.role().is_set() {
                faults.push("role may not be set".to_owned());
            }
            faults
        })?;
        let faults = Vec::from_iter(culprits.values.iter().map(String::as_str)).join("; ");
        violation(
            "seLinuxOptions",
            format!("{culprits} set forbidden securityContext.seLinuxOptions: {faults}"),
        )
    }

    fn baseline_seccomp(&self) -> Option<Violation> {
        if self.version < 19 {
            return self.unconfined_seccomp_annotations();
        }
        let culprits = self
            .in_contexts(|context| values([context.seccomp_profile().r#type()], is_unconfined))?;
        let types = quoted(&culprits.values);
        violation(
            "seccompProfile",
            format!("{culprits} must not set securityContext.seccompProfile.type to {types}"),
        )
    }

    /// Before 1.19, seccomp profiles were set by annotations.
    fn unconfined_seccomp_annotations(&self) -> Option<Violation> {
        let annotated = self.annotations(|key, profile| {
            let container = key.strip_prefix("container.seccomp.security.alpha.kubernetes.io/");
            let is_profile = key == "seccomp.security.alpha.kubernetes.io/pod"
                || container.is_some_and(|name| {
                    self.containers().any(|container| container.name() == name)
                });
            is_profile && profile != "docker/default" && !is_confining_annotation(profile)
        });
        let noun = match annotated.len() {
            0 => return None,
            1 => "annotation",
            _ => "annotations",
        };
        violation(
            "seccompProfile",
            format!("forbidden {noun} {}", Vec::from_iter(annotated).join(", ")),
        )
    }

    /// Every container must have a confining profile, of its own or from the pod.
    fn restricted_seccomp(&self) -> Option<Violation> {
        if let Some(violation) = self.baseline_seccomp() {
            return Some(violation);
        }
        let has_profile =
            |context: SecurityContext<'_>| context.seccomp_profile().r#type().is_set();
        if has_profile(self.pod.spec().security_context().cast()) {
            return None;
        }
        let culprits =
            self.in_containers(|container| fault_if(!has_profile(container.security_context())))?;
        let detail = format!(
            "pod or {culprits} must set securityContext.seccompProfile.type to \
             \"RuntimeDefault\" or \"Localhost\""
        );
        violation("seccompProfile", detail)
    }

    fn volume_types(&self) -> Option<Violation> {
        let mut names = Vec::new();
        let mut types = BTreeSet::new();
        for volume in self.pod.spec().volumes() {
            let Some(fields) = volume.value() else {
                continue;
            };
            if SAFE_VOLUMES.iter().all(|safe| fields.get(safe).is_none()) {
                names.push(volume.name().get());
                // A volume's type is its one field besides the name.
                let mut keys = fields.entries().map(|(key, _)| key);
                types.insert(keys.find(|key| *key != "name").unwrap_or("unknown"));
            }
        }
        let verb = match names.len() {
            0 => return None,
            1 => "uses",
            _ => "use",
        };
        let types = named("restricted volume type", &Vec::from_iter(types));
        violation(
            "restricted volume types",
            format!("{} {verb} {types}", named("volume", &names)),
        )
    }

    fn run_as_non_root(&self) -> Option<Violation> {
        const REASON: &str = "runAsNonRoot != true";
        if let Some(culprits) =
            self.in_contexts(|context| fault_if(context.run_as_non_root().opt() == Some(false)))
        {
            return violation(
                REASON,
                format!("{culprits} must not set securityContext.runAsNonRoot=false"),
            );
        }
        let is_inherited = self.pod.spec().security_context().run_as_non_root().get();
        let culprits = self.in_containers(|container| {
            fault_if(!is_inherited && !container.security_context().run_as_non_root().get())
        })?;
        violation(
            REASON,
            format!("pod or {culprits} must set securityContext.runAsNonRoot=true"),
        )
    }

    fn run_as_user(&self) -> Option<Violation> {
        let culprits =
            self.in_contexts(|context| fault_if(context.run_as_user().opt() == Some(0)))?;
        violation(
            "runAsUser=0",
            format!("{culprits} must not set runAsUser=0"),
        )
    }

    fn privilege_escalation(&self) -> Option<Violation> {
        let culprits = self.in_containers(|container| {
            let context = container.security_context();
            fault_if(context.allow_privilege_escalation().opt() != Some(false))
        })?;
        let demand = "must set securityContext.allowPrivilegeEscalation=false";
        violation(
            "allowPrivilegeEscalation != false",
            format!("{culprits} {demand}"),
        )
    }
}

/// The faults for a control that has no value to show: one empty text, or none.
fn fault_if(is_broken: bool) -> Vec<String> {
    Vec::from_iter(is_broken.then(String::new))
}

/// The faults for a control that shows the forbidden values.
fn values<'a>(
    texts: impl IntoIterator<Item = Text<'a>>,
    is_fault: impl Fn(Text<'a>) -> bool,
) -> Vec<String> {
    texts
        .into_iter()
        .filter(|text| is_fault(*text))
        .map(|text| text.get().to_owned())
        .collect()
}

fn is_unconfined(profile_type: Text<'_>) -> bool {
    profile_type.is_set() && !CONFINED.contains(&profile_type.get())
}

fn is_confining_annotation(profile: &str) -> bool {
    profile == "runtime/default" || profile.starts_with("localhost/")
}

/// Whether a table of names, each with the version that first allowed it, allows `name`.
fn is_among(name: Text<'_>, allowed: &[(&str, u64)], version: u64) -> bool {
    allowed
        .iter()
        .any(|&(allowed_name, since)| name.get() == allowed_name && version >= since)
}

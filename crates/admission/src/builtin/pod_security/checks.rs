//! The controls of the baseline and restricted standards. Each names the fields that break it.

use std::fmt;

use skeg_kinds::core::pod::all_containers;
use skeg_object::Path;
use skeg_schema::api::core::v1::{Container, PodTemplateSpec, Probe, SecurityContext};
use skeg_schema::{Text, View};

use super::policy::{Level, Standard};

const MAX_FIELDS_SHOWN: usize = 5;
const CONFINED: [&str; 2] = ["RuntimeDefault", "Localhost"];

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

/// Each with the version that first allowed it.
const SAFE_SYSCTLS: [(&str, u64); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.tcp_wmem", 32),
];
const SAFE_SELINUX_TYPES: [(&str, u64); 5] =
    [("", 0), ("container_engine_t", 31), ("container_init_t", 0), ("container_kvm_t", 0), ("container_t", 0)];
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

pub(super) struct Violation {
    /// The control's name, which is upstream's.
    pub reason: &'static str,
    remedy: &'static str,
    fields: Vec<Path>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.fields.iter().take(MAX_FIELDS_SHOWN).map(Path::as_str).collect();
        let more = if self.fields.len() > shown.len() { " and more" } else { "" };
        write!(f, "{} ({}{more} {})", self.reason, shown.join(", "), self.remedy)
    }
}

pub(super) fn violations(standard: Standard, pod: PodTemplateSpec<'_>) -> Vec<Violation> {
    let mut audit = Audit { pod, version: standard.version, found: Vec::new() };
    if standard.level >= Level::Baseline {
        audit.host_access();
        audit.privileges();
        audit.confinement();
    }
    if standard.level == Level::Restricted {
        audit.restrictions();
    }
    audit.found
}

struct Audit<'a> {
    pod: PodTemplateSpec<'a>,
    version: u64,
    found: Vec<Violation>,
}

impl<'a> Audit<'a> {
    /// `fields` break a control. A stricter control of the same name takes the place of a milder one.
    fn report(&mut self, reason: &'static str, remedy: &'static str, fields: impl IntoIterator<Item = impl View<'a>>) {
        let fields: Vec<_> = fields.into_iter().map(View::path).collect();
        if !fields.is_empty() {
            self.found.retain(|milder| milder.reason != reason);
            self.found.push(Violation { reason, remedy, fields });
        }
    }

    fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        all_containers(self.pod.spec())
    }

    fn contexts(&self) -> impl Iterator<Item = SecurityContext<'a>> + use<'a> {
        self.containers().map(|container| container.security_context())
    }

    /// The pod's too, for the fields that it shares with its containers'.
    fn all_contexts(&self) -> impl Iterator<Item = SecurityContext<'a>> + use<'a> {
        std::iter::once(self.pod.spec().security_context().cast()).chain(self.contexts())
    }

    fn annotations(&self, breaks: impl Fn(&str, &str) -> bool) -> Vec<Text<'a>> {
        let annotations = self.pod.metadata().annotations().iter();
        annotations.filter(|(key, text)| breaks(key, text.get())).map(|(_, text)| text).collect()
    }

    fn host_access(&mut self) {
        let spec = self.pod.spec();
        let shared = [spec.host_network(), spec.host_pid(), spec.host_ipc()];
        self.report("host namespaces", "must not be true", shared.into_iter().filter(|flag| flag.get()));
        let paths = spec.volumes().iter().filter_map(|volume| volume.host_path().present());
        self.report("hostPath volumes", "must not be set", paths);
        let ports = self.containers().flat_map(|container| container.ports()).map(|port| port.host_port());
        self.report("hostPort", "must not be set", ports.filter(|port| port.get() != 0));
        let processes = self.all_contexts().map(|context| context.windows_options().host_process());
        self.report("hostProcess", "must not be true", processes.filter(|flag| flag.get()));
        if self.version >= 34 {
            let handlers = self.containers().flat_map(|container| -> [Probe<'a>; 5] {
                let (start, stop) =
                    (container.lifecycle().post_start().cast(), container.lifecycle().pre_stop().cast());
                [container.liveness_probe(), container.readiness_probe(), container.startup_probe(), start, stop]
            });
            let hosts = handlers.flat_map(|handler| [handler.http_get().host(), handler.tcp_socket().host()]);
            self.report("probe or lifecycle host", "must not be set", hosts.filter(|host| !host.is_empty()));
        }
    }

    fn privileges(&mut self) {
        let version = self.version;
        let privileged = self.contexts().map(|context| context.privileged()).filter(|flag| flag.get());
        self.report("privileged", "must not be true", privileged);
        let added = self.contexts().flat_map(|context| context.capabilities().add());
        let unusual = added.filter(|name| !DEFAULT_CAPABILITIES.contains(&name.get()));
        self.report("non-default capabilities", "must be among the runtime's defaults", unusual);
        let mounts = self.contexts().filter_map(|context| context.proc_mount().present());
        self.report("procMount", "must be Default", mounts.filter(|mount| *mount != "Default"));
        let sysctls = self.pod.spec().security_context().sysctls().iter().map(|sysctl| sysctl.name());
        self.report(
            "forbidden sysctls",
            "must be a safe sysctl",
            sysctls.filter(|name| !is_among(*name, &SAFE_SYSCTLS, version)),
        );
    }

    fn confinement(&mut self) {
        let version = self.version;
        let is_confined = |profile: &str| profile == "runtime/default" || profile.starts_with("localhost/");
        let is_loose = |kind: &Text<'_>| kind.is_set() && !CONFINED.contains(&kind.get());

        let annotated = self.annotations(|key, profile| {
            key.starts_with("container.apparmor.security.beta.kubernetes.io/")
                && !profile.is_empty()
                && !is_confined(profile)
        });
        let profiles = self.all_contexts().map(|context| context.app_armor_profile().r#type()).filter(is_loose);
        self.report(
            "forbidden AppArmor profile",
            "must be the runtime's default or a local profile",
            profiles.chain(annotated),
        );

        let labels = self.all_contexts().map(|context| context.se_linux_options()).flat_map(|options| {
            let kind = Some(options.r#type()).filter(|kind| !is_among(*kind, &SAFE_SELINUX_TYPES, version));
            [kind, options.user().present(), options.role().present()].into_iter().flatten()
        });
        self.report("seLinuxOptions", "must not be set, but for a container type", labels);

        let profiles = match version >= 19 {
            true => self.all_contexts().map(|context| context.seccomp_profile().r#type()).filter(is_loose).collect(),
            false => self.annotations(|key, profile| {
                let container = key.strip_prefix("container.seccomp.security.alpha.kubernetes.io/");
                let is_profile = key == "seccomp.security.alpha.kubernetes.io/pod"
                    || container.is_some_and(|name| self.containers().any(|container| container.name() == name));
                is_profile && profile != "docker/default" && !is_confined(profile)
            }),
        };
        self.report("seccompProfile", "must be the runtime's default or a local profile", profiles);
    }

    fn restrictions(&mut self) {
        let (spec, shared) = (self.pod.spec(), self.pod.spec().security_context());
        let is_safe = |volume: &skeg_object::Value| SAFE_VOLUMES.iter().any(|kind| volume.get(kind).is_some());
        let volumes = spec.volumes().iter().filter(|volume| !volume.value().is_some_and(is_safe));
        self.report("restricted volume types", "must be configuration, scratch space, a claim or CSI", volumes);

        let roots =
            self.all_contexts().map(|context| context.run_as_non_root()).filter(|flag| flag.opt() == Some(false));
        let inherited = self.contexts().map(|context| context.run_as_non_root()).filter(|flag| !flag.is_set());
        let roots = roots.chain(inherited.filter(|_| !shared.run_as_non_root().is_set()));
        self.report("runAsNonRoot != true", "must be true, here or for the whole pod", roots);
        if self.version >= 23 {
            let users = self.all_contexts().map(|context| context.run_as_user());
            self.report("runAsUser=0", "must not be 0", users.filter(|user| user.opt() == Some(0)));
        }
        if self.version < 25 || spec.os().name() != "windows" {
            self.linux_restrictions();
        }
    }

    fn linux_restrictions(&mut self) {
        if self.version >= 8 {
            let flags = self.contexts().map(|context| context.allow_privilege_escalation());
            self.report(
                "allowPrivilegeEscalation != false",
                "must be false",
                flags.filter(|flag| flag.opt() != Some(false)),
            );
        }
        if self.version >= 22 {
            let kept = self.contexts().map(|context| context.capabilities()).filter(|capabilities| {
                !capabilities.drop().contains("ALL") || capabilities.add().strs().any(|name| name != "NET_BIND_SERVICE")
            });
            self.report("unrestricted capabilities", "must drop ALL, and add at most NET_BIND_SERVICE", kept);
        }
        if self.version >= 19 {
            let is_inherited = self.pod.spec().security_context().seccomp_profile().is_set();
            let profiles = self.all_contexts().map(|context| context.seccomp_profile()).enumerate();
            let loose = profiles.filter(|(index, profile)| match profile.is_set() {
                true => !CONFINED.contains(&profile.r#type().get()),
                false => *index > 0 && !is_inherited,
            });
            let remedy = "must be RuntimeDefault or Localhost, here or for the whole pod";
            self.report("seccompProfile", remedy, loose.map(|(_, profile)| profile.r#type()));
        }
    }
}

fn is_among(name: Text<'_>, allowed: &[(&str, u64)], version: u64) -> bool {
    allowed.iter().any(|&(known, since)| name.get() == known && version >= since)
}

//! The kubectl commands in a fix. They are safe to paste: each acts on the cluster that
//! was read, and no name in it can be taken for a flag or for shell syntax.

use std::path::Path;

use super::{ObjectRef, shell_quoted};

/// The flags with which the user chose the cluster.
#[derive(Clone, Default)]
pub(crate) struct Commands {
    kubeconfig: Option<String>,
    context: Option<String>,
}

impl Commands {
    pub(crate) fn new(kubeconfig: Option<&Path>, context: Option<&str>) -> Self {
        Self {
            kubeconfig: kubeconfig.map(|path| shell_quoted(&path.to_string_lossy())),
            context: context.map(shell_quoted),
        }
    }

    /// The start of a kubectl command, such as `kubectl --context staging`.
    pub(crate) fn kubectl(&self) -> String {
        let mut command = "kubectl".to_owned();
        if let Some(kubeconfig) = &self.kubeconfig {
            command += &format!(" --kubeconfig {kubeconfig}");
        }
        if let Some(context) = &self.context {
            command += &format!(" --context {context}");
        }
        command
    }

    /// A command that acts on an object, such as `kubectl -n shop edit deployment/web`. With the
    /// kind before it, a name cannot start with a dash.
    pub(crate) fn on(&self, object: impl Into<ObjectRef>, verb: &str) -> String {
        let object = object.into();
        let scope = if object.namespace.is_empty() {
            String::new()
        } else {
            format!(" -n {}", shell_quoted(&object.namespace))
        };
        // kubectl knows Kubernetes' own kinds without their groups.
        let is_built_in = skeg_schema::builtin::resources()
            .iter()
            .any(|resource| resource.group == object.group && resource.kind == object.kind);
        let kind = if is_built_in {
            object.kind.to_string()
        } else {
            format!("{}.{}", object.kind, object.group)
        };
        let target = shell_quoted(&format!("{}/{}", kind.to_lowercase(), object.name));
        format!("{}{scope} {verb} {target}", self.kubectl())
    }

    /// The command that lets the pods of a dead node go. `kubectl taint` takes no `node/NAME`.
    pub(crate) fn out_of_service(&self, node: &str) -> String {
        let taint = "node.kubernetes.io/out-of-service:NoExecute";
        format!(
            "{} taint node -- {} {taint}",
            self.kubectl(),
            shell_quoted(node)
        )
    }

    /// The command after which a PersistentVolume outlives its claim.
    pub(crate) fn retain(&self, volume: impl Into<ObjectRef>) -> String {
        let patch = self.on(volume, "patch");
        format!(r#"{patch} -p '{{"spec": {{"persistentVolumeReclaimPolicy": "Retain"}}}}'"#)
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn a_command_names_the_chosen_cluster_and_keeps_names_as_words() {
        let commands = Commands::new(Some(Path::new("my config")), Some("staging"));
        let node = value!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "--all; ls"}});
        assert_eq!(
            commands.on(&node, "drain"),
            "kubectl --kubeconfig 'my config' --context staging drain 'node/--all; ls'"
        );
    }
}

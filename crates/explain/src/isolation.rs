//! Keeps a command that runs against a copy from reaching the real cluster by mistake.
//!
//! `check` runs Helm this way, and `rehearse` the user's command. A script could still find another
//! kubeconfig, so `rehearse` also takes the network from it, with `skeg-confine`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail};
use tokio::process::Command;

/// The flags and variables that point kubectl or Helm at another cluster.
const REDIRECTING: [&str; 7] = [
    "--kubeconfig",
    "--context",
    "--cluster",
    "--server",
    "--kube-context",
    "--kube-apiserver",
    "KUBECONFIG",
];
/// kubectl's short flags that take no value, and so can stand before `s` in one word.
const SWITCHES: [char; 6] = ['A', 'R', 'i', 'q', 't', 'w'];
/// The starts of the environment variables that could name another cluster. With its SQL driver,
/// Helm would also write its releases to the real database.
const CLEARED: [&str; 5] = [
    "HELM_KUBE",
    "HELM_DRIVER_SQL",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_",
    "KUBECTL_CONTEXT",
];
/// The characters that end a command in a shell script, besides a line break.
const SHELL_SEPARATORS: [char; 6] = [';', '|', '&', '(', ')', '`'];

/// Refuses a command that names a cluster of its own, such as with `--context`. It also looks into
/// the text of a script that is given as one word, as to `sh -c`.
pub fn check_arguments(command: &[OsString]) -> Result<()> {
    let line = command.join(" ".as_ref());
    let line = line.to_string_lossy().replace(['"', '\''], "");
    for simple_command in line.split(|c| c == '\n' || SHELL_SEPARATORS.contains(&c)) {
        let mut is_kubectl = false;
        for word in simple_command.split_whitespace() {
            let name = flag_or_variable(word);
            if (is_kubectl && is_short_server_flag(word))
                || REDIRECTING.contains(&name.as_str())
                || name.starts_with("HELM_KUBE")
            {
                bail!(
                    "{name} in the command would reach another cluster than the copy; \
                     to choose the cluster to copy, give it to skeg, before --"
                );
            }
            // What follows `--` is the command of a container, whose flags are its own.
            is_kubectl = word != "--" && (is_kubectl || Path::new(word).ends_with("kubectl"));
        }
    }
    Ok(())
}

/// The part of a word before `=`. In a long flag, Go's parser reads `_` as `-`.
fn flag_or_variable(word: &str) -> String {
    let name = word.split_once('=').map_or(word, |(name, _)| name);
    if name.starts_with("--") {
        name.replace('_', "-")
    } else {
        name.to_owned()
    }
}

/// Whether a word holds kubectl's `-s`, the short form of `--server`.
fn is_short_server_flag(word: &str) -> bool {
    word.strip_prefix('-')
        .is_some_and(|letters| letters.trim_start_matches(SWITCHES).starts_with('s'))
}

/// A command whose environment names no cluster but that of `kubeconfig`.
pub(crate) fn isolated(program: &OsStr, kubeconfig: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        let is_cleared = CLEARED
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start));
        if is_cleared || (name == "HELM_DRIVER" && value == "sql") {
            command.env_remove(name);
        }
    }
    // A kuberc can add flags to any command, and kubectl's cache would keep a folder for each copy.
    command
        .env("KUBECONFIG", kubeconfig)
        .env("KUBERC", "off")
        .env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
    command.kill_on_drop(true);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_names_another_cluster_is_refused() {
        for (words, is_refused) in [
            ("kubectl,get,pods,--context=real", true),
            ("kubectl,--kubeconfig,/a,get,pods", true),
            ("/bin/kubectl,-s,https://a,get,pods", true),
            ("kubectl,-Ashttps://a", true),
            ("helm,list,--kube_context,real", true),
            ("sh,-c,true; kubectl '--server=https://a' get pods", true),
            ("env,KUBECONFIG=/a,kubectl,get,pods", true),
            ("sh,-c,HELM_KUBEAPISERVER=a helm list", true),
            ("kubectl,apply,--server-side,-f,a", false),
            ("helm,template,-s,a.yaml", false),
            ("sh,-c,kubectl get pods | sort -s; echo $KUBECONFIG", false),
            ("kubectl,run,a,--,ls,-s", false),
        ] {
            let command: Vec<_> = words.split(',').map(OsString::from).collect();
            assert_eq!(check_arguments(&command).is_err(), is_refused, "{words}");
        }
    }
}

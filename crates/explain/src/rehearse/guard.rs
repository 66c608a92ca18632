//! Keeps a rehearsed command from reaching the real cluster by mistake. It is no sandbox: a script
//! can do anything.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail};
use tokio::process::Command;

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
/// With the SQL driver, Helm would write its releases to the real database.
const CLEARED: [&str; 5] = [
    "HELM_KUBE",
    "HELM_DRIVER_SQL",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_",
    "KUBECTL_CONTEXT",
];

/// Also looks into the text of a script that is given as one word.
pub fn check_arguments(command: &[OsString]) -> Result<()> {
    let line = command.join(" ".as_ref());
    let mut is_kubectl = false;
    let line = line.to_string_lossy().replace(['"', '\''], "");
    for piece in line.split_inclusive([';', '|', '&', '(', ')', '`', '\n']) {
        for word in piece
            .trim_end_matches([';', '|', '&', '(', ')', '`'])
            .split_whitespace()
        {
            let name = word.split('=').next().unwrap_or_default();
            let name = if name.starts_with("--") {
                name.replace('_', "-")
            } else {
                name.to_owned()
            };
            let is_short_server = is_kubectl
                && word
                    .strip_prefix('-')
                    .is_some_and(|it| it.trim_start_matches(SWITCHES).starts_with('s'));
            if is_short_server
                || REDIRECTING.contains(&name.as_str())
                || name.starts_with("HELM_KUBE")
            {
                bail!(
                    "{name} in the command would lead past the copy; to choose the source, give it to skeg, before --"
                );
            }
            is_kubectl = word != "--" && (is_kubectl || Path::new(word).ends_with("kubectl"));
        }
        is_kubectl = false;
    }
    Ok(())
}

pub(crate) fn isolated(program: &OsStr, kubeconfig: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        if CLEARED
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
            || (name == "HELM_DRIVER" && value == "sql")
        {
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

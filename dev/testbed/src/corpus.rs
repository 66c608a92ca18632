//! Applies the corpus to a server with kubectl. The corpus is a folder of stacks, each of which
//! holds the real manifests of one project.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::programs;
use crate::server::Server;

const COMMAND_LIMIT: Duration = Duration::from_secs(300);
const STORED_FILES: [&str; 3] = ["crds.yaml", "objects.yaml", "samples.yaml"];

/// Lists the stacks in the order of the table in the corpus's README, which puts each after those
/// that it depends on.
pub fn stacks(corpus: &Path) -> Result<Vec<String>> {
    let readme = fs::read_to_string(corpus.join("README.md"))?;
    let first_cells = readme
        .lines()
        .filter_map(|line| line.strip_prefix('|')?.split('|').next())
        .map(str::trim);
    let stacks: Vec<String> = first_cells
        .filter(|name| corpus.join(name).is_dir())
        .map(str::to_owned)
        .collect();
    for entry in fs::read_dir(corpus)? {
        let path = entry?.path();
        let is_stack = STORED_FILES.iter().any(|file| path.join(file).exists());
        ensure!(
            !is_stack || stacks.iter().any(|stack| path.ends_with(stack)),
            "README.md omits {}",
            path.display()
        );
    }
    ensure!(!stacks.is_empty(), "README.md lists no stack");
    Ok(stacks)
}

/// A server to which stacks are applied.
pub struct Cluster {
    /// The running server.
    pub server: Server,
    kubectl: PathBuf,
    cache: TempDir,
    /// The files whose objects have been stored.
    applied: Vec<PathBuf>,
}

impl Cluster {
    /// Wraps a server. `kubectl` is the path of that program.
    pub fn new(server: Server, kubectl: PathBuf) -> Result<Self> {
        let cache = TempDir::with_prefix("skeg-corpus-")?;
        Ok(Self {
            server,
            kubectl,
            cache,
            applied: Vec::new(),
        })
    }

    /// Checks with a harmless object that a dry run stores nothing. Webhook configurations are only
    /// ever applied as dry runs, and must not be stored.
    pub async fn check_dry_run(&self) -> Result<()> {
        let file = self.cache.path().join("dry-run.yaml");
        fs::write(
            &file,
            "apiVersion: v1\nkind: Namespace\nmetadata: {name: dry-run}\n",
        )?;
        self.dry_run(&file).await
    }

    async fn dry_run(&self, file: &Path) -> Result<()> {
        self.kubectl(&["apply", "--server-side", "--dry-run=server"], file)
            .await?;
        let stored = self
            .kubectl(&["get", "--ignore-not-found", "--output=name"], file)
            .await?;
        ensure!(stored.is_empty(), "a dry run stored {stored}");
        Ok(())
    }

    /// Applies everything in a stack except its webhook configurations.
    pub async fn store(&mut self, stack: &Path) -> Result<()> {
        for name in STORED_FILES {
            let file = stack.join(name);
            if !file.exists() {
                continue;
            }
            self.kubectl(&["apply", "--server-side"], &file).await?;
            if file.ends_with("crds.yaml") {
                self.kubectl(
                    &["wait", "--for=condition=Established", "--timeout=120s"],
                    &file,
                )
                .await?;
            }
            self.applied.push(file);
        }
        Ok(())
    }

    /// Applies a stack, with its webhook configurations as a dry run.
    pub async fn apply(&mut self, stack: &Path) -> Result<()> {
        self.store(stack).await?;
        let webhooks = stack.join("webhooks.yaml");
        if webhooks.exists() {
            self.dry_run(&webhooks).await?;
        }
        Ok(())
    }

    /// Restarts the server, and checks that every applied object is unchanged.
    pub async fn survive_restart(&mut self) -> Result<()> {
        let before = self.read_back().await?;
        ensure!(!before.is_empty(), "nothing was applied");
        self.server.restart().await?;
        let after = self.read_back().await?;
        ensure!(
            before.len() == after.len(),
            "read {} objects before and {} after",
            before.len(),
            after.len()
        );
        for (before, after) in before.iter().zip(&after) {
            ensure!(
                before == after,
                "an object changed\n--- before\n{before}\n--- after\n{after}"
            );
        }
        Ok(())
    }

    /// Reads every applied object in full. kubectl fails if one is missing.
    async fn read_back(&self) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for file in &self.applied {
            let output = self
                .kubectl(&["get", "--output=json", "--show-managed-fields"], file)
                .await?;
            let json: String = output
                .split_inclusive('\n')
                .filter(|line| !line.starts_with("Warning: "))
                .collect();
            let mut read: Value = serde_json::from_str(&json)
                .with_context(|| format!("reading {}", file.display()))?;
            match read.get_mut("items").and_then(Value::as_array_mut) {
                Some(items) => objects.append(items),
                None => objects.push(read),
            }
        }
        Ok(objects)
    }

    async fn kubectl(&self, arguments: &[&str], file: &Path) -> Result<String> {
        let mut kubectl = Command::new(&self.kubectl);
        kubectl
            .env("KUBECONFIG", self.server.kubeconfig())
            .env("KUBECACHEDIR", self.cache.path());
        kubectl.args(arguments).arg("--filename").arg(file);
        let outcome = programs::run(&mut kubectl, COMMAND_LIMIT).await;
        outcome
            .and_then(programs::Outcome::success)
            .with_context(|| {
                format!(
                    "kubectl {} --filename {}",
                    arguments.join(" "),
                    file.display()
                )
            })
    }
}

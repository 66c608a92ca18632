//! The corpus: stacks of real manifests, and a server that they are applied to with kubectl.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::programs;
use crate::server::Server;

const COMMAND_LIMIT: Duration = Duration::from_secs(300);
const STORED_FILES: [&str; 3] = ["crds.yaml", "objects.yaml", "samples.yaml"];

/// The stacks in the order of the README's table, which puts each after those it needs.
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

pub struct Cluster {
    pub server: Server,
    kubectl: PathBuf,
    cache: TempDir,
    /// The files whose objects are stored.
    applied: Vec<PathBuf>,
}

impl Cluster {
    pub fn new(server: Server, kubectl: PathBuf) -> Result<Self> {
        let cache = TempDir::with_prefix("skeg-corpus-")?;
        Ok(Self {
            server,
            kubectl,
            cache,
            applied: Vec::new(),
        })
    }

    /// Webhook configurations must never be stored, so dry runs are first tried on something
    /// harmless.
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

    /// All of a stack but its webhooks.
    pub async fn store(&mut self, stack: &Path) -> Result<()> {
        for file in STORED_FILES
            .map(|name| stack.join(name))
            .into_iter()
            .filter(|file| file.exists())
        {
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

    pub async fn apply(&mut self, stack: &Path) -> Result<()> {
        self.store(stack).await?;
        let webhooks = stack.join("webhooks.yaml");
        if webhooks.exists() {
            self.dry_run(&webhooks).await?;
        }
        Ok(())
    }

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
        if let Some((before, after)) = before
            .iter()
            .zip(&after)
            .find(|(before, after)| before != after)
        {
            bail!("an object changed\n--- before\n{before}\n--- after\n{after}");
        }
        Ok(())
    }

    /// Every applied object, whole. kubectl fails if one is missing.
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
        let outcome = programs::run(
            kubectl.args(arguments).arg("--filename").arg(file),
            COMMAND_LIMIT,
        )
        .await;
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

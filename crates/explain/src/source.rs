//! Reads the cluster that a copy is made of: a running one (`live`), or files (`dump`).
//!
//! The result is [`Contents`], which also says what could not be read. `prepare` then readies
//! the objects for the copy, and `left_out` describes those that the copy could not take.

mod dump;
mod left_out;
mod live;
mod prepare;
mod resources;
mod stand_ins;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use skeg_client::Resource;
use skeg_client::resources::SERVICE_CIDRS;
use skeg_egress::Remote;
use skeg_object::{Str, Value, value};
use skeg_release::Minor;
use skeg_scheduler::Profile;

pub(crate) use self::left_out::describe_left_out;
pub(crate) use self::prepare::prepare;
use crate::caller::Permissions;
use crate::manifests::Origin;
use crate::operators::Operators;
use crate::report::Commands;

/// Where a copy's objects come from.
pub enum ClusterSource {
    /// A running cluster, found as kubectl finds it. It is only read.
    Live {
        /// The value of `--kubeconfig`.
        kubeconfig: Option<PathBuf>,
        /// The value of `--context`.
        context: Option<String>,
    },
    /// Files or folders with the output of kubectl, or snapshots of a Skeg cluster.
    Dump(Vec<PathBuf>),
    /// No cluster at all, for `check --offline`.
    Empty,
}

/// What was read from a [`ClusterSource`], and what could not be.
pub struct Contents {
    pub(crate) objects: Vec<Value>,
    /// Where the objects that come from a file stand, by their index in `objects`.
    pub(crate) origins: HashMap<usize, Origin>,
    /// The kinds of which the source may have objects that were not read.
    pub(crate) unseen: BTreeSet<Str>,
    /// Those of them that were read in `namespace`, and nowhere else.
    pub(crate) seen_in_namespace: BTreeSet<Str>,
    /// Sentences about what could not be read or checked, for the report.
    pub(crate) gaps: Vec<String>,
    /// Remarks for the report that do not affect its verdict.
    pub(crate) notes: Vec<String>,
    /// A client of the source, if that is a running cluster.
    pub(crate) remote: Option<Remote>,
    /// What a running cluster answers at `/version`.
    pub(crate) version: Option<Value>,
    /// Those of the user who makes the change, unless an administrator does.
    pub(crate) permissions: Option<Arc<Permissions>>,
    /// What follows the operators that will run against the copy, if any will.
    pub(crate) operators: Option<Arc<Operators>>,
    /// The source's minor version: the 34 of Kubernetes 1.34.
    pub(crate) minor: u8,
    /// Whether that is only the version of its newest kubelet, which may be older.
    pub(crate) is_minor_from_kubelets: bool,
    /// Whether this is an empty cluster that stands for any cluster.
    pub(crate) is_offline: bool,
    /// Whether the change has objects of Flux or Argo CD. Offline, the cluster is then taken to have
    /// no Helm release but theirs.
    pub(crate) follows_gitops: bool,
    /// The scheduler profile that behaves like the source's scheduler.
    pub profile: Profile,
    /// The namespace for objects that name none.
    pub(crate) namespace: String,
    /// The namespace that the user named with `-n`.
    pub(crate) chosen_namespace: Option<String>,
    /// Spells commands that reach the source.
    pub(crate) commands: Commands,
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            objects: Vec::new(),
            origins: HashMap::new(),
            unseen: BTreeSet::new(),
            seen_in_namespace: BTreeSet::new(),
            gaps: Vec::new(),
            notes: Vec::new(),
            remote: None,
            version: None,
            permissions: None,
            operators: None,
            minor: Minor::DEFAULT.number(),
            is_minor_from_kubelets: false,
            is_offline: false,
            follows_gitops: false,
            profile: Profile::Upstream,
            namespace: "default".to_owned(),
            chosen_namespace: None,
            commands: Commands::default(),
        }
    }
}

impl Contents {
    /// Whether all objects of a resource in the chosen namespace were read.
    pub(crate) fn knows_in_namespace(&self, resource: &Resource) -> bool {
        !self.unseen.contains(&resource.kind) || self.seen_in_namespace.contains(&resource.kind)
    }

    /// What a copy of version `own` has to answer at `/version`, unless that is its own version.
    /// Charts choose their templates by it.
    pub(crate) fn version_to_serve(&self, own: Minor) -> Option<Value> {
        if let Some(version) = &self.version
            && minor_of(version["gitVersion"].text()) == Some(self.minor)
        {
            return Some(version.clone());
        }
        let minor = self.minor.to_string();
        let version =
            value!({"major": "1", "gitVersion": (format!("v1.{minor}.0")), "minor": minor});
        (self.minor != own.number()).then_some(version)
    }

    /// A note for the report, if the version is a guess that nothing else tells of.
    pub(crate) fn note_on_guess(&self, chosen: Option<Minor>) -> Option<String> {
        let minor = Minor::from_number(self.minor).filter(|minor| *minor < Minor::NEWEST)?;
        (self.is_minor_from_kubelets && chosen.is_none()).then(|| {
            format!(
                "The cluster was taken for Kubernetes {minor}, like its newest kubelet. If it is \
                 newer, pass --kubernetes-version."
            )
        })
    }

    /// Decides the version of the copy, and notes if its verdicts may not hold for the source.
    /// `chosen` is `--kubernetes-version`, which says what the source is, or is about to be.
    pub(crate) fn choose_minor(&mut self, chosen: Option<Minor>) -> Minor {
        if let Some(chosen) = chosen
            && (self.is_offline || chosen.number() >= self.minor)
        {
            self.minor = chosen.number();
        }
        let minor = chosen.unwrap_or(Minor::nearest_to(self.minor));
        if minor.number() != self.minor {
            self.gaps.push(format!(
                "The cluster is Kubernetes 1.{}, and was judged by the rules of {minor}.",
                self.minor
            ));
        }
        minor
    }
}

impl ClusterSource {
    /// Reads every object. `namespace` overrules that of the kubeconfig's context, and `progress`
    /// is called with the number of objects read so far.
    pub async fn read(
        &self,
        namespace: Option<&str>,
        progress: &dyn Fn(usize),
    ) -> Result<Contents> {
        let mut contents = Contents::default();
        if let Some(namespace) = namespace {
            contents.namespace = namespace.to_owned();
            contents.chosen_namespace = Some(namespace.to_owned());
        }
        match self {
            Self::Live {
                kubeconfig,
                context,
            } => {
                live::read(
                    kubeconfig.as_deref(),
                    context.as_deref(),
                    &mut contents,
                    progress,
                )
                .await?
            }
            Self::Dump(paths) => dump::read(paths, &mut contents, progress)?,
            Self::Empty => contents.is_offline = true,
        }
        // A cluster before 1.33 has no ServiceCIDR, and so does not tell its ranges.
        let mut kinds = contents.objects.iter().map(Value::kind);
        if !kinds.any(|kind| kind == SERVICE_CIDRS.kind) {
            contents.unseen.insert(SERVICE_CIDRS.kind.clone());
        }
        Ok(contents)
    }
}

/// The minor number of a version such as `v1.29.3-eks-1`.
pub(crate) fn minor_of(version: &str) -> Option<u8> {
    version.split('.').nth(1)?.parse().ok()
}

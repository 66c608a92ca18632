//! Where a copy's objects come from.

mod dump;
mod left_out;
mod live;
mod stand_ins;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use skeg_client::resources::SERVICE_CIDRS;
use skeg_object::{Str, Value};
use skeg_scheduler::Profile;

pub(crate) use self::left_out::describe_left_out;
pub(crate) use self::stand_ins::prepare;
use crate::manifests::Origin;

pub(crate) const OWN_MINOR: u32 = 34;

pub enum Source {
    /// A running cluster, found as kubectl finds it. It is only read.
    Live {
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    },
    Dump(Vec<PathBuf>),
    Empty,
}

/// What was read.
pub struct Contents {
    pub(crate) objects: Vec<Value>,
    /// Of those that come from a file, by their index.
    pub(crate) origins: HashMap<usize, Origin>,
    /// The kinds of which the source may have more.
    pub(crate) unseen: BTreeSet<Str>,
    pub(crate) gaps: Vec<String>,
    /// The 34 of Kubernetes 1.34.
    pub(crate) minor: u32,
    /// Whether it is an empty cluster that stands for any.
    pub(crate) is_offline: bool,
    pub profile: Profile,
    /// The one for objects that name none.
    pub(crate) namespace: String,
    /// That, if the user has named it.
    pub(crate) chosen_namespace: Option<String>,
}

impl Default for Contents {
    fn default() -> Self {
        let (objects, origins, unseen, gaps, is_offline, chosen_namespace) = Default::default();
        Self {
            objects,
            origins,
            unseen,
            gaps,
            minor: OWN_MINOR,
            is_offline,
            chosen_namespace,
            profile: Profile::Upstream,
            namespace: "default".to_owned(),
        }
    }
}

impl Source {
    /// `namespace` overrules that of a context. `progress` hears how many objects have been read.
    pub async fn read(
        &self,
        namespace: Option<&str>,
        progress: &dyn Fn(usize),
    ) -> Result<Contents> {
        let mut contents = Contents {
            chosen_namespace: namespace.map(str::to_owned),
            ..Contents::default()
        };
        namespace.inspect(|&name| name.clone_into(&mut contents.namespace));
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
        // A cluster before 1.33 has none, and so does not tell its ranges.
        if !contents
            .objects
            .iter()
            .any(|object| object.kind() == SERVICE_CIDRS.kind)
        {
            contents.unseen.insert(SERVICE_CIDRS.kind.clone());
        }
        Ok(contents)
    }
}

/// Of a version such as `v1.29.3-eks-1`.
fn minor_of(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

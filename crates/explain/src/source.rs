//! Where a copy's objects come from.

mod dump;
mod live;
mod stand_ins;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use skeg_object::{Str, Value};
use skeg_scheduler::Profile;

pub(crate) use self::stand_ins::prepare;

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
    /// The kinds of which the source may have more.
    pub(crate) unseen: BTreeSet<Str>,
    pub(crate) gaps: Vec<String>,
    /// The 34 of Kubernetes 1.34.
    pub(crate) minor: u32,
    /// Whether it is an empty cluster that stands for any.
    pub(crate) is_offline: bool,
    pub profile: Profile,
    /// The one for objects that name none.
    pub namespace: String,
}

impl Default for Contents {
    fn default() -> Self {
        let (objects, unseen, gaps, is_offline) = Default::default();
        Self {
            objects,
            unseen,
            gaps,
            minor: 34,
            is_offline,
            profile: Profile::Upstream,
            namespace: "default".to_owned(),
        }
    }
}

impl Source {
    /// `progress` hears how many objects have been read.
    pub async fn read(&self, progress: &dyn Fn(usize)) -> Result<Contents> {
        match self {
            Self::Live { kubeconfig, context } => live::read(kubeconfig.as_deref(), context.as_deref(), progress).await,
            Self::Dump(paths) => dump::read(paths, progress),
            Self::Empty => Ok(Contents { is_offline: true, ..Contents::default() }),
        }
    }
}

/// Of a version such as `v1.29.3-eks-1`.
fn minor_of(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

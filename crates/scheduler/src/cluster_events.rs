//! The kinds of change in a cluster that can make a pending pod fit.
//!
//! Each [`Reason`](crate::Reason) says which of them could help, like upstream's
//! `EventsToRegister` and its `QueueingHint`s. The snapshot says which of them a change was, and
//! the scheduling queue requeues the pods for which the two overlap.

use std::ops::{BitOr, BitOrAssign};

/// A set of kinds of change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClusterEvents(u8);

impl ClusterEvents {
    pub(crate) const NONE: Self = Self(0);
    /// A node was added, or has changed in a way that filters see.
    pub(crate) const NODES: Self = Self(1);
    /// A pod has left its node, or requests less of it.
    pub(crate) const RESOURCES_FREED: Self = Self(2);
    /// A pod has come, gone or been relabelled, which bears on affinity and spread.
    pub(crate) const PODS_CHANGED: Self = Self(4);
    /// A PVC, a PersistentVolume or another storage object has changed.
    pub(crate) const STORAGE: Self = Self(8);
    /// A ResourceClaim, a ResourceSlice or a DeviceClass has changed.
    pub(crate) const DEVICES: Self = Self(16);
    /// A PodGroup has been created or changed, or has a pending pod less.
    pub(crate) const POD_GROUPS: Self = Self(32);
    /// A change that is worth another attempt for any pod.
    pub(crate) const ALL: Self = Self(u8::MAX);

    pub(crate) fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These events if `condition` holds, and otherwise none.
    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for ClusterEvents {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for ClusterEvents {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

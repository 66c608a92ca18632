//! A module for each topic, with its filter and its score.

pub(crate) mod affinity;
pub(crate) mod devices;
pub(crate) mod images;
pub(crate) mod node;
pub(crate) mod room;
pub(crate) mod spread;
pub(crate) mod volumes;

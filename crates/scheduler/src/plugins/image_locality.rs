//! The `ImageLocality` plugin, which prefers a node that has a pod's images, as it starts the pod
//! sooner.

use skeg_schema::api::core::v1::PodSpec;

use crate::{Host, Snapshot};

/// Fewer bytes than this are not worth a preference.
const MIN_BYTES: f64 = 23.0 * 1024.0 * 1024.0;
const MAX_BYTES_PER_CONTAINER: f64 = 1000.0 * 1024.0 * 1024.0;

pub(crate) struct ImageLocality {
    /// The pod's images that any node has, each with the share of nodes that do. A rare image
    /// counts less, or its pods would pile up on the few nodes that have it.
    present: Vec<(String, f64)>,
    max_bytes: f64,
}

impl ImageLocality {
    pub(crate) fn new(spec: PodSpec<'_>, snapshot: &Snapshot) -> Self {
        let containers = spec.init_containers().iter().chain(spec.containers());
        let present = containers
            .map(|container| container.image().get())
            .filter_map(|image| {
                let name = if image.rfind(':') > image.rfind('/') {
                    image.to_owned()
                } else {
                    format!("{image}:latest")
                };
                let copies = *snapshot.image_copies.get(name.as_str())?;
                Some((name, copies as f64 / snapshot.node_count() as f64))
            });
        let count = spec.init_containers().len() + spec.containers().len();
        Self {
            present: present.collect(),
            max_bytes: MAX_BYTES_PER_CONTAINER * count.max(1) as f64,
        }
    }

    pub(crate) fn score(&self, host: &Host) -> i64 {
        let size = |name: &str| host.node.images.get(name).map_or(0.0, |&size| size as f64);
        let bytes: f64 = self
            .present
            .iter()
            .map(|(name, share)| size(name) * share)
            .sum();
        (100.0 * (bytes.clamp(MIN_BYTES, self.max_bytes) - MIN_BYTES)
            / (self.max_bytes - MIN_BYTES)) as i64
    }
}

//! Scoring: how well each node that fits suits a pod, compared with the other nodes.

mod cache;

use skeg_release::{Feature, Minor};

use self::cache::LocalScores;
pub(crate) use self::cache::ScoreCache;
use crate::plugins::image_locality::ImageLocality;
use crate::plugins::node_resources;
use crate::{Attempt, Configuration, Host};

/// Upstream's name for each score plugin, with its default weight.
pub const WEIGHTS: [(&str, i64); 9] = [
    ("TaintToleration", 3),
    ("NodeAffinity", 2),
    ("PodTopologySpread", 2),
    ("InterPodAffinity", 2),
    ("NodeResourcesFit", 1),
    ("NodeResourcesBalancedAllocation", 1),
    ("ImageLocality", 1),
    ("VolumeBinding", 1),
    ("DynamicResources", 2),
];

/// One node's score from each plugin in [`WEIGHTS`], from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Score(pub [i64; WEIGHTS.len()]);

impl Score {
    /// The weighted sum, by which nodes are ranked.
    pub fn total(&self, configuration: &Configuration) -> i64 {
        self.0
            .iter()
            .zip(configuration.weights)
            .map(|(score, weight)| score * weight)
            .sum()
    }
}

/// Normalizes values to 0 for `floor` and 100 for the greatest.
fn normalize(mut values: Vec<i64>, floor: i64) -> Vec<i64> {
    let range = values.iter().max().map_or(0, |most| most - floor);
    for value in values.iter_mut() {
        *value = if range == 0 {
            0
        } else {
            100 * (*value - floor) / range
        };
    }
    values
}

impl Attempt<'_> {
    /// The local scores of each of `hosts`, from the cache where it has them.
    fn local_scores(&self, hosts: &[&Host]) -> Vec<LocalScores> {
        let release = self.snapshot.release;
        let strategy = &self.snapshot.configuration.strategy;
        let score = |host: &Host| LocalScores {
            untolerated_soft_taints: self.node_constraints.untolerated_soft_taints(host),
            node_affinity: self.node_constraints.preference(host),
            fit: node_resources::fit_score(self.pod, host, strategy),
            balanced_allocation: node_resources::balanced_allocation_score(self.pod, host, release),
        };
        let mut cache = self.snapshot.score_cache.lock();
        let known = cache.for_pod(self);
        hosts
            .iter()
            .map(|host| *known[host.slot].get_or_insert_with(|| score(host)))
            .collect()
    }

    /// Scores each of `hosts`, which must have passed the filters.
    pub fn scores(&self, hosts: &[&Host]) -> Vec<Score> {
        let local = self.local_scores(hosts);
        let taints = local.iter().map(|scores| scores.untolerated_soft_taints);
        let taints = normalize(taints.collect(), 0);
        let preference = local.iter().map(|scores| scores.node_affinity);
        let preference = normalize(preference.collect(), 0);
        let spread = self.spread.scores(hosts, &self.node_constraints);
        let attraction = self.pod_affinity.attraction(hosts);
        let least = attraction.iter().copied().min().unwrap_or(0);
        let attraction = normalize(attraction, least);
        let images = ImageLocality::new(self.view.spec(), self.snapshot);
        let release = self.snapshot.release;
        let scores_devices = release.is_at_least(Minor::V1_35) && self.devices.is_needed();
        let devices = scores_devices.then(|| {
            let preferences = hosts.iter().map(|host| self.devices.preference(host));
            normalize(preferences.collect(), 0)
        });
        let scores_storage = release.is_enabled(Feature::StorageCapacityScoring);
        let score = |(index, host): (usize, &&Host)| {
            let storage = if scores_storage {
                self.storage.capacity_score(host)
            } else {
                0
            };
            Score([
                100 - taints[index],
                preference[index],
                spread[index],
                attraction[index],
                local[index].fit,
                local[index].balanced_allocation,
                images.score(host),
                storage,
                devices.as_ref().map_or(0, |devices| devices[index]),
            ])
        };
        hosts.iter().enumerate().map(score).collect()
    }
}

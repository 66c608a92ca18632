//! How well the nodes that fit suit a pod, compared with each other.

use crate::rules::images::Images;
use crate::rules::room;
use crate::{Attempt, Host};

/// Each score under upstream's name, with its weight.
pub const WEIGHTS: [(&str, i64); 7] = [
    ("TaintToleration", 3),
    ("NodeAffinity", 2),
    ("PodTopologySpread", 2),
    ("InterPodAffinity", 2),
    ("NodeResourcesFit", 1),
    ("NodeResourcesBalancedAllocation", 1),
    ("ImageLocality", 1),
];

/// From 0 to 100 for each of [`WEIGHTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Score(pub [i64; WEIGHTS.len()]);

impl Score {
    pub fn total(&self) -> i64 {
        self.0
            .iter()
            .zip(WEIGHTS)
            .map(|(score, (_, weight))| score * weight)
            .sum()
    }
}

/// Where each value lies between `floor` and the greatest, as a percentage.
fn scale(mut values: Vec<i64>, floor: i64) -> Vec<i64> {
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
    pub fn scores(&self, hosts: &[&Host]) -> Vec<Score> {
        let taints = scale(
            hosts
                .iter()
                .map(|host| self.wishes.unwelcome_taints(host))
                .collect(),
            0,
        );
        let preference = scale(
            hosts
                .iter()
                .map(|host| self.wishes.preference(host))
                .collect(),
            0,
        );
        let spread = self.spread.scores(hosts, &self.wishes);
        let attraction = self.neighbours.attraction(hosts);
        let least = attraction.iter().copied().min().unwrap_or(0);
        let attraction = scale(attraction, least);
        let images = Images::new(self.view.spec(), self.snapshot);
        let score = |(index, host): (usize, &&Host)| {
            let free = room::free_share(self.pod, host);
            let balance = room::balance(self.pod, host);
            Score([
                100 - taints[index],
                preference[index],
                spread[index],
                attraction[index],
                free,
                balance,
                images.score(host),
            ])
        };
        hosts.iter().enumerate().map(score).collect()
    }
}

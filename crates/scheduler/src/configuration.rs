//! The part of upstream's `KubeSchedulerConfiguration` that Skeg honours: the weights of the score
//! plugins, how `NodeResourcesFit` scores, and how many nodes are looked at. Any other setting that
//! would change where pods go is refused by its name.

use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_schema::yaml::{SettingsError, parse_settings};

use crate::{SCHEDULER_NAME, WEIGHTS};

/// How nodes are ranked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configuration {
    /// The weight of each plugin in [`WEIGHTS`].
    pub(crate) weights: [i64; WEIGHTS.len()],
    pub(crate) strategy: ScoringStrategy,
    /// The search ends once this share of the nodes fits. With 0 that depends on their number.
    pub(crate) percentage_of_nodes_to_score: usize,
}

/// The `scoringStrategy` of `NodeResourcesFit`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScoringStrategy {
    pub r#type: Preference,
    #[serde(default = "cpu_and_memory")]
    pub resources: Vec<WeightedResource>,
}

/// Whether pods are spread over the nodes, or packed onto few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Preference {
    LeastAllocated,
    MostAllocated,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WeightedResource {
    pub name: String,
    #[serde(default)]
    pub weight: u8,
}

/// Why a scheduler configuration is refused.
#[derive(Debug, thiserror::Error)]
pub enum ConfigurationError {
    /// The file is malformed, or has a setting that Skeg does not know.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// It has several profiles, or one of another name.
    #[error("profiles: Skeg has one profile, whose schedulerName is {SCHEDULER_NAME}")]
    OtherProfile,
    /// It names a plugin that is none of Skeg's score plugins.
    #[error("{0:?} is none of the score plugins {names}", names = WEIGHTS.map(|(name, _)| name).join(", "))]
    NoScorePlugin(String),
    /// A percentage or a resource's weight is above 100.
    #[error("{0} must not be above 100")]
    OutOfRange(&'static str),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    #[serde(default)]
    profiles: Vec<Profile>,
    percentage_of_nodes_to_score: Option<u8>,
    // These are about kube-scheduler as a process of its own.
    #[serde(default, rename = "clientConnection")]
    _client_connection: IgnoredAny,
    #[serde(default, rename = "leaderElection")]
    _leader_election: IgnoredAny,
    #[serde(default, rename = "parallelism")]
    _parallelism: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Profile {
    scheduler_name: Option<String>,
    percentage_of_nodes_to_score: Option<u8>,
    plugins: Plugins,
    plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Plugins {
    multi_point: MultiPoint,
    score: ScorePlugins,
}

/// It has no `disabled`, because that would switch a plugin's filter off too.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MultiPoint {
    enabled: Vec<Plugin>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ScorePlugins {
    enabled: Vec<Plugin>,
    disabled: Vec<Plugin>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plugin {
    name: String,
    #[serde(default)]
    weight: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, tag = "name", content = "args")]
enum PluginConfig {
    NodeResourcesFit(FitArguments),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FitArguments {
    #[serde(default, rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(default, rename = "kind")]
    _kind: IgnoredAny,
    scoring_strategy: Option<ScoringStrategy>,
}

fn cpu_and_memory() -> Vec<WeightedResource> {
    let weighted = |name: &str| WeightedResource {
        name: name.to_owned(),
        weight: 1,
    };
    vec![weighted("cpu"), weighted("memory")]
}

impl Default for Configuration {
    fn default() -> Self {
        Self {
            weights: WEIGHTS.map(|(_, weight)| weight),
            strategy: ScoringStrategy {
                r#type: Preference::LeastAllocated,
                resources: cpu_and_memory(),
            },
            percentage_of_nodes_to_score: 0,
        }
    }
}

impl Configuration {
    /// Reads a `KubeSchedulerConfiguration` file.
    pub fn parse(text: &[u8]) -> Result<Self, ConfigurationError> {
        let api_version = "kubescheduler.config.k8s.io/v1";
        let mut file: File = parse_settings(text, api_version, "KubeSchedulerConfiguration")?;
        let profile = file.profiles.pop().unwrap_or_default();
        let name = profile.scheduler_name.as_deref().unwrap_or(SCHEDULER_NAME);
        if !file.profiles.is_empty() || name != SCHEDULER_NAME {
            return Err(ConfigurationError::OtherProfile);
        }
        let mut configuration = Self::default();
        configuration.set_weights(&profile.plugins)?;
        for PluginConfig::NodeResourcesFit(arguments) in profile.plugin_config {
            if let Some(strategy) = arguments.scoring_strategy {
                configuration.set_strategy(strategy)?;
            }
        }
        let percentage = profile
            .percentage_of_nodes_to_score
            .or(file.percentage_of_nodes_to_score)
            .unwrap_or(0);
        if percentage > 100 {
            return Err(ConfigurationError::OutOfRange("percentageOfNodesToScore"));
        }
        configuration.percentage_of_nodes_to_score = percentage.into();
        Ok(configuration)
    }

    /// What `score` says overrules `multiPoint`. As upstream, a weight of 0 counts as 1.
    fn set_weights(&mut self, plugins: &Plugins) -> Result<(), ConfigurationError> {
        for plugin in &plugins.multi_point.enabled {
            *self.weight_of(&plugin.name)? = plugin.weight.max(1).into();
        }
        for plugin in &plugins.score.disabled {
            if plugin.name == "*" {
                self.weights.fill(0);
            } else {
                *self.weight_of(&plugin.name)? = 0;
            }
        }
        for plugin in &plugins.score.enabled {
            *self.weight_of(&plugin.name)? = plugin.weight.max(1).into();
        }
        Ok(())
    }

    fn weight_of(&mut self, plugin: &str) -> Result<&mut i64, ConfigurationError> {
        match WEIGHTS.iter().position(|(name, _)| *name == plugin) {
            Some(index) => Ok(&mut self.weights[index]),
            None => Err(ConfigurationError::NoScorePlugin(plugin.to_owned())),
        }
    }

    fn set_strategy(&mut self, mut strategy: ScoringStrategy) -> Result<(), ConfigurationError> {
        if strategy.resources.is_empty() {
            strategy.resources = cpu_and_memory();
        }
        for resource in &mut strategy.resources {
            if resource.weight > 100 {
                return Err(ConfigurationError::OutOfRange("a resource's weight"));
            }
            resource.weight = resource.weight.max(1);
        }
        self.strategy = strategy;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(fields: &str) -> Result<Configuration, ConfigurationError> {
        let head = "apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration";
        Configuration::parse(format!("{{{head}, {fields}}}").as_bytes())
    }

    #[test]
    fn a_later_extension_point_overrules_an_earlier_one() {
        let plugins = "multiPoint: {enabled: [{name: ImageLocality, weight: 7}, {name: NodeAffinity}]}, \
            score: {disabled: [{name: TaintToleration}], enabled: [{name: ImageLocality, weight: 9}]}";
        let configuration = parse(&format!("profiles: [{{plugins: {{{plugins}}}}}]")).unwrap();
        assert_eq!(configuration.weights[..7], [0, 1, 2, 2, 1, 1, 9]);
        assert_eq!(
            parse("leaderElection: {leaderElect: false}").unwrap(),
            Configuration::default()
        );
    }

    #[test]
    fn what_skeg_would_not_honour_is_refused_by_name() {
        for (fields, named) in [
            ("extenders: []", "extenders"),
            ("profiles: [{schedulerName: other}]", "one profile"),
            ("profiles: [{}, {}]", "one profile"),
            ("profiles: [{plugins: {filter: {}}}]", "filter"),
            (
                "profiles: [{plugins: {multiPoint: {disabled: []}}}]",
                "disabled",
            ),
            (
                "profiles: [{plugins: {score: {enabled: [{name: Mine}]}}}]",
                "\"Mine\"",
            ),
            (
                "profiles: [{pluginConfig: [{name: PodTopologySpread, args: {}}]}]",
                "PodTopologySpread",
            ),
            ("percentageOfNodesToScore: 101", "percentageOfNodesToScore"),
        ] {
            let refusal = parse(fields).unwrap_err().to_string();
            assert!(refusal.contains(named), "{fields}: {refusal}");
        }
    }
}

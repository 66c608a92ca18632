//! `--runtime-config`, which switches group versions and resources on and off.

/// The settings of `--runtime-config`, such as `resource.k8s.io/v1beta2=true`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeConfig(Vec<(String, bool)>);

impl RuntimeConfig {
    /// Takes the settings in the order in which they were given.
    pub fn new(settings: impl IntoIterator<Item = (String, bool)>) -> Self {
        // The core group has no name, and may be written `api/v1`, `/v1` or `v1`.
        let without_core_group = |(key, wanted): (String, bool)| match key.split_once('/') {
            Some(("api" | "", rest)) if rest.starts_with("v1") => (rest.to_owned(), wanted),
            _ => (key, wanted),
        };
        Self(settings.into_iter().map(without_core_group).collect())
    }

    /// The group versions and resources that are switched on by name, and not as part of a whole
    /// stage such as `api/beta`.
    pub fn enabled_by_name(&self) -> impl Iterator<Item = &str> {
        const STAGES: [&str; 5] = ["api/all", "api/ga", "api/beta", "api/alpha", "api/legacy"];
        let enabled = self.0.iter().filter(|(_, wanted)| *wanted);
        enabled
            .map(|(key, _)| key.as_str())
            .filter(|key| !STAGES.contains(key))
    }

    /// Whether the settings switch a resource on or off, if they say anything about it. The most
    /// specific one counts, and of equal ones the last.
    pub fn setting_for(&self, api_version: &str, plural: &str) -> Option<bool> {
        if self.0.is_empty() {
            return None;
        }
        let version = api_version.rsplit('/').next().unwrap_or(api_version);
        let stage = if version.contains("alpha") {
            "api/alpha"
        } else if version.contains("beta") {
            "api/beta"
        } else {
            "api/ga"
        };
        let resource = format!("{api_version}/{plural}");
        for key in [resource.as_str(), api_version, stage, "api/all"] {
            if let Some((_, wanted)) = self.0.iter().rfind(|(given, _)| given == key) {
                return Some(*wanted);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_setting_counts() {
        let settings = [
            ("a.io/v1beta1/cats", true),
            ("a.io/v1beta1", false),
            ("api/v1/pods", false),
            ("api/alpha", false),
            ("api/all", true),
        ];
        let config = RuntimeConfig::new(settings.map(|(key, wanted)| (key.to_owned(), wanted)));
        for (api_version, plural, expected) in [
            ("a.io/v1beta1", "cats", true),
            ("a.io/v1beta1", "dogs", false),
            ("a.io/v1beta2", "dogs", true),
            ("a.io/v1alpha1", "cats", false),
            ("v1", "pods", false),
            ("v1", "nodes", true),
        ] {
            let setting = config.setting_for(api_version, plural);
            assert_eq!(setting, Some(expected), "{api_version}/{plural}");
        }
        assert_eq!(RuntimeConfig::default().setting_for("v1", "pods"), None);
    }
}

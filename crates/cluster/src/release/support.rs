//! Tells the user of the feature gates that Skeg accepts without having the behaviour behind them.
//!
//! Skeg has all that its oldest version does by default. A gate that differs from that counts as
//! unbuilt, unless `support.txt` lists it. The start warns of those, and a test makes sure that no
//! version has one by default.

use itertools::Itertools;
use skeg_release::{Feature, Minor, Release};

const SUPPORT: &str = include_str!("support.txt");

/// The names in `support.txt`.
fn supported() -> impl Iterator<Item = &'static str> {
    SUPPORT
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The gates whose setting in `release` Skeg does not follow.
fn unbuilt(release: Release) -> Vec<Feature> {
    let baseline = Release::of(Minor::OLDEST);
    Feature::all()
        .filter(|&feature| release.is_enabled(feature) != baseline.is_enabled(feature))
        .filter(|feature| !supported().contains(&feature.name()))
        .collect()
}

/// Logs one warning that names them, if there are any.
pub(crate) fn warn_of_unbuilt_features(release: Release) {
    let setting = |feature: Feature| format!("{}={}", feature.name(), release.is_enabled(feature));
    let settings = unbuilt(release).into_iter().map(setting).join(", ");
    if !settings.is_empty() {
        tracing::warn!(
            "Skeg does not have all the behaviour behind these feature gates of Kubernetes {}: \
             {settings}",
            release.emulated()
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_names_only_gates_and_each_once() {
        for name in supported() {
            assert!(Feature::named(name).is_some(), "{name} is no feature gate");
        }
        assert_eq!(supported().duplicates().next(), None);
    }

    #[test]
    fn every_gate_that_is_on_by_default_is_built() {
        for minor in Minor::ALL {
            assert_eq!(unbuilt(Release::of(minor)), [], "{minor}");
        }
    }

    #[test]
    fn every_beta_gate_is_followed_either_way() {
        for minor in Minor::ALL {
            for is_on in [true, false] {
                let choices = skeg_release::Choices {
                    feature_gates: vec![("AllBeta".to_owned(), is_on)],
                    ..Default::default()
                };
                let release = Release::new(minor, &choices).unwrap();
                assert_eq!(unbuilt(release), [], "{minor} with AllBeta={is_on}");
            }
        }
    }

    #[test]
    fn a_gate_whose_behaviour_is_missing_is_reported() {
        let choices = skeg_release::Choices {
            feature_gates: vec![("CBORServingAndStorage".to_owned(), true)],
            ..Default::default()
        };
        let release = Release::new(Minor::OLDEST, &choices).unwrap();
        assert_eq!(unbuilt(release), [Feature::CBORServingAndStorage]);
        assert_eq!(unbuilt(Release::of(Minor::OLDEST)), []);
    }
}

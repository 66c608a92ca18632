//! The metrics that tell when each issuer's keys (its JWKS) were last fetched, and which they were.

use prometheus::GaugeVec;
use skeg_object::Time;
use skeg_pki::pem::fingerprint;
use skeg_registry::Families;

/// The last fetches of one issuer's keys.
#[derive(Clone, Default)]
pub(super) struct FetchHistory {
    /// When the last good one was, and the [`hash`] of the keys.
    pub success: Option<(Time, String)>,
    pub failure: Option<Time>,
}

pub(super) struct FetchMetrics {
    times: GaugeVec,
    key_sets: GaugeVec,
}

impl FetchMetrics {
    pub(super) fn new(families: &Families) -> Self {
        let gauge = |rest| {
            families.gauge(&format!(
                "apiserver_authentication_jwt_authenticator_jwks_fetch_last_{rest}"
            ))
        };
        Self {
            times: gauge("timestamp_seconds{jwt_issuer_hash,result} When keys were last fetched"),
            key_sets: gauge("key_set_info{hash,jwt_issuer_hash} The keys that were last fetched"),
        }
    }

    pub(super) fn report(&self, issuer_url: &str, history: &FetchHistory) {
        let issuer = fingerprint(issuer_url.as_bytes());
        let set_time = |result: &str, time: Time| {
            let gauge = self.times.with_label_values(&[issuer.as_str(), result]);
            gauge.set(time.unix() as f64);
        };
        if let Some((time, keys)) = &history.success {
            set_time("success", *time);
            self.key_sets.with_label_values(&[keys, &issuer]).set(1.0);
        }
        if let Some(time) = history.failure {
            set_time("failure", time);
        }
    }
}

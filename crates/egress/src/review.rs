//! Putting a review to a webhook that a kubeconfig names.

mod cache;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use skeg_object::{Value, json, value};
use skeg_schema::Schema;

pub use self::cache::{Digest, Memo};
use crate::{EgressError, Endpoint, KubeconfigError, Limits};

pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_SIZE: usize = 1 << 20;
/// The milliseconds before each further try, when a webhook says that it is in trouble or hangs up.
const PAUSES: [u64; 4] = [500, 750, 1125, 1688];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReviewVersion {
    V1,
    V1beta1,
}

impl std::str::FromStr for ReviewVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::V1, Self::V1beta1]
            .into_iter()
            .find(|version| version.name() == text)
            .ok_or("give v1 or v1beta1")
    }
}

impl ReviewVersion {
    fn name(self) -> &'static str {
        if self == Self::V1 { "v1" } else { "v1beta1" }
    }
}

/// What flags say about a webhook.
#[derive(Clone, Debug)]
pub struct WebhookSettings {
    pub kubeconfig: PathBuf,
    pub version: ReviewVersion,
    /// How long a yes is remembered, and how long any other answer.
    pub yes_life: Duration,
    pub no_life: Duration,
}

pub struct Reviewer {
    endpoint: Endpoint,
    limits: Limits,
    pub version: ReviewVersion,
}

impl Reviewer {
    pub fn new(
        kubeconfig: &Path,
        version: ReviewVersion,
        time: Duration,
    ) -> Result<Self, KubeconfigError> {
        Ok(Self {
            endpoint: Endpoint::load(kubeconfig)?,
            limits: Limits {
                time,
                answer_size: MAX_ANSWER_SIZE,
            },
            version,
        })
    }

    /// The JSON of a review that has no answer yet.
    pub fn question(&self, group: &str, kind: &str, spec: Value, status: Value) -> Vec<u8> {
        let api_version = format!("{group}/{}", self.version.name());
        json::to_vec(
            &value!({"apiVersion": api_version, "kind": kind, "metadata": {}, "spec": spec, "status": status}),
        )
    }

    /// The answer, of which only `status` is kept. That is the same in both versions.
    pub async fn ask(&self, question: Vec<u8>, schema: &Schema) -> Result<Value, String> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_millis);
        let answer = loop {
            match (
                self.endpoint
                    .post(question.clone().into(), self.limits)
                    .await,
                pauses.next(),
            ) {
                (Err(error), Some(pause)) if may_pass(&error) => tokio::time::sleep(pause).await,
                (outcome, _) => break outcome.map_err(|error| error.to_string())?,
            }
        };
        let mut answer =
            json::parse(&answer).map_err(|why| format!("the answer is not JSON: {why}"))?;
        answer
            .as_map_mut()
            .ok_or("the answer is not an object")?
            .retain(|key, _| key == "status");
        schema
            .conform(&mut answer)
            .map_err(|why| format!("the answer is not a review: {why}"))?;
        Ok(answer)
    }
}

fn may_pass(error: &EgressError) -> bool {
    match error {
        EgressError::Refused { status, .. } => matches!(status.as_u16(), 429 | 500 | 504),
        other => matches!(other, EgressError::Broken(_)),
    }
}

//! Reading one object, or a page of them.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use skeg_object::{Cause, Status, json, value};
use skeg_store::{Snapshot, SnapshotError};

use crate::options::parse_revision;
use crate::selection::Selection;
use crate::{Call, Encoded, ListOptions, Object, Pace, Reply, Result};

/// How long a read waits for a resourceVersion that the store has not reached.
const FRESHNESS_PATIENCE: Duration = Duration::from_secs(3);

/// Objects as they all were at one revision, in key order.
pub struct Page {
    pub items: Vec<Object>,
    pub revision: u64,
    /// Set if there may be more.
    pub continue_token: Option<String>,
    /// How many more there are, when that is known without looking at each.
    pub remaining: Option<usize>,
}

impl Call<'_> {
    /// The object, not older than `resource_version` if that is set.
    pub async fn get(&self, resource_version: &str) -> Result<Reply> {
        if (self.foreign_endpoint().is_some() && !self.is_scale()) || self.subresource() == "log" {
            return Err(self.not_built());
        }
        let since = Instant::now();
        self.reach(parse_revision(resource_version)?).await?;
        let record = self.record(self.name())?;
        self.used_store("get", true, since);
        self.reply(
            200,
            Object::from(&*record.ok_or_else(|| self.not_found(self.name()))?),
        )
        .await
    }

    pub async fn list(&self, options: &ListOptions) -> Result<Page> {
        options.validate_list()?;
        let selection = Selection::new(self, options)?;
        let since = Instant::now();
        let mut pace = Pace::default();
        let (snapshot, start) = self.position(options, &selection.prefix).await?;
        selection.check(self.resource().collection())?;
        // Upstream answers version 0 from its cache in one piece, and clients count on that.
        let whole = options.limit == 0 || (options.resource_version == "0" && start.is_none());
        let limit = if whole { usize::MAX } else { options.limit };

        let mut page = Page {
            items: Vec::new(),
            revision: snapshot.revision(),
            continue_token: None,
            remaining: None,
        };
        let most = if selection.key.is_some() {
            1
        } else {
            usize::MAX
        };
        let mut records = snapshot
            .range(
                &selection.prefix,
                start.as_deref().max(selection.key.as_deref()),
            )
            .take(most)
            .peekable();
        while let Some(record) = records.next() {
            pace.step().await;
            if selection.matches(record).await? {
                page.items.push(Object::from(&**record));
            }
            if page.items.len() == limit {
                if let Some(next) = records.peek() {
                    let after = format!("{}\0", &record.key[selection.prefix.len()..]);
                    page.continue_token = Some(
                        Position {
                            revision: Some(page.revision),
                            start: after,
                        }
                        .encode(),
                    );
                    page.remaining = selection
                        .is_everything()
                        .then(|| snapshot.count(&selection.prefix, Some(&next.key)));
                }
                break;
            }
        }
        self.used_store("list", true, since);
        self.resource().serve_all(&mut page.items).await?;
        Ok(page)
    }

    /// The state to list, and the key to start at.
    async fn position(
        &self,
        options: &ListOptions,
        prefix: &str,
    ) -> Result<(Snapshot<Encoded>, Option<String>)> {
        let revision = parse_revision(&options.resource_version)?;
        if options.continue_token.is_empty() {
            let matching = options.resource_version_match.as_str();
            let exact =
                revision > 0 && (matching == "Exact" || (matching.is_empty() && options.limit > 0));
            self.reach(revision).await?;
            return Ok((self.snapshot(exact.then_some(revision))?, None));
        }
        if revision > 0 {
            return Err(Status::bad_request(
                "specifying resource version is not allowed when using continue",
            ));
        }
        let Position { revision, start } = Position::decode(&options.continue_token).ok_or_else(|| {
            Status::bad_request(
                "invalid continue token: continue key is not valid: it was not made by a list on this server",
            )
        })?;
        let key = [prefix, &start].concat();
        match self.snapshot(revision) {
            Err(gone) if gone.code == 410 => Err(Status::expired(
                "The provided continue parameter is too old to display a consistent list result. Start a new list, \
                 or go on with the token in this answer, which may miss or repeat changes made in between.",
            )
            .resumable_with(Position { revision: None, start }.encode())),
            snapshot => Ok((snapshot?, Some(key))),
        }
    }

    fn snapshot(&self, revision: Option<u64>) -> Result<Snapshot<Encoded>> {
        let collection = self.resource().collection();
        let Some(revision) = revision else {
            return Ok(collection.snapshot());
        };
        collection
            .snapshot_at(revision)
            .map_err(|error| match error {
                SnapshotError::Gone(gone) => Status::expired(gone),
                SnapshotError::TooNew { .. } => self.too_new(revision),
            })
    }

    /// Waits a little for the store to reach `revision`.
    pub(crate) async fn reach(&self, revision: u64) -> Result<()> {
        let store = self.registry().store();
        if revision <= store.revision() {
            return Ok(());
        }
        tokio::time::timeout(FRESHNESS_PATIENCE, store.wait_for(revision))
            .await
            .map_err(|_| self.too_new(revision))
    }

    fn too_new(&self, revision: u64) -> Status {
        let current = self.registry().store().revision();
        Status::timeout(format_args!(
            "Too large resource version: {revision}, current: {current}"
        ))
        .caused_by([Cause::new(
            "ResourceVersionTooLarge",
            "Too large resource version",
            "",
        )])
        .retry_after(1)
    }
}

/// What a continue token holds. It has upstream's format, so that a list can go on at either kind
/// of server.
struct Position {
    /// `None` for the latest.
    revision: Option<u64>,
    /// Relative to the prefix of the list.
    start: String,
}

impl Position {
    const FORMAT: &str = "meta.k8s.io/v1";

    fn encode(&self) -> String {
        let revision = self
            .revision
            .and_then(|revision| i64::try_from(revision).ok())
            .unwrap_or(-1);
        URL_SAFE_NO_PAD.encode(json::to_vec(
            &value!({"v": (Self::FORMAT), "rv": revision, "start": (&self.start)}),
        ))
    }

    fn decode(token: &str) -> Option<Self> {
        let token = json::parse(&URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let revision = token["rv"].as_int()?;
        let start = token["start"].as_str()?;
        let valid = token["v"] == Self::FORMAT && revision != 0 && !start.is_empty();
        valid.then(|| Self {
            revision: revision.try_into().ok(),
            start: start.to_owned(),
        })
    }
}

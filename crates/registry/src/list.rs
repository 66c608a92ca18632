//! The verbs `get` and `list`, with pagination and the meanings of `resourceVersion`.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use skeg_object::{Cause, Status, json, value};
use skeg_store::{Snapshot, SnapshotError};

use crate::options::parse_revision;
use crate::selection::Selection;
use crate::{Call, Encoded, ListOptions, Object, Pace, Reply, Result};

/// How long a read waits for a resourceVersion that the store has not reached.
const RESOURCE_VERSION_TIMEOUT: Duration = Duration::from_secs(3);

/// One page of a list: objects as they all were at one revision, in key order.
pub struct Page {
    /// The objects, in the version of the call.
    pub items: Vec<Object>,
    /// The list's resourceVersion.
    pub revision: u64,
    /// Set if there may be more objects.
    pub continue_token: Option<String>,
    /// `remainingItemCount`. It is known only for a list without selectors.
    pub remaining: Option<usize>,
}

impl Call<'_> {
    /// Reads the object. With a `resource_version`, the answer is not older than that.
    pub async fn get(&self, resource_version: &str) -> Result<Reply> {
        if (self.subresource_with_own_kind().is_some() && !self.is_scale())
            || self.subresource() == "log"
        {
            return Err(self.not_implemented());
        }
        if self.is_for_component_statuses() {
            return self.get_component_status();
        }
        let since = Instant::now();
        self.wait_for_revision(parse_revision(resource_version)?)
            .await?;
        let record = self.record(self.name())?;
        self.used_store("get", true, since);
        let record = record.ok_or_else(|| self.not_found(self.name()))?;
        self.reply(200, Object::from(&*record)).await
    }

    /// Reads one page of the objects that the options select.
    pub async fn list(&self, options: &ListOptions) -> Result<Page> {
        options.validate_list()?;
        let selection = Selection::new(self, options)?;
        if self.is_for_component_statuses() {
            return Ok(self.list_component_statuses(&selection));
        }
        let since = Instant::now();
        let mut pace = Pace::default();
        let (snapshot, start) = self.snapshot_and_start(options, &selection.prefix).await?;
        selection.check(self.resource().collection())?;
        // Upstream answers resourceVersion 0 from its watch cache, which ignores the limit. Clients
        // count on that.
        let is_unpaged = options.limit == 0 || (options.resource_version == "0" && start.is_none());
        let limit = if is_unpaged {
            usize::MAX
        } else {
            options.limit
        };

        let mut page = Page {
            items: Vec::new(),
            revision: snapshot.revision(),
            continue_token: None,
            remaining: None,
        };
        let max_records = if selection.key.is_some() {
            1
        } else {
            usize::MAX
        };
        let first_key = start.as_deref().max(selection.key.as_deref());
        let mut records = snapshot
            .range(&selection.prefix, first_key)
            .take(max_records)
            .peekable();
        while let Some(record) = records.next() {
            pace.step().await;
            if selection.matches(record).await? {
                page.items.push(Object::from(&**record));
            }
            if page.items.len() == limit {
                if let Some(next) = records.peek() {
                    // The NUL makes the smallest key that comes after this one.
                    let start = format!("{}\0", &record.key[selection.prefix.len()..]);
                    let token = ContinueToken {
                        revision: Some(page.revision),
                        start,
                    };
                    page.continue_token = Some(token.encode());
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

    /// Chooses the snapshot to list, and the key that a continued list starts at.
    async fn snapshot_and_start(
        &self,
        options: &ListOptions,
        prefix: &str,
    ) -> Result<(Snapshot<Encoded>, Option<String>)> {
        let revision = parse_revision(&options.resource_version)?;
        if options.continue_token.is_empty() {
            let matching = options.resource_version_match.as_str();
            let exact =
                revision > 0 && (matching == "Exact" || (matching.is_empty() && options.limit > 0));
            self.wait_for_revision(revision).await?;
            return Ok((self.snapshot(exact.then_some(revision))?, None));
        }
        if revision > 0 {
            return Err(Status::bad_request(
                "specifying resource version is not allowed when using continue",
            ));
        }
        let Some(ContinueToken { revision, start }) =
            ContinueToken::decode(&options.continue_token)
        else {
            return Err(Status::bad_request(
                "invalid continue token: continue key is not valid: it was not made by a list on \
                 this server",
            ));
        };
        let key = [prefix, &start].concat();
        match self.snapshot(revision) {
            Err(gone) if gone.code == 410 => {
                let expired = Status::expired(
                    "The provided continue parameter is too old to display a consistent list \
                     result. Start a new list, or go on with the token in this answer, which may \
                     miss or repeat changes made in between.",
                );
                let token = ContinueToken {
                    revision: None,
                    start,
                };
                Err(expired.resumable_with(token.encode()))
            }
            snapshot => Ok((snapshot?, Some(key))),
        }
    }

    /// The collection at `revision`, or now. A revision that history no longer has is a 410.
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

    /// Waits up to three seconds for the store to reach `revision`.
    pub(crate) async fn wait_for_revision(&self, revision: u64) -> Result<()> {
        let store = self.registry().store();
        if revision <= store.revision() {
            return Ok(());
        }
        tokio::time::timeout(RESOURCE_VERSION_TIMEOUT, store.wait_for(revision))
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

/// A continue token. It has upstream's format, so a list can go on at either kind of server.
struct ContinueToken {
    /// The revision of the list's first page. `None` stands for the latest.
    revision: Option<u64>,
    /// The key to start at, without the prefix of the list.
    start: String,
}

impl ContinueToken {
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

//! The verb `watch`: turns the store's changes into events for one client, with initial events,
//! bookmarks and a timeout.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use skeg_object::{Status, Value, value};
use skeg_store::{Change, Records, Watcher};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};

use crate::options::parse_revision;
use crate::selection::Selection;
use crate::{Call, Encoded, ListOptions, Object, Pace, Resource, Result};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SECONDS: u64 = 365 * 24 * 3600;
const INITIAL_BATCH: usize = 64;

/// One event of a watch.
pub enum Event {
    /// The object was created, or has come to match the selectors.
    Added(Object),
    /// The object was changed, and still matches.
    Modified(Object),
    /// The object was deleted, or no longer matches. It is shown as it was before.
    Deleted(Object),
    /// An empty object with the resourceVersion up to which everything has been sent.
    Bookmark(Object),
}

impl Event {
    /// The event's `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Added(_) => "ADDED",
            Self::Modified(_) => "MODIFIED",
            Self::Deleted(_) => "DELETED",
            Self::Bookmark(_) => "BOOKMARK",
        }
    }

    /// The event's `object`.
    pub fn object(&self) -> &Object {
        let (Self::Added(object)
        | Self::Modified(object)
        | Self::Deleted(object)
        | Self::Bookmark(object)) = self;
        object
    }
}

/// An open watch. The server calls [`Self::next`] until it ends.
pub struct Watch {
    resource: Arc<Resource>,
    selection: Selection,
    /// The objects that existed at the start and are still to be sent, and their revision.
    initial: Option<(Records<Encoded>, u64)>,
    /// Dropped once the initial objects have all been taken.
    starting: Option<oneshot::Sender<()>>,
    pace: Pace,
    /// The store's changes, or the error if the watch could not start. Clients expect that error as
    /// an event, and not as the response's status.
    changes: Result<Watcher<Encoded>>,
    bookmarks: bool,
    deadline: Instant,
    /// Set to the next bookmark or to the deadline.
    timer: Pin<Box<Sleep>>,
    ended: bool,
}

impl Call<'_> {
    /// Opens a watch on the objects that the options select.
    pub async fn watch(&self, options: &ListOptions) -> Result<Watch> {
        options.validate_watch(self.release())?;
        let selection = Selection::new(self, options)?;
        let revision = parse_revision(&options.resource_version)?;
        let collection = self.resource().collection();

        let mut initial = None;
        let start = if options.send_initial_events.unwrap_or(revision == 0) {
            self.wait_for_revision(revision).await.map(|()| {
                let snapshot = collection.snapshot();
                let revision = snapshot.revision();
                initial = Some((snapshot.into_range(&selection.prefix, None), revision));
                revision
            })
        } else if revision == 0 {
            Ok(self.registry().store().revision())
        } else {
            Ok(revision)
        };
        let changes = start.and_then(|after| {
            collection
                .watch(after, selection.scope())
                .map_err(Status::expired)
        });

        if initial.is_some() {
            selection.check(collection)?;
        }

        let default_seconds = self.registry().config.watch_seconds;
        let seconds = match options.timeout_seconds {
            Some(seconds) if seconds > 0 => seconds,
            _ if default_seconds > 0 => fastrand::u64(default_seconds..2 * default_seconds),
            _ => MAX_SECONDS,
        };
        let deadline = Instant::now() + Duration::from_secs(seconds.min(MAX_SECONDS));
        let timer = Box::pin(tokio::time::sleep_until(
            deadline.min(Instant::now() + BOOKMARK_INTERVAL),
        ));
        let resource = self.resource().clone();
        let bookmarks = options.allow_watch_bookmarks;
        Ok(Watch {
            resource,
            selection,
            initial,
            starting: None,
            pace: Pace::default(),
            changes,
            bookmarks,
            deadline,
            timer,
            ended: false,
        })
    }
}

impl Watch {
    /// Whether it stands in for a list: it starts with all objects, and a bookmark ends those.
    pub fn is_watch_list(&self) -> bool {
        self.initial.is_some() && self.bookmarks
    }

    /// Whether its next events are initial ones. The objects that are left may turn out to be none.
    pub fn is_starting(&self) -> bool {
        self.initial.is_some()
    }

    /// Returns a channel that closes once the initial events have been taken, or `None` if the
    /// watch sends none.
    pub fn started(&mut self) -> Option<oneshot::Receiver<()>> {
        let (starting, started) = self.initial.is_some().then(oneshot::channel)?;
        self.starting = Some(starting);
        Some(started)
    }

    /// Waits for the next events, and returns at least one. Returns `None` when the watch has
    /// ended, which it also has after an error.
    pub async fn next(&mut self) -> Option<Result<Vec<Event>>> {
        while !self.ended {
            match self.step().await {
                Ok(events) if events.is_empty() => {}
                outcome => {
                    self.ended |= outcome.is_err();
                    return Some(outcome);
                }
            }
        }
        None
    }

    async fn step(&mut self) -> Result<Vec<Event>> {
        if let Some((records, revision)) = self.initial.take() {
            return self.initial_events(records, revision).await;
        }
        let watcher = self.changes.as_mut().map_err(|error| error.clone())?;
        let retired = async {
            match self.resource.custom() {
                Some(kind) => kind.retired().await,
                None => std::future::pending().await,
            }
        };
        let changes = tokio::select! {
            biased;
            () = &mut self.timer => None,
            changes = watcher.next_batch() => Some(changes.map_err(Status::expired)?),
            () = retired => {
                self.ended = true;
                None
            }
        };
        let Some(changes) = changes else {
            let progress = watcher.progress();
            self.ended |= Instant::now() >= self.deadline;
            self.timer
                .as_mut()
                .reset(self.deadline.min(Instant::now() + BOOKMARK_INTERVAL));
            return self.bookmark(progress, Value::Null);
        };
        let mut events = Vec::with_capacity(changes.len());
        for change in changes {
            events.extend(self.event(&change).await?);
        }
        Ok(events)
    }

    /// The next batch of initial events or, after the last, the bookmark that marks their end.
    async fn initial_events(
        &mut self,
        mut records: Records<Encoded>,
        revision: u64,
    ) -> Result<Vec<Event>> {
        let mut objects = Vec::new();
        while objects.len() < INITIAL_BATCH
            && let Some(record) = records.next()
        {
            self.pace.step().await;
            if self.selection.matches(&record).await? {
                objects.push(Object::from(&*record));
            }
        }
        if objects.is_empty() {
            self.starting = None;
            return self.bookmark(revision, value!({"k8s.io/initial-events-end": "true"}));
        }
        self.initial = Some((records, revision));
        self.resource.serve_all(&mut objects).await?;
        Ok(objects.into_iter().map(Event::Added).collect())
    }

    /// The event for one change, if it concerns this watch. An object that stops matching the
    /// selectors is `DELETED` for this client, and one that starts to is `ADDED`.
    async fn event(&self, change: &Change<Encoded>) -> Result<Option<Event>> {
        let mut selected = [None, None];
        for (selected, record) in selected.iter_mut().zip([&change.previous, &change.current]) {
            if let Some(record) = record
                && self.selection.matches(record).await?
            {
                *selected = Some(&record.object);
            }
        }
        let (event, encoded): (fn(Object) -> Event, _) = match selected {
            [None, None] => return Ok(None),
            [None, Some(current)] => (Event::Added, current),
            [Some(_), Some(current)] => (Event::Modified, current),
            [Some(previous), None] => (Event::Deleted, previous),
        };
        let stored = Object {
            encoded: encoded.clone(),
            revision: change.revision,
        };
        Ok(Some(event(self.resource.serve(stored).await?)))
    }

    fn bookmark(&self, revision: u64, annotations: Value) -> Result<Vec<Event>> {
        if !self.bookmarks {
            return Ok(Vec::new());
        }
        let mut empty = value!({
            "apiVersion": (&self.resource.api_version),
            "kind": (&self.resource.kind),
            "metadata": {"resourceVersion": (revision.to_string()), "annotations": annotations},
        });
        let schema = self.resource.rules()?.schema;
        schema.conform(&mut empty).map_err(Status::internal)?;
        Ok(vec![Event::Bookmark(Object::transient(schema, &empty))])
    }
}

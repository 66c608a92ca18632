//! Following the changes to a selection of objects.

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

pub enum Event {
    Added(Object),
    Modified(Object),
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

    pub fn object(&self) -> &Object {
        let (Self::Added(object)
        | Self::Modified(object)
        | Self::Deleted(object)
        | Self::Bookmark(object)) = self;
        object
    }
}

/// A stream of events.
pub struct Watch {
    resource: Arc<Resource>,
    selection: Selection,
    /// The objects that existed at the start and are still to be sent, and their revision.
    initial: Option<(Records<Encoded>, u64)>,
    /// Dropped once they have been.
    starting: Option<oneshot::Sender<()>>,
    pace: Pace,
    /// The error, if the watch could not start. Clients expect it as an event.
    changes: Result<Watcher<Encoded>>,
    bookmarks: bool,
    deadline: Instant,
    /// Set to the next bookmark or to the deadline.
    timer: Pin<Box<Sleep>>,
    ended: bool,
}

impl Call<'_> {
    pub async fn watch(&self, options: &ListOptions) -> Result<Watch> {
        options.validate_watch()?;
        let selection = Selection::new(self, options)?;
        let revision = parse_revision(&options.resource_version)?;
        let collection = self.resource().collection();

        let mut initial = None;
        let start = match options.send_initial_events.unwrap_or(revision == 0) {
            true => self.reach(revision).await.map(|()| {
                let snapshot = collection.snapshot();
                let revision = snapshot.revision();
                initial = Some((snapshot.into_range(&selection.prefix, None), revision));
                revision
            }),
            false if revision == 0 => Ok(self.registry().store().revision()),
            false => Ok(revision),
        };
        let changes = start.and_then(|after| {
            collection
                .watch(after, selection.scope())
                .map_err(Status::expired)
        });

        if initial.is_some() {
            selection.check(collection)?;
        }

        let seconds = options.timeout_seconds.filter(|&seconds| seconds > 0);
        let usual = Some(self.registry().config.watch_seconds).filter(|&seconds| seconds > 0);
        let seconds = seconds
            .or_else(|| usual.map(|usual| fastrand::u64(usual..2 * usual)))
            .unwrap_or(MAX_SECONDS);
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
    /// Completes when the objects that existed at the start have been taken, if the watch sends
    /// them.
    pub fn started(&mut self) -> Option<oneshot::Receiver<()>> {
        let (starting, started) = self.initial.is_some().then(oneshot::channel)?;
        self.starting = Some(starting);
        Some(started)
    }

    /// The next events, at least one. `None` when the watch has ended, which it also has after an
    /// error.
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
            return self.existing(records, revision).await;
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

    async fn existing(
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

    /// An object that leaves the selection is deleted as far as this watcher knows, and one that
    /// enters is added.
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
        Ok(Some(event(
            self.resource
                .serve(Object {
                    encoded: encoded.clone(),
                    revision: change.revision,
                })
                .await?,
        )))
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

//! Skeg's watch cache. It is everything that readers see: the records and the recent history of
//! each collection. Unlike upstream's watch cache (the `Cacher`), it is never behind the embedded
//! store.

use std::collections::{BTreeMap, HashMap, VecDeque, vec_deque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use imbl::OrdMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::retention::Retention;
use crate::watch::{Subscription, WatchIndex};
use crate::{Change, Gone, Options, Record, Stored, Unavailable, Unreadable};

/// About how many bytes a change in history takes, apart from the value that it replaced.
const CHANGE_OVERHEAD: usize = 256;

pub(crate) type RecordMap<O> = OrdMap<Arc<str>, Arc<Record<O>>>;

/// What the handles of a store and its committer share.
pub(crate) struct Shared<O> {
    pub(crate) state: RwLock<State<O>>,
    /// Announces each new `State::revision` to those who wait for one.
    pub(crate) head: watch::Sender<u64>,
    /// Why the embedded store is not healthy.
    pub(crate) unavailable: Mutex<Option<Unavailable>>,
    #[cfg(feature = "faults")]
    pub(crate) countdown: crate::faults::Countdown,
}

impl<O: Stored> Shared<O> {
    pub(crate) fn new(state: State<O>) -> Self {
        Self {
            head: watch::Sender::new(state.revision),
            state: RwLock::new(state),
            unavailable: Mutex::default(),
            #[cfg(feature = "faults")]
            countdown: Default::default(),
        }
    }

    /// Compacts history, runs `change` under the write lock, and then wakes the watchers that
    /// `change` has added to its list.
    pub(crate) fn publish(
        &self,
        options: &Options,
        change: impl FnOnce(&mut State<O>, &mut Vec<Arc<Subscription>>),
    ) {
        let now = Instant::now();
        let mut woken = Vec::new();
        let mut state = self.state.write();
        // Compacting before the change, and not after, lets watchers read it however large it is.
        let dropped = state.compact(
            |since| now - since >= options.history_age,
            options.history_bytes,
        );
        change(&mut state, &mut woken);
        let revision = state.revision;
        drop(state);

        self.head.send_replace(revision);
        for subscription in woken.iter() {
            subscription.wake.notify_one();
        }
        drop(dropped);
    }
}

/// The part of a collection that can be read without the lock.
pub(crate) struct CollectionId {
    /// The index of its table in `State::tables`.
    pub(crate) index: usize,
    pub(crate) prefix: Arc<str>,
    /// The revision of its last change.
    pub(crate) changed_at: AtomicU64,
    rotation: parking_lot::Mutex<Rotation>,
}

/// The last change of a collection's encryption key that the store has noticed.
#[derive(Default)]
struct Rotation {
    count: u64,
    /// Records up to this revision may have the key from before.
    revision: u64,
}

impl CollectionId {
    /// See [`Store::is_stale`](crate::Store::is_stale).
    pub(crate) fn is_stale<O>(&self, record: &Record<O>, options: &Options) -> bool {
        let transformer = options.transformer.as_ref();
        let count = transformer.map_or(0, |transformer| transformer.rotations(&self.prefix));
        let mut last = self.rotation.lock();
        if last.count != count {
            let revision = self.changed_at.load(Ordering::Acquire);
            *last = Rotation { count, revision };
        }
        record.is_stale || record.revision <= last.revision
    }
}

/// The contents of a collection.
pub(crate) struct Table<O> {
    pub(crate) identity: Arc<CollectionId>,
    pub(crate) records: RecordMap<O>,
    pub(crate) watchers: WatchIndex,
    /// The keys whose values in etcd cannot be read.
    pub(crate) unreadable: BTreeMap<Arc<str>, Unreadable>,
    /// Every change after `oldest`, in order. On etcd, some may share a revision.
    history: VecDeque<Arc<Change<O>>>,
    oldest: u64,
}

impl<O> Table<O> {
    pub(crate) fn changes_since(
        &self,
        revision: u64,
    ) -> Result<vec_deque::Iter<'_, Arc<Change<O>>>, Gone> {
        if revision < self.oldest {
            return Err(Gone {
                requested: revision,
                oldest: self.oldest,
            });
        }
        let start = self
            .history
            .partition_point(|change| change.revision <= revision);
        Ok(self.history.range(start..))
    }

    fn drop_oldest_change(&mut self) -> Option<Arc<Change<O>>> {
        let change = self.history.pop_front()?;
        self.oldest = self.oldest.max(change.revision);
        Some(change)
    }

    /// Makes history start at `revision`, because something changed before then that history does
    /// not show. Every open watch then ends with a 410, and its client lists again.
    pub(crate) fn interrupt(&mut self, revision: u64, woken: &mut Vec<Arc<Subscription>>) {
        self.oldest = revision;
        self.identity.changed_at.store(revision, Ordering::Release);
        self.watchers.mark_all(revision, woken);
    }

    pub(crate) fn mark_unreadable(&mut self, error: Unreadable) {
        tracing::error!("{error}");
        self.unreadable.insert(error.key.clone(), error);
    }

    pub(crate) fn check(&self, key: &str) -> Result<(), Unreadable> {
        match self.unreadable.get(key) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

pub(crate) struct State<O> {
    pub(crate) revision: u64,
    pub(crate) tables: Vec<Table<O>>,
    by_prefix: HashMap<Arc<str>, usize>,
    opened_at: u64,
    /// The revision of the last change, in any collection, that has left history for its age. It
    /// stands for etcd's compaction revision.
    pub(crate) compacted_at: u64,
    retention: Retention,
}

impl<O: Stored> State<O> {
    pub(crate) fn new() -> Self {
        Self {
            revision: 0,
            tables: Vec::new(),
            by_prefix: HashMap::new(),
            opened_at: 0,
            compacted_at: 0,
            retention: Retention::default(),
        }
    }

    /// Ends loading: history starts at `revision`.
    pub(crate) fn start_at(&mut self, revision: u64) {
        self.revision = revision;
        self.opened_at = revision;
        for table in &mut self.tables {
            table.oldest = revision;
            table.identity.changed_at.store(revision, Ordering::Release);
        }
    }

    pub(crate) fn find(&self, prefix: &str) -> Option<&Table<O>> {
        self.by_prefix.get(prefix).map(|&index| &self.tables[index])
    }

    pub(crate) fn find_or_create(&mut self, prefix: &str) -> &mut Table<O> {
        if let Some(&index) = self.by_prefix.get(prefix) {
            return &mut self.tables[index];
        }
        let index = self.tables.len();
        let prefix = Arc::<str>::from(prefix);
        self.by_prefix.insert(prefix.clone(), index);
        self.tables.push_mut(Table {
            identity: Arc::new(CollectionId {
                index,
                prefix,
                changed_at: self.opened_at.into(),
                rotation: Default::default(),
            }),
            records: OrdMap::new(),
            watchers: WatchIndex::default(),
            unreadable: BTreeMap::new(),
            history: VecDeque::new(),
            oldest: self.opened_at,
        })
    }

    /// Makes a change visible, and adds the watchers that must wake up for it to `woken`.
    pub(crate) fn apply(
        &mut self,
        index: usize,
        change: &Arc<Change<O>>,
        now: Instant,
        woken: &mut Vec<Arc<Subscription>>,
    ) {
        let table = &mut self.tables[index];
        set(
            &mut table.records,
            &change.record().key,
            change.current.as_ref(),
        );
        table.history.push_back(change.clone());
        table
            .identity
            .changed_at
            .store(change.revision, Ordering::Release);
        table.watchers.mark(&table.identity.prefix, change, woken);
        // History is charged only for the value that was replaced. The new value is in memory
        // anyway until a later change replaces it.
        let replaced_bytes = change
            .previous
            .as_ref()
            .map_or(0, |record| record.object.size());
        self.retention
            .add(index, CHANGE_OVERHEAD + replaced_bytes, now);
        self.revision = change.revision;
    }

    /// When the oldest change in history was made.
    pub(crate) fn history_start(&self) -> Option<Instant> {
        self.retention.start()
    }

    /// Takes out the changes that are too old or over the budget, for the caller to free outside
    /// the lock.
    fn compact(&mut self, too_old: impl Fn(Instant) -> bool, budget: usize) -> Vec<Arc<Change<O>>> {
        let mut dropped = Vec::new();
        while let Some(index) = self.retention.evict_if_too_old(&too_old) {
            dropped.extend(self.tables[index].drop_oldest_change());
        }
        if let Some(last) = dropped.iter().map(|change| change.revision).max() {
            self.compacted_at = self.compacted_at.max(last);
        }
        while let Some(index) = self.retention.evict_if_over(budget) {
            dropped.extend(self.tables[index].drop_oldest_change());
        }
        dropped
    }
}

/// Puts `record` at `key`, or removes what is there.
pub(crate) fn set<O>(records: &mut RecordMap<O>, key: &Arc<str>, record: Option<&Arc<Record<O>>>) {
    match record {
        Some(record) => records.insert(key.clone(), record.clone()),
        None => records.remove(key),
    };
}

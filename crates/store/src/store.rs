//! The [`Store`] handle: opening a store on either backend, committing to it, and closing it.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_supervisor::Supervisor;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::backend::{Backend, FIRST_REVISION, Volatile};
use crate::checkpoint::{Checkpoint, Reset};
use crate::committer::{Commit, Committer, ComputeWrites, Message};
use crate::contents::Contents;
use crate::etcd::Replica;
use crate::state::{Shared, State};
use crate::{
    Change, Codec, Collection, CommitError, Etcd, OpenError, Record, Stored, Transformer,
    Unavailable, Write, embedded,
};

/// The settings of a store.
#[derive(Clone)]
pub struct Options {
    /// How long a change stays in history, for watches and reads at past revisions.
    pub history_age: Duration,
    /// How much memory the history of all collections may take, not counting the latest commits.
    pub history_bytes: usize,
    /// How soon the embedded store tries its disk again after a write has failed.
    pub reopen_delay: Duration,
    /// Encrypts values at rest. Without one, they are persisted as they are.
    pub transformer: Option<Arc<dyn Transformer>>,
    /// Restarts the store's own tasks.
    pub supervisor: Supervisor,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            history_age: Duration::from_secs(5 * 60),
            history_bytes: 32 << 20,
            reopen_delay: Duration::from_secs(1),
            transformer: None,
            supervisor: Supervisor::default(),
        }
    }
}

/// A handle on a store. Cheap to clone; dropping the last one closes the store.
pub struct Store<O>(Arc<Owner<O>>);

/// What all handles of one store share. Dropping it closes the store.
struct Owner<O> {
    shared: Arc<Shared<O>>,
    file: Option<PathBuf>,
    options: Options,
    engine: Engine<O>,
}

/// What makes commits durable: the committer's thread, or etcd.
enum Engine<O> {
    Embedded {
        inbox: mpsc::Sender<Message<O>>,
        committer: Mutex<Option<JoinHandle<()>>>,
    },
    Etcd {
        replica: Arc<Replica<O>>,
        runtime: Handle,
        tasks: Mutex<JoinSet<()>>,
    },
}

impl<O> Clone for Store<O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<O: Stored> Store<O> {
    /// Opens the embedded store: locks `folder`, creating it if need be, and loads every record.
    ///
    /// A folder that is refused is left as it was. If any value is encrypted with an old key, all
    /// are written to a new file, so that nothing under the old key is left.
    pub fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self, OpenError> {
        let folder = folder.as_ref();
        let transformer = options.transformer.as_deref();
        let open = || {
            let contents = Contents::new(transformer);
            let (mut backend, revision) =
                embedded::open(folder, |revision, row| contents.add(revision, row))?;
            if contents.has_stale() {
                backend.replace(folder, |fresh| contents.copy_to(fresh, revision))?;
            }
            Ok((contents.into_state(), revision, backend))
        };
        let (state, revision, backend) = open().map_err(|failure| OpenError {
            folder: folder.into(),
            failure,
        })?;
        Ok(Self::start(state, revision, Box::new(backend), options))
    }

    /// Opens the store on etcd: loads every record, and starts tasks on the current runtime that
    /// follow etcd's changes.
    pub async fn connect(
        etcd: Etcd,
        codec: Arc<dyn Codec<O>>,
        options: Options,
    ) -> Result<Self, Unavailable> {
        let (replica, tasks) = Replica::start(etcd, codec, options.clone()).await?;
        let shared = replica.shared();
        let engine = Engine::Etcd {
            replica,
            runtime: Handle::current(),
            tasks: Mutex::new(tasks),
        };
        Ok(Self(Arc::new(Owner {
            shared,
            file: None,
            options,
            engine,
        })))
    }

    /// An empty store that persists nothing.
    pub fn in_memory(options: Options) -> Self {
        Self::start(State::new(), FIRST_REVISION, Box::new(Volatile), options)
    }

    /// A store in memory that starts with the records of a checkpoint, and shares them with it.
    pub fn fork(checkpoint: &Checkpoint<O>, options: Options) -> Self {
        let revision = checkpoint.revision();
        Self::start(checkpoint.to_state(), revision, Box::new(Volatile), options)
    }

    /// The records as they are now.
    pub fn checkpoint(&self) -> Checkpoint<O> {
        Checkpoint::of(&self.0.shared.state.read())
    }

    /// Brings back the records of a checkpoint in one commit, and returns how many writes that took.
    /// Revisions go on rising, so watchers see each write. `is_same` says whether two values at one
    /// key are versions of one thing.
    ///
    /// Only a store in memory allows this.
    pub async fn reset(
        &self,
        checkpoint: Arc<Checkpoint<O>>,
        is_same: fn(&O, &O) -> bool,
    ) -> Result<usize, CommitError>
    where
        O: Clone,
    {
        let inbox = match &self.0.engine {
            Engine::Embedded { inbox, .. } if self.0.file.is_none() => inbox,
            _ => {
                let reason = "only a store in memory can be reset".to_owned();
                return Err(CommitError::Rejected { write: 0, reason });
            }
        };
        let reset = Reset {
            checkpoint,
            is_same,
        };
        let writes: ComputeWrites<O> = Box::new(move |state| reset.writes(state));
        let (reply, outcome) = oneshot::channel();
        drop(inbox.send(Message::Computed { writes, reply }));
        let changes = outcome.await.map_err(|_| Unavailable::Closed)??;
        Ok(changes.len())
    }

    pub(crate) fn start(
        mut state: State<O>,
        revision: u64,
        backend: Box<dyn Backend>,
        options: Options,
    ) -> Self {
        state.start_at(revision);
        let shared = Arc::new(Shared::new(state));
        let file = backend.file();
        let (inbox, messages) = mpsc::channel();
        let committer = Committer::new(shared.clone(), backend, &options);
        let task = options.supervisor.task("store-committer");
        let committer = Mutex::new(Some(std::thread::spawn(move || {
            committer.run(&messages, task)
        })));
        Self(Arc::new(Owner {
            shared,
            file,
            options,
            engine: Engine::Embedded { inbox, committer },
        }))
    }

    pub(crate) fn replica(&self) -> Option<&Arc<Replica<O>>> {
        if let Engine::Etcd { replica, .. } = &self.0.engine {
            Some(replica)
        } else {
            None
        }
    }

    /// The supervisor of the store's tasks. The whole cluster uses the same one.
    pub fn supervisor(&self) -> &Supervisor {
        &self.0.options.supervisor
    }

    /// Whether other API servers may write to the same data, as they may on etcd.
    pub fn is_shared(&self) -> bool {
        self.replica().is_some()
    }

    /// Waits until memory has every write that any API server acknowledged before this call.
    pub async fn catch_up(&self) -> Result<(), Unavailable> {
        match self.replica() {
            Some(replica) => Box::pin(replica.catch_up()).await,
            None => Ok(()),
        }
    }

    /// The collection at `prefix`, such as `/registry/pods`. It is empty until something is written
    /// to it.
    pub fn collection(&self, prefix: &str) -> Collection<O> {
        let shared = self.0.shared.clone();
        let existing = shared
            .state
            .read()
            .find(prefix)
            .map(|table| table.identity.clone());
        let identity = existing
            .unwrap_or_else(|| shared.state.write().find_or_create(prefix).identity.clone());
        Collection { shared, identity }
    }

    /// The revision of the last visible write. An empty store is at 1.
    pub fn revision(&self) -> u64 {
        self.0.shared.state.read().revision
    }

    /// Waits until the store has reached `revision`.
    pub async fn wait_for(&self, revision: u64) {
        let mut head = self.0.shared.head.subscribe();
        // This handle keeps the sender alive, so the wait cannot fail.
        drop(head.wait_for(|&head| head >= revision).await);
    }

    /// Makes all the writes, in order and each at its own revision, or none. They are durable and
    /// visible when this returns. A commit that is cancelled after its first poll still runs.
    ///
    /// On etcd a commit may write each key only once, and writes to different collections share one
    /// revision. Several writes to one collection take several transactions, so a crash can leave
    /// an extra record behind (see `etcd/commit.rs`).
    pub async fn commit(
        &self,
        mut writes: Vec<Write<O>>,
    ) -> Result<Vec<Arc<Change<O>>>, CommitError> {
        // On etcd the codec first gives a value another encoding, and that one is encrypted later.
        let transformer = self
            .0
            .options
            .transformer
            .as_deref()
            .filter(|_| !self.is_shared());
        for (index, write) in writes.iter_mut().enumerate() {
            write
                .prepare(transformer)
                .map_err(|reason| CommitError::Rejected {
                    write: index,
                    reason: reason.to_string(),
                })?;
        }
        let inbox = match &self.0.engine {
            Engine::Embedded { inbox, .. } => inbox,
            Engine::Etcd {
                replica, runtime, ..
            } => {
                let outcome = runtime.spawn(replica.clone().commit(writes)).await;
                return outcome
                    .unwrap_or_else(|error| Err(CommitError::Uncertain(error.to_string().into())));
            }
        };
        #[cfg(feature = "faults")]
        self.0
            .shared
            .countdown
            .admit(writes.first().map_or("", |write| &write.key))?;
        let (reply, outcome) = oneshot::channel();
        // Once the committer has stopped, the message is dropped, and the reply with it.
        drop(inbox.send(Message::Commit(Commit { writes, reply })));
        outcome.await.unwrap_or_else(|_| match self.health() {
            Err(Unavailable::Closed) => Err(Unavailable::Closed.into()),
            _ => Err(CommitError::Uncertain("the storage thread panicked".into())),
        })
    }

    /// Waits until the embedded store has answered every commit that it has been given, including
    /// those whose callers were cancelled. On etcd, commits run side by side, and this waits for
    /// none of them.
    #[expect(clippy::disallowed_methods, reason = "this commit writes nothing")]
    pub async fn flush(&self) -> Result<(), CommitError> {
        // Commits are answered in order, so an empty one waits for all that came before it.
        self.commit(Vec::new()).await?;
        Ok(())
    }

    /// Whether a record may have an old encryption key or storage version, so that even an update
    /// that changes nothing should write it again. A KMS plugin's key can change at any time.
    pub fn is_stale(&self, collection: &Collection<O>, record: &Record<O>) -> bool {
        collection.identity.is_stale(record, &self.0.options)
    }

    pub(crate) fn transformer(&self) -> Option<Arc<dyn Transformer>> {
        self.0.options.transformer.clone()
    }

    pub(crate) fn shared(&self) -> &Shared<O> {
        &self.0.shared
    }

    /// The size of the data file or of etcd's database, or 0 for a store in memory.
    pub fn bytes_on_disk(&self) -> u64 {
        if let Some(replica) = self.replica() {
            return replica.file_size.load(Ordering::Relaxed);
        }
        self.0
            .file
            .as_ref()
            .and_then(|file| file.metadata().ok())
            .map_or(0, |found| found.len())
    }

    /// Whether the store takes writes. Reads and watches work either way.
    pub fn health(&self) -> Result<(), Unavailable> {
        match self.replica() {
            Some(replica) => replica.link.health(),
            None => self.0.shared.unavailable.lock().clone().map_or(Ok(()), Err),
        }
    }

    /// For each KMS plugin that values are encrypted with, why it is not well, or `None` if it is.
    pub fn kms_failures(&self) -> Vec<Option<String>> {
        let transformer = self.transformer();
        transformer.map_or_else(Vec::new, |transformer| transformer.kms_failures())
    }

    /// Finishes the commits in progress, refuses later ones, and unlocks the folder. Blocks until
    /// that is done.
    pub fn close(&self) {
        self.0.close();
    }
}

impl<O> Owner<O> {
    fn close(&self) {
        match &self.engine {
            Engine::Embedded { inbox, committer } => {
                let mut committer = committer.lock();
                if let Some(thread) = committer.take() {
                    drop(inbox.send(Message::Close));
                    drop(thread.join());
                }
            }
            Engine::Etcd { replica, tasks, .. } => {
                tasks.lock().abort_all();
                replica.link.end(Unavailable::Closed);
            }
        }
    }
}

impl<O> Drop for Owner<O> {
    fn drop(&mut self) {
        self.close();
    }
}

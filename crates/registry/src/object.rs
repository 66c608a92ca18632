//! Objects as the store holds them ([`Encoded`]) and as they go to a client ([`Object`]).
//!
//! An object is encoded to JSON once, when it is written. Lists and watches copy those bytes, and
//! splice in the resourceVersion, which is known only at commit.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use memchr::memmem;
use skeg_object::json::{self, SharingParser, SyntaxError};
use skeg_object::{Map, Status, Str, Value, counters};
use skeg_schema::{Schema, protobuf};
use skeg_store::{BoxError, Stored};

use crate::packed::Packed;
use crate::protobuf_cache::ProtobufMessage;
use crate::tree_cache::Ticket;
use crate::{Record, Result, protobuf_cache};

const MANAGED_FIELDS: &[&str] = &["metadata", "managedFields"];

thread_local! {
    /// Parses the kinds that are held compressed, whose objects are many and alike.
    static SHARING_PARSER: RefCell<SharingParser> = RefCell::default();
}

/// A stored object's JSON, without its resourceVersion. Clones share the bytes.
#[derive(Clone)]
pub struct Encoded(Arc<Inner>);

struct Inner {
    /// The part that is not compressed reaches at least to `version_at`.
    json: Packed,
    /// Where the fields after `kind` and `apiVersion` start.
    body_at: usize,
    /// Where `resourceVersion` belongs: after `uid`, which every stored object has.
    version_at: Option<usize>,
    /// Filled in when a selector first needs it, for objects loaded at a start, which then parses
    /// nothing, and for Events, which are many and rarely selected.
    header: OnceLock<Header>,
    /// The id of the resource whose pruning and defaulting are known to leave these bytes as they
    /// are. A read of a custom object in that version then needs no parse, and a write of a built-in
    /// one skips what it leaves unchanged.
    settled_for: AtomicU64,
    protobuf: protobuf_cache::Slot,
    tree: Ticket,
    /// See [`Object::crd_outline`].
    outline: OnceLock<Box<Value>>,
}

/// What label and field selectors look at, kept beside the JSON so that they need no parse.
#[derive(Default)]
pub(crate) struct Header {
    pub labels: Value,
    /// The selectable fields of a built-in kind that are not empty.
    pub fields: Value,
}

impl Header {
    fn of(tree: &Value) -> Self {
        let fields = skeg_kinds::strategy(tree.api_version(), tree.kind()).fields(tree);
        // A map from a `Vec` has no spare capacity, which matters for what every object keeps.
        let fields: Vec<_> = fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name, value.into()))
            .collect();
        Self {
            labels: tree["metadata"]["labels"].clone(),
            fields: Map::from(fields).into(),
        }
    }
}

impl Encoded {
    /// Encodes an object. It must be in [canonical form](Schema::conform), and have no
    /// resourceVersion.
    pub fn new(schema: &Schema, tree: &Value) -> Self {
        let mut json = Vec::with_capacity(8192);
        schema.write_json(tree, &mut json);
        let expires = skeg_kinds::strategy(tree.api_version(), tree.kind())
            .traits()
            .expires;
        counters::ENCODES.increment();
        if expires {
            Self::from_json(&json, OnceLock::new(), Ticket::default())
        } else {
            Self::from_json(&json, Header::of(tree).into(), Ticket::for_json(&json))
        }
    }

    fn from_json(json: &[u8], header: OnceLock<Header>, tree: Ticket) -> Self {
        // Quotes inside strings are escaped, so the first match of each pattern is the real key.
        let after = |from: usize, pattern: &[u8]| {
            memmem::find(&json[from..], pattern).map(|at| from + at + pattern.len())
        };
        let body_at = after(0, br#""apiVersion":""#)
            .and_then(|at| after(at, br#"","#))
            .unwrap_or(1);
        let version_at = after(body_at, br#""uid":""#).and_then(|at| after(at, br#"""#));
        let opening = &json[..body_at];
        let json = match version_at.filter(|_| is_held_compressed(opening)) {
            Some(at) => Packed::new(json, opening, at),
            None => Packed::plain(json),
        };
        Self(Arc::new(Inner {
            json,
            body_at,
            version_at,
            header,
            settled_for: AtomicU64::default(),
            protobuf: protobuf_cache::Slot::default(),
            tree,
            outline: OnceLock::new(),
        }))
    }

    /// Keeps the tree that this was encoded from for a while, so that its readers need no parse.
    pub(crate) fn keep_tree(&self, tree: Value) {
        debug_assert!(
            json::parse_trusted(&self.bytes()).is_ok_and(|parsed| parsed == tree),
            "a {} does not read back as it was written",
            tree.kind()
        );
        self.0.tree.keep(tree);
    }

    /// Whether the two have the same bytes. Most that differ do so in length, and are not unpacked.
    pub(crate) fn has_same_json(&self, other: &Self) -> bool {
        self.size() == other.size() && self.bytes() == other.bytes()
    }

    /// The value tree, by the cheapest way. The value at the path `unneeded` may be left out.
    fn tree(&self, unneeded: &[&str]) -> Result<Value, SyntaxError> {
        if let Some(tree) = self.0.tree.tree() {
            return Ok(tree);
        }
        if !self.0.tree.was_kept() {
            return self.parse(unneeded);
        }
        let tree = self.parse(&[])?;
        self.0.tree.keep(tree.clone());
        Ok(tree)
    }

    fn parse(&self, unneeded: &[&str]) -> Result<Value, SyntaxError> {
        counters::PARSES.increment();
        let json = self.bytes();
        if self.0.json.is_compressed()
            && let Ok(text) = str::from_utf8(&json)
            && let Some(tree) = SHARING_PARSER.with_borrow_mut(|parser| parser.parse(text))
        {
            return Ok(tree);
        }
        json::parse_trusted_without(&json, unneeded)
    }

    pub(crate) fn header(&self) -> &Header {
        self.0
            .header
            .get_or_init(|| match self.tree(MANAGED_FIELDS) {
                Ok(tree) => Header::of(&tree),
                Err(error) => {
                    tracing::error!(%error, "cannot read the labels of a stored object");
                    Header::default()
                }
            })
    }

    /// The start of its JSON, at least as far as `uid`. Reading it needs no decompression.
    pub(crate) fn start(&self) -> &[u8] {
        self.0.json.start()
    }

    /// Whether the two are versions of one object, and so have the same name and uid.
    pub(crate) fn is_same_object(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    fn identity(&self) -> &[u8] {
        &self.start()[self.0.body_at..self.0.version_at.unwrap_or(self.0.body_at)]
    }

    pub(crate) fn is_settled_for(&self, resource: u64) -> bool {
        self.0.settled_for.load(Ordering::Relaxed) == resource
    }

    pub(crate) fn settle_for(&self, resource: u64) {
        self.0.settled_for.store(resource, Ordering::Relaxed);
    }
}

/// Whether the kind is one that clusters have very many of, and so is held compressed. `opening` is
/// the start of an object's JSON, such as `{"kind":"Pod","apiVersion":"v1",`.
fn is_held_compressed(opening: &[u8]) -> bool {
    let mut values = str::from_utf8(opening)
        .unwrap_or_default()
        .split('"')
        .skip(3)
        .step_by(4);
    let named = values.next().zip(values.next());
    named.is_some_and(|(kind, api_version)| {
        skeg_kinds::strategy(api_version, kind)
            .traits()
            .is_compressed_in_memory
    })
}

impl Stored for Encoded {
    fn load(_key: &str, bytes: &[u8]) -> Result<Self, BoxError> {
        let encoded = Self::from_json(bytes, OnceLock::new(), Ticket::default());
        if encoded.0.version_at.is_none() {
            return Err("it is not an object with a uid".into());
        }
        Ok(encoded)
    }

    fn bytes(&self) -> Cow<'_, [u8]> {
        self.0.json.read_from(0)
    }

    fn size(&self) -> usize {
        self.0.json.len()
    }

    fn topic(&self) -> Option<&str> {
        self.header().fields[crate::selection::NODE_FIELD].as_str()
    }
}

/// An object on its way to a client. Clones share the bytes.
#[derive(Clone)]
pub struct Object {
    pub(crate) encoded: Encoded,
    /// 0 for an object that is not stored.
    pub(crate) revision: u64,
}

impl Object {
    /// Encodes an object that is never stored, such as a review or a `Scale`.
    pub fn transient(schema: &Schema, tree: &Value) -> Self {
        Self {
            encoded: Encoded::new(schema, tree),
            revision: 0,
        }
    }

    /// The store's revision of this version of the object, or 0 if it is not stored.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// A key that tells this revision of this object from any other, even in another cluster.
    pub fn fingerprint(&self) -> impl std::hash::Hash {
        (
            &self.encoded.start()[..self.encoded.0.version_at.unwrap_or(0)],
            self.revision,
        )
    }

    /// Whether the two are one and the same in memory, at one revision.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.encoded.0, &other.encoded.0) && self.revision == other.revision
    }

    /// Its `metadata` without the resourceVersion, if its tree is in the cache.
    pub fn cached_metadata(&self) -> Option<Value> {
        Some(self.encoded.0.tree.tree()?["metadata"].clone())
    }

    /// Its JSON from the value of `metadata` on, for a reader that stops at the end of that value.
    pub fn metadata_onwards(&self) -> Cow<'_, [u8]> {
        const KEY: &[u8] = br#""metadata":"#;
        let Inner { json, body_at, .. } = &*self.encoded.0;
        if json.start()[*body_at..].starts_with(KEY) {
            json.read_from(body_at + KEY.len())
        } else {
            Cow::default()
        }
    }

    /// Its `metadata.labels`, without a parse.
    pub fn labels(&self) -> &Value {
        &self.encoded.header().labels
    }

    /// A field that selectors can name on a built-in kind, without a parse. Empty if it is unset.
    pub fn field(&self, name: &str) -> &str {
        self.encoded.header().fields[name].text()
    }

    /// About how many bytes its JSON takes.
    pub fn size(&self) -> usize {
        self.encoded.size() + 48
    }

    /// The whole object as a value tree.
    pub fn tree(&self) -> Result<Value> {
        let tree = self.encoded.tree(&[]).map_err(Status::internal)?;
        Ok(self.with_revision(tree))
    }

    /// The object without its managed fields, which would be half of a parse. The result
    /// can be sent as an update: one without managed fields keeps those that are stored.
    pub fn tree_without_managed_fields(&self) -> Result<Value> {
        let mut tree = self
            .encoded
            .tree(MANAGED_FIELDS)
            .map_err(Status::internal)?;
        if let Some(metadata) = tree.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        Ok(self.with_revision(tree))
    }

    /// Parses a CRD without its schemas, managed fields and kubectl's copy of it, which are nearly
    /// all of it. The result is kept, so the forks of a cluster need not parse the CRD again.
    pub fn crd_outline(&self) -> Result<Value> {
        let cache = &self.encoded.0.outline;
        if let Some(outline) = cache.get() {
            return Ok(self.with_revision(Value::clone(outline)));
        }
        let mut crd = self.tree_without_managed_fields()?;
        let versions = crd.entry("spec").entry("versions").as_list_mut();
        for version in versions.into_iter().flatten() {
            version.remove("schema");
        }
        if let Some(annotations) = crd.entry("metadata").get_mut("annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        cache.get_or_init(|| Box::new(crd.clone()));
        Ok(crd)
    }

    fn with_revision(&self, mut tree: Value) -> Value {
        if self.revision > 0 {
            tree.entry("metadata").set(
                "resourceVersion",
                Str::from(itoa::Buffer::new().format(self.revision)),
            );
        }
        tree
    }

    /// Appends its JSON, with the resourceVersion, to `out`.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_from(0, out);
    }

    /// Like [`Self::write_json`] without `kind` and `apiVersion`, as in a list of a built-in kind.
    pub fn write_json_untyped(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        self.write_from(self.encoded.0.body_at, out);
    }

    fn write_from(&self, start: usize, out: &mut Vec<u8>) {
        let json = &self.encoded.0.json;
        let Some(at) = self.encoded.0.version_at.filter(|_| self.revision > 0) else {
            return json.write_from(start, out);
        };
        out.extend_from_slice(&json.start()[start..at]);
        out.extend_from_slice(br#","resourceVersion":""#);
        out.extend_from_slice(itoa::Buffer::new().format(self.revision).as_bytes());
        out.push(b'"');
        json.write_from(at, out);
    }

    /// Its protobuf message, without an envelope. Recent encodings are cached, so that all watchers
    /// share one.
    pub fn protobuf(&self, schema: &Schema) -> Result<ProtobufMessage> {
        self.encoded.0.protobuf.get_or_encode(self.revision, || {
            counters::ENCODES.increment();
            let message = protobuf::message(schema, &self.tree()?);
            if !self.encoded.0.json.is_compressed() {
                return Ok(Packed::plain(&message));
            }
            let opening = &self.encoded.start()[..self.encoded.0.body_at];
            Ok(Packed::new(&message, &[b"protobuf ", opening].concat(), 0))
        })
    }
}

impl From<&Record> for Object {
    fn from(record: &Record) -> Self {
        Self {
            encoded: record.object.clone(),
            revision: record.revision,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_and_events_are_packed_and_read_as_other_kinds_do() {
        for (kind, is_packed) in [("Pod", true), ("Event", true), ("Secret", false)] {
            let start =
                format!(r#"{{"kind":"{kind}","apiVersion":"v1","metadata":{{"name":"a","uid":"b""#);
            let rest = r#","labels":{"c":"d"}}}"#;
            let mut sent = Vec::new();
            let encoded = Encoded::load("", format!("{start}{rest}").as_bytes()).unwrap();
            assert_eq!(encoded.start() == start.as_bytes(), is_packed, "{kind}");
            let object = Object {
                encoded,
                revision: 7,
            };
            object.write_json(&mut sent);
            assert_eq!(
                sent,
                format!(r#"{start},"resourceVersion":"7"{rest}"#).as_bytes()
            );
            assert_eq!(
                object.metadata_onwards(),
                format!(r#"{{"name":"a","uid":"b"{rest}"#).as_bytes()
            );
            assert_eq!(object.labels()["c"], "d");
        }
    }
}

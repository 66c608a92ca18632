//! Helm's record of one revision of a release: gzipped JSON in a Secret, or in a ConfigMap.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::GzDecoder;
use skeg_client::Resource;
use skeg_client::resources::{CONFIG_MAPS, SECRETS};
use skeg_object::{Value, json};
use skeg_schema::Bytes;

use crate::report::ObjectRef;
use crate::world::World;

/// Helm loads no chart of more than 100 MiB, so a record that unpacks to more is none of its own.
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

/// The resource in which Helm keeps its records, unless that is an SQL database.
pub(crate) fn storage() -> Option<&'static Resource> {
    match std::env::var("HELM_DRIVER").as_deref() {
        Ok("configmap" | "configmaps") => Some(CONFIG_MAPS),
        Ok("sql" | "memory") => None,
        _ => Some(SECRETS),
    }
}

/// The objects that hold the revisions of a release, the latest first.
pub(crate) fn history<'a>(world: &'a World, namespace: &'a str, name: &str) -> Vec<&'a Value> {
    let mut records: Vec<_> = world
        .within(storage().unwrap_or(SECRETS), namespace)
        .filter(|it| it.label("owner") == Some("helm") && it.label("name") == Some(name))
        .collect();
    records.sort_by_key(|record| std::cmp::Reverse(revision_of(record)));
    records
}

pub(crate) fn revision_of(record: &Value) -> Option<u32> {
    record.label("version")?.parse().ok()
}

/// Such as `deployed`, `failed` or `pending-upgrade`.
pub(crate) fn status_of(record: &Value) -> &str {
    record.label("status").unwrap_or_default()
}

/// What a record says.
#[derive(Default)]
pub(crate) struct Revision(Value);

impl Revision {
    pub(crate) fn read(record: &Value) -> Result<Self> {
        let content = unpack(record);
        content
            .map(Self)
            .map_err(|error| anyhow!("cannot read Helm's {}: {error}", ObjectRef::of(record)))
    }

    /// The rendered templates without the hooks, as `helm get manifest` prints them.
    pub(crate) fn manifest(&self) -> &str {
        self.0["manifest"].text()
    }

    /// The rendered hooks, in the same form.
    pub(crate) fn hooks(&self) -> String {
        let documents = self.0["hooks"].items().iter().map(|hook| {
            format!(
                "---\n# Source: {}\n{}\n",
                hook["path"].text(),
                hook["manifest"].text()
            )
        });
        documents.collect()
    }

    /// Whether the hook that creates this object has run to its end.
    pub(crate) fn has_run(&self, object: &Value) -> bool {
        self.0["hooks"].items().iter().any(|hook| {
            hook["kind"] == object.kind()
                && hook["name"] == object.name()
                && hook["last_run"]["phase"] == "Succeeded"
        })
    }

    /// The values that the user gave.
    pub(crate) fn values(&self) -> &Value {
        &self.0["config"]
    }

    pub(crate) fn was_applied_on_server(&self) -> bool {
        self.0["apply_method"] == "ssa"
    }
}

fn unpack(record: &Value) -> Result<Value> {
    let not_base64 = "its data is not base64";
    let mut packed = Bytes::decode(&record["data"]["release"]).context(not_base64)?;
    // A Secret has a layer of base64 of its own.
    if record.kind() == SECRETS.kind {
        packed = Bytes::decode(&String::from_utf8(packed)?.into()).context(not_base64)?;
    }
    let mut text = Vec::new();
    let mut unpacker = GzDecoder::new(packed.as_slice()).take(MAX_UNPACKED_BYTES);
    unpacker.read_to_end(&mut text)?;
    ensure!(
        unpacker.limit() > 0,
        "it unpacks to more than {} MiB",
        MAX_UNPACKED_BYTES >> 20
    );
    Ok(json::parse(&text)?)
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn the_error_for_a_damaged_record_says_what_is_wrong_with_it() {
        let record = value!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "sh.helm.release.v1.web.v1"},
            "data": {"release": "!"},
        });
        let message = Revision::read(&record).err().unwrap().to_string();
        assert!(message.contains("sh.helm.release.v1.web.v1"), "{message}");
        assert!(message.ends_with("its data is not base64"), "{message}");
    }
}

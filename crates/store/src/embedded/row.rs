//! The bytes of a row: checksum, expiry, the lengths of the collection's prefix and of the key,
//! key, value.

use crate::backend::Row;
use crate::record::WallTime;

const CHECKSUM_SIZE: usize = 4;

fn checksum(revision: u64, content: &[u8]) -> [u8; CHECKSUM_SIZE] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&revision.to_le_bytes());
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}

/// Replaces the contents of `out`. The database refuses a row long before a length could overflow.
pub(crate) fn encode(revision: u64, row: &Row<'_>, out: &mut Vec<u8>) {
    out.clear();
    out.extend([0; CHECKSUM_SIZE]);
    out.extend(row.expiry.map_or(0, |time| time.0).to_le_bytes());
    out.extend((row.collection.len() as u32).to_le_bytes());
    out.extend((row.key.len() as u32).to_le_bytes());
    out.extend_from_slice(row.key.as_bytes());
    out.extend_from_slice(&row.value);
    let (sum, content) = out.split_at_mut(CHECKSUM_SIZE);
    sum.copy_from_slice(&checksum(revision, content));
}

/// `None` if the bytes are not what `encode` wrote for this revision.
pub(crate) fn decode(revision: u64, bytes: &[u8]) -> Option<Row<'_>> {
    let (_, content) = bytes
        .split_first_chunk()
        .filter(|(sum, content)| **sum == checksum(revision, content))?;
    let (expiry, rest) = content.split_first_chunk()?;
    let (collection_length, rest) = rest.split_first_chunk()?;
    let (key_length, rest) = rest.split_first_chunk()?;
    let (key, value) = rest.split_at_checked(u32::from_le_bytes(*key_length) as usize)?;
    let key = str::from_utf8(key).ok()?;
    let collection = key.get(..u32::from_le_bytes(*collection_length) as usize)?;
    let expiry = Some(u64::from_le_bytes(*expiry))
        .filter(|&time| time != 0)
        .map(WallTime);
    Some(Row {
        collection,
        key,
        expiry,
        value: value.into(),
    })
}

/// The key of a row that fails its checksum, if enough of it is left. Some of its characters may be
/// wrong.
pub(super) fn guess_key(bytes: &[u8]) -> Option<String> {
    const LONGEST_KEY: usize = 1024;
    let (length, rest) = bytes.get(CHECKSUM_SIZE + 12..)?.split_first_chunk()?;
    let key = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_plausible = key.len() <= LONGEST_KEY && key.starts_with(b"/") && !key.contains(&b'"');
    is_plausible.then(|| String::from_utf8_lossy(key).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_documented_layout_and_any_change_to_it_is_noticed() {
        let row = Row {
            collection: "/a",
            key: "/a/b",
            expiry: Some(WallTime(258)),
            value: b"xy".into(),
        };
        let mut bytes = Vec::new();
        encode(7, &row, &mut bytes);
        assert_eq!(
            &bytes[4..],
            b"\x02\x01\0\0\0\0\0\0\x02\0\0\0\x04\0\0\0/a/bxy"
        );
        assert_eq!(
            bytes[..4],
            crc32fast::hash(&[&7u64.to_le_bytes(), &bytes[4..]].concat()).to_le_bytes()
        );
        assert_eq!(decode(7, &bytes), Some(row));
        assert_eq!(decode(8, &bytes), None);
        for index in 0..bytes.len() {
            assert_eq!(decode(7, &bytes[..index]), None);
            let mut flipped = bytes.clone();
            flipped[index] ^= 1;
            assert_eq!(decode(7, &flipped), None);
        }
    }
}

//! Protobuf's wire format: varints, tags and length-delimited fields. A `tag` here is the field
//! number alone, without the wire type.

use super::Error;

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const SIZED: u64 = 2;
const FIXED32: u64 = 5;

pub(crate) fn varint_len(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(crate) fn put_int(tag: u32, number: i64, out: &mut Vec<u8>) {
    put_varint(u64::from(tag) << 3 | VARINT, out);
    put_varint(number as u64, out);
}

pub(crate) fn put_float(tag: u32, number: f64, out: &mut Vec<u8>) {
    put_varint(u64::from(tag) << 3 | FIXED64, out);
    out.extend_from_slice(&number.to_le_bytes());
}

/// Writes the tag and length that precede `len` bytes.
#[inline]
pub(crate) fn put_header(tag: u32, len: usize, out: &mut Vec<u8>) {
    put_varint(u64::from(tag) << 3 | SIZED, out);
    put_varint(len as u64, out);
}

#[inline]
pub(crate) fn put_bytes(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    put_header(tag, bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// Writes a nested message, whose length is known only afterwards. Most are short, so this reserves
/// one byte for the length and moves the body only if that is too little.
#[inline]
pub(crate) fn put_message(tag: u32, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    put_header(tag, 0, out);
    let start = out.len();
    body(out);
    let len = (out.len() - start) as u64;
    out[start - 1] = len as u8;
    if len >= 0x80 {
        out[start - 1] |= 0x80;
        put_varint(len >> 7, out);
        out[start..].rotate_right(varint_len(len) - 1);
    }
}

/// One field as it was read.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) tag: u32,
    wire_type: u64,
    number: u64,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// A field of length zero.
    pub(crate) const EMPTY: Self = Self {
        tag: 0,
        wire_type: SIZED,
        number: 0,
        bytes: &[],
    };

    fn expect(self, wire_type: u64) -> Result<Self, Error> {
        if self.wire_type == wire_type {
            Ok(self)
        } else {
            Err(Error::WireType(self.tag))
        }
    }

    pub(crate) fn int(self) -> Result<i64, Error> {
        Ok(self.expect(VARINT)?.number as i64)
    }

    pub(crate) fn float(self) -> Result<f64, Error> {
        self.expect(FIXED64)?
            .bytes
            .try_into()
            .map(f64::from_le_bytes)
            .map_err(|_| Error::Truncated)
    }

    pub(crate) fn bytes(self) -> Result<&'a [u8], Error> {
        Ok(self.expect(SIZED)?.bytes)
    }

    /// The numbers of a packed list, or `None` if this is a single number.
    pub(crate) fn packed(self) -> Option<impl Iterator<Item = Result<Self, Error>>> {
        let mut rest = Reader(self.bytes().ok()?);
        let single = move |number| Self {
            wire_type: VARINT,
            number,
            ..self
        };
        Some(std::iter::from_fn(move || {
            (!rest.0.is_empty()).then(|| rest.varint().map(single))
        }))
    }
}

/// Reads the fields of a message, one by one.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn varint(&mut self) -> Result<u64, Error> {
        let mut number = 0;
        for (at, byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7F) << (7 * at);
            if *byte < 0x80 {
                self.0 = &self.0[at + 1..];
                return Ok(number);
            }
        }
        Err(Error::Truncated)
    }

    #[inline]
    pub(crate) fn record(&mut self) -> Result<Option<Record<'a>>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let key = self.varint()?;
        let tag = u32::try_from(key >> 3).unwrap_or(u32::MAX);
        let wire_type = key & 7;
        let (number, len) = match wire_type {
            _ if tag == 0 => return Err(Error::WireType(tag)),
            VARINT => (self.varint()?, 0),
            SIZED => (0, usize::try_from(self.varint()?).unwrap_or(usize::MAX)),
            FIXED64 => (0, 8),
            FIXED32 => (0, 4),
            _ => return Err(Error::WireType(tag)),
        };
        let bytes = self.0.split_off(..len).ok_or(Error::Truncated)?;
        Ok(Some(Record {
            tag,
            wire_type,
            number,
            bytes,
        }))
    }

    /// The last field with each of the tags 1 to `N`.
    pub(crate) fn numbered<const N: usize>(mut self) -> Result<[Option<Record<'a>>; N], Error> {
        let mut found = [None; N];
        while let Some(record) = self.record()? {
            if let Some(slot) = found.get_mut(record.tag as usize - 1) {
                *slot = Some(record);
            }
        }
        Ok(found)
    }
}

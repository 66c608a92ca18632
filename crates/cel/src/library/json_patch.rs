//! The library for JSON patches, which only a policy's mutations have.

use super::Library;
use crate::cost::Cost;

pub(super) fn declare(library: &mut Library) {
    // Escapes a key, such as that of a label, for use in a JSON pointer.
    library.add(
        "jsonpatch.escapeKey(string) string",
        Cost::Read(1),
        |call| {
            let escaped = call.text(0).replace('~', "~0").replace('/', "~1");
            call.string(&escaped)
        },
    );
}
